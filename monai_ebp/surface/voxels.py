"""Writing surfaces onto a scan's own voxels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.geometry.threads import side_by_side

__all__ = ["paint_surfaces"]

_VOXELS_AT_ONCE = 2**19
Window = tuple[slice, ...]


def _inside(grid: VoxelGrid, surface: Field, box: VoxelGrid | None) -> tuple[Window, np.ndarray]:
    """Return the window of ``grid`` that a surface may touch, and its (Z, Y, X) voxels that are inside."""
    extent = bounding_window(surface.values > 0, (1, 1, 1)) or (slice(1),) * 3
    # The margin reaches the last few slices of a fine scan, which pooling leaves out of the surface's grid.
    window = grid.window(surface.grid[extent].corners_world(), max(surface.grid.spacing_mm))
    part = grid[window]
    inside = np.zeros(part.shape[::-1], bool)
    allowed = part.window((box or part).corners_world())
    part, within = part[allowed], inside[allowed[::-1]]
    thickness = max(_VOXELS_AT_ONCE // (part.shape[0] * part.shape[1]), 1)
    for first in range(0, part.shape[2], thickness):
        depth = surface.on(part[:, :, first : first + thickness]).values
        np.greater(depth.cpu().numpy().T, 0, out=within[first : first + thickness])
    return window, inside


def paint_surfaces(
    labels: Field, surfaces: Sequence[tuple[int, Field, VoxelGrid | None]], judges: Sequence[Field] | None = None
) -> list[Window]:
    """Write, in place, each ``(value, surface, box)`` wherever its surface is positive and its box allows.

    A voxel that two surfaces claim goes to the one in whose field of ``judges``, by default the surface itself, it
    lies deeper. Returns the window that each may touch.
    """
    judges = judges or [surface for _, surface, _ in surfaces]
    claims = side_by_side(lambda each: _inside(labels.grid, *each[1:]), surfaces)
    for index, ((value, *_), (window, inside)) in enumerate(zip(surfaces, claims, strict=True)):
        part = labels[window]
        painted = part.values.numpy().T
        contested = np.unravel_index(np.flatnonzero(np.logical_and(inside, painted)), inside.shape)
        owners = painted[contested]
        for (rival_value, *_), rival in zip(surfaces[:index], judges, strict=False):
            voxels = np.stack(contested)[:, owners == rival_value]
            if voxels.size:
                points = apply_affine(part.voxel_to_world, torch.from_numpy(voxels.T).flip(1).float())
                inside[tuple(voxels)] = (judges[index].sample(points) > rival.sample(points)).cpu().numpy()
        np.copyto(painted, value, casting="unsafe", where=inside)
    return [window for window, _ in claims]
