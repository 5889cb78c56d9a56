"""The geometry of radiographs: rays, exact line integrals and training pairs."""
