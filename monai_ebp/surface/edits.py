"""Changing a surface at a user's clicks, and nowhere else."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.shells.organ import Edit
from monai_ebp.surface.pieces import pieces_at

__all__ = ["FAR_MM", "apply_edits", "click_edit", "depth_on"]

FAR_MM = 8.0
"""Surfaces hold distances up to this."""

_LEAST_THICKNESS_MM = 2.0
_BALL_MM = 2.0
_REACH_MM = 60.0
_SPREAD, _CAUTION = 4.0, 0.3
"""A click close to the surface means a small error. Beyond the first times its gap from the surface, a voxel must lie
deeper in the proposal to change, by the second for each millimetre."""


def depth_on(surface: Field | None, grid: VoxelGrid, device: torch.device) -> Tensor:
    """Return a surface's values on another grid, which is outside it wherever the surface's own grid ends."""
    depth_mm = torch.full(grid.shape, -FAR_MM, device=device)
    if surface is not None:
        window = grid.window(surface.grid.corners_world(), max(surface.grid.spacing_mm))
        depth_mm[window] = surface.on(grid[window]).values
    return depth_mm


def click_edit(before: Field, proposal: Field, click_world: Tensor, adds: bool, opposed_world: Tensor) -> Edit:
    """Return the part of a proposed change that belongs to one click. Both surfaces are on one grid.

    That is the thick piece of the change at the click, without the slivers that join it to changes elsewhere, and
    without what lies nearer to one of the (M, 3) clicks of the other kind. A small ball always belongs to it.
    """
    sign = 1 if adds else -1
    points = before.grid.points_world(before.values.device)
    distance_mm = (points - click_world.to(points)).norm(dim=-1)
    had = sign * before.values
    gap_mm = float(distance_mm.masked_fill(had <= 0, _REACH_MM).min())
    wanted = sign * proposal.values - _CAUTION * (distance_mm - _SPREAD * gap_mm).clamp_(min=0)
    thick = (wanted > 0) & (had <= 0) & (wanted - had > _LEAST_THICKNESS_MM) & (distance_mm < _REACH_MM)
    core = pieces_at(before.holding(thick), click_world[None])
    around = functional.max_pool3d(core[None].float(), 3, 1, 1)[0] > 0
    depth_mm = torch.where(around, wanted, wanted.clamp(max=-1)).maximum(_BALL_MM - distance_mm)
    for opposed in opposed_world.to(points):
        depth_mm = depth_mm.minimum(((points - opposed).norm(dim=-1) - distance_mm) / 2)
    return Edit(before.holding(depth_mm)[bounding_window(depth_mm > -1, (2, 2, 2)) or (slice(1),) * 3], adds)


def apply_edits(surface: Field, edits: Sequence[Edit]) -> Field:
    """Return the surface with the edits' parts added and taken away. The rest keeps its values exactly."""
    corners = [edit.depth_mm.grid.corners_world() for edit in edits if edit.adds]
    surface = surface.padded(torch.cat([surface.grid.corners_world().mean(0, keepdim=True), *corners]), -FAR_MM)
    for edit in edits:
        part = surface[surface.grid.window(edit.depth_mm.grid.corners_world())]
        depth_mm = edit.depth_mm.on(part.grid).values
        changed = part.values.maximum(depth_mm) if edit.adds else part.values.minimum(-depth_mm)
        part.values.copy_(torch.where(depth_mm > -0.9, changed, part.values))
    return surface
