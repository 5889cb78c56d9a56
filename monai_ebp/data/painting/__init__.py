"""Synthetic CT painted from label maps, for training and rehearsals."""
