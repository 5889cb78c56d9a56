"""Volumes and boxes placed in the world, as plain functions on tensors in millimetres."""
