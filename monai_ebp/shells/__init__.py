"""The geometry of elastic shells, as plain functions on tensors in world millimetres."""
