"""How much the volumes inside pairs of shells overlap, estimated from points scattered over all of them."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from monai_ebp.shells.shells import Shells
from monai_ebp.surface.ending_points import ending_point_bounds, shell_batches

__all__ = ["neighbouring_pairs", "shell_iou"]


def neighbouring_pairs(pivots_world: torch.Tensor, neighbours: int) -> NDArray[np.intp]:
    """Return (E, 2) indices that join each of the (N, 3) pivots to its nearest ones, each pair once."""
    pivots = pivots_world.cpu().numpy()
    _, nearest = KDTree(pivots).query(pivots, k=range(1, neighbours + 2))
    pairs = np.column_stack([np.repeat(np.arange(len(pivots)), neighbours + 1), nearest.ravel()])
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs[:, 1] < len(pivots))]  # a missing neighbour has index N
    return np.unique(np.sort(pairs, axis=1), axis=0)


def shell_iou(shells: Shells, pairs: NDArray[np.intp], samples: int = 8192) -> NDArray[np.float64]:
    """Return the intersection over union of each of the (E, 2) pairs of shells; 0 where both are empty.

    The `samples` points are a fixed Sobol sequence over the shells' bounding box, so the answer is repeatable.
    """
    if not len(pairs):
        return np.zeros(0)
    low, high = ending_point_bounds(shells)
    points = low + torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(samples).to(low) * (high - low)
    inside = np.concatenate(
        [np.packbits((batch.depth_mm(points) > 0).cpu().numpy(), axis=1) for batch in shell_batches(shells, samples)]
    )
    sizes = np.bitwise_count(inside).sum(axis=1)
    shared = np.bitwise_count(inside[pairs[:, 0]] & inside[pairs[:, 1]]).sum(axis=1)
    return shared / np.maximum(sizes[pairs].sum(axis=1) - shared, 1)
