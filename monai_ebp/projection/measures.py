"""What a reader measures on a pair of lungs."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

__all__ = ["field_sides", "right_share"]


def field_sides(field: np.ndarray) -> tuple[int, int]:
    """The width and the height in pixels of a 2D mask (columns, rows), without its specks."""
    pieces, count = ndimage.label(field)
    if not count:
        return 0, 0
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    kept = (areas >= areas.max() / 10)[pieces]
    width, height = (int(np.ptp(np.flatnonzero(kept.any(axis)))) + 1 for axis in (1, 0))
    return width, height


def right_share(lungs: np.ndarray) -> float:
    """The right lung's share of a mask (X, Y, Z) in RAS order that is not empty.

    The lungs are parted along the line from top to bottom that crosses the least lung, near their middle.
    """
    thickness = lungs.sum(1, dtype=float).T
    held, across = np.flatnonzero(thickness.any(0)), np.arange(thickness.shape[1])
    off_centre = np.abs(across - (held[0] + held[-1]) / 2) / (np.ptp(held) + 1)
    costs = thickness + len(across) * off_centre**2 / 2
    for level in range(1, len(costs)):
        costs[level] += ndimage.minimum_filter1d(costs[level - 1], 3)
    right, seam = 0.0, int(costs[-1].argmin())
    for row, cost in zip(thickness[::-1], costs[::-1], strict=True):
        seam = max(seam - 1, 0) + int(cost[max(seam - 1, 0) : seam + 2].argmin())
        right += row[seam + 1 :].sum() + row[seam] / 2
    return float(right / thickness.sum())
