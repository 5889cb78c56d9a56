"""Kernel density of ending points, which is high on the boundary and low at stray points."""

import math

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from monai_ebp.geometry.field import Field
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.ending_points import ending_point_bounds, shell_batches

__all__ = ["ending_point_density"]

_KERNEL_PEAK = 15 / (8 * math.pi)  # makes 1 - distance^2 integrate to 1 over the unit ball


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_kernels(sums: NDArray[np.float64], points: NDArray[np.float32], radii: NDArray[np.float32]) -> int:
    """Add the kernel of each uncollapsed point, in lattice units, to the eight nodes within its reach; count them."""
    count = 0
    for ray in range(len(points)):
        if radii[ray] > 0:
            count += 1
            x, y, z = points[ray, 0], points[ray, 1], points[ray, 2]
            i, j, k = int(x), int(y), int(z)
            for di in range(2):
                for dj in range(2):
                    room = 1 - (i + di - x) ** 2 - (j + dj - y) ** 2
                    for dk in range(2):
                        sums[i + di, j + dj, k + dk] += max(room - (k + dk - z) ** 2, 0.0)
    return count


def ending_point_density(shells: Shells, bandwidth_mm: float) -> Field:
    """Estimate the density of the ending points with an Epanechnikov kernel, leaving out collapsed rays.

    The density is read at whole multiples of the bandwidth, as the paper reads it at whole voxels with a bandwidth of
    one voxel. Each point then reaches only the corners of its own cell, so no neighbour search is needed.

    Returns:
        The probability per lattice cell (per `bandwidth_mm` cubed), on a lattice that covers one or more shells.
    """
    low, high = ending_point_bounds(shells)
    if not torch.isfinite(high - low).all():
        raise ValueError("The shells have radii or pivots that are not finite.")
    first_node = (low / bandwidth_mm).floor() - 1
    sums = np.zeros(((high / bandwidth_mm).floor() - first_node + 3).long().tolist())
    count = 0
    for batch in shell_batches(shells):
        on_lattice = Shells(batch.pivots_world / bandwidth_mm - first_node, batch.radii_mm / bandwidth_mm, batch.grid)
        points = on_lattice.ending_points().reshape(-1, 3)
        count += _add_kernels(sums, points.cpu().numpy(), batch.radii_mm.flatten().cpu().numpy())
    voxel_to_world = torch.eye(4).to(low)
    voxel_to_world[:3] *= bandwidth_mm
    voxel_to_world[:3, 3] = first_node * bandwidth_mm
    return Field(torch.from_numpy(sums).to(low) * (_KERNEL_PEAK / max(count, 1)), voxel_to_world)
