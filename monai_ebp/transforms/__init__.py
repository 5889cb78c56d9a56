"""MONAI transforms. Import each from its own module, which keeps start-up to what a run needs."""
