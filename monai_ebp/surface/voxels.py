"""Writing surfaces onto a scan's own voxels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine

__all__ = ["paint_surfaces"]

_VOXELS_AT_ONCE = 2**20


def paint_surfaces(labels: Field, surfaces: Sequence[tuple[int, Field, VoxelGrid | None]]) -> list[tuple[slice, ...]]:
    """Write, in place, each ``(value, surface, box)`` wherever its surface is positive and its box allows.

    A voxel that two surfaces claim goes to the one that it lies deeper in. Returns the window that each may touch.
    """
    windows = []
    for index, (value, surface, box) in enumerate(surfaces):
        extent = bounding_window(surface.values > 0, (1, 1, 1)) or (slice(1),) * 3
        # The margin reaches the last few slices of a fine scan, which pooling leaves out of the surface's grid.
        windows.append(labels.grid.window(surface.grid[extent].corners_world(), max(surface.grid.spacing_mm)))
        part = labels[windows[-1]]
        if box is not None:
            part = part[part.grid.window(box.corners_world())]
        thickness = max(_VOXELS_AT_ONCE // (part.grid.shape[0] * part.grid.shape[1]), 1)
        for first in range(0, part.grid.shape[2], thickness):
            slab = part[:, :, first : first + thickness]
            depth = surface.on(slab.grid).values
            inside = (depth > 0).to(slab.values.device)
            if index:
                _yield_to_deeper(inside, slab, depth, surfaces[:index])
            slab.values.masked_fill_(inside, value)
    return windows


def _yield_to_deeper(
    inside: Tensor, labels: Field, depth: Tensor, rivals: Sequence[tuple[int, Field, VoxelGrid | None]]
) -> None:
    voxels = torch.logical_and(inside, labels.values).permute(2, 1, 0).nonzero().flip(1)
    owners = labels.values[voxels.unbind(1)]
    for value, rival, _ in rivals if len(owners) else ():
        if len(own := voxels[owners == value]):
            theirs = rival.sample(apply_affine(labels.voxel_to_world, own.float()))
            inside[own.unbind(1)] = (depth[own.unbind(1)] > theirs).to(inside.device)
