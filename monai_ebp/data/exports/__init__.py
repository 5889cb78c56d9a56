"""Masks in the formats of viewers, planning systems and 3D printers."""
