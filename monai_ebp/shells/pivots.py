"""Where shells start."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine

__all__ = ["grid_pivots", "inner_pivots"]


def grid_pivots(box: VoxelGrid, spacing_mm: float | Sequence[float], most: int | None = None) -> Tensor:
    """Return the paper's (N, 3) lattice of pivots over a box, widened if need be to give ``most`` or fewer."""
    for widening in itertools.count():
        spacing = (torch.as_tensor(spacing_mm) * 1.03**widening).expand(3).tolist()
        points = VoxelGrid.covering(box.corners_world(), spacing).points_world().view(-1, 3)
        points = points[box.contains(points)]
        if most is None or len(points) <= most:
            break
    # A thin, oblique box can lie wholly between the lattice's points.
    return points if len(points) else box.corners_world().mean(0, keepdim=True).float()


def inner_pivots(distance: Field, most: int) -> Tensor:
    """Return up to ``most`` (N, 3) pivots spread through the inside of a signed-distance field.

    Space is cut into equal cells and each gives a deep voxel near its middle. Thin parts of an organ get pivots of
    their own, and a small change to the organ moves only the pivots beside it.
    """
    inside = distance.values > 0
    depth_mm = distance.values[inside]
    points = apply_affine(distance.voxel_to_world, inside.nonzero().float())
    if not len(points):
        return points
    candidate = depth_mm >= min(2.5, float(depth_mm.max()) / 2)
    points, depth_mm = points[candidate], depth_mm[candidate]
    offsets_mm = points - points.amin(0) + 0.1
    extent_mm, too_small_mm = offsets_mm.amax(0), 8 * (len(points) * distance.grid.voxel_ml / max(most, 1)) ** (1 / 3)
    for cell_mm in itertools.count(max(8, 2 * int(too_small_mm / 2)), 2):
        place = offsets_mm / cell_mm
        sides = (extent_mm / cell_mm).floor() + 1
        cell = (place.floor() @ torch.stack([sides[1] * sides[2], sides[2], sides.new_ones(())])).long()
        if len(cells := cell.bincount().nonzero()) <= most:
            break
    merit = depth_mm - 0.3 * cell_mm * (place.frac() - 0.5).norm(dim=1)
    best = merit.new_full((int(cells[-1]) + 1,), -torch.inf).scatter_reduce_(0, cell, merit, "amax")
    winners = (merit == best[cell]).nonzero()[:, 0]
    return points[winners[(cell[winners] == cells).byte().argmax(1)]]
