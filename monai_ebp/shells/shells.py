"""Elastic shells: one radius for each direction round each pivot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.shells.directions import DirectionGrid

__all__ = ["Shells"]

_MARCH_MM = 3.0
_OVERSHOOT_MM = 4.0


@dataclass(frozen=True, eq=False)
class Shells:
    """N shells in world millimetres.

    Args:
        pivots_world: (N, 3) centres (the paper's p).
        radii_mm: (N, polar, azimuth) radii (r).
        grid: the directions (d).
        error_mm: (N, polar, azimuth) error that the network expects of each radius, if it says.
    """

    pivots_world: Tensor
    radii_mm: Tensor
    grid: DirectionGrid
    error_mm: Tensor | None = None

    @classmethod
    def spheres(cls, pivots_world: Tensor, radius_mm: float, grid: DirectionGrid) -> Shells:
        """Start a sphere round each pivot."""
        radius = pivots_world.new_full((), radius_mm)
        return cls(pivots_world, radius.expand(len(pivots_world), grid.polar, grid.azimuth), grid)

    @classmethod
    def on_surface(cls, pivots_world: Tensor, surface: Field, grid: DirectionGrid) -> Shells:
        """Start each ray about where it first leaves ``surface``, a field that is positive inside."""
        sparse = replace(grid, polar=grid.polar // 2, azimuth=grid.azimuth // 2)
        corners = surface.grid.corners_world()
        count = int((corners[0] - corners[-1]).norm() * 0.7 / _MARCH_MM) + 2
        along = torch.arange(count, device=pivots_world.device).view(1, -1, 1, 1) * _MARCH_MM
        values = surface.sample_rays(pivots_world, sparse.vectors(pivots_world.device), along)
        values[:, 0].clamp_(min=1e-3)
        values[:, -1] = -1
        first_out = (values <= 0).max(1, keepdim=True).indices
        before, after = values.gather(1, first_out - 1), values.gather(1, first_out)
        radii = (first_out - 1 + before / (before - after)) * _MARCH_MM
        return cls(pivots_world, grid.resample(radii[:, 0], sparse), grid)

    @classmethod
    def concatenate(cls, parts: Sequence[Shells]) -> Shells:
        """Join shells that share a grid."""
        errors = [part.error_mm for part in parts if part.error_mm is not None]
        pivots, radii = torch.cat([p.pivots_world for p in parts]), torch.cat([p.radii_mm for p in parts])
        return cls(pivots, radii, parts[0].grid, torch.cat(errors) if len(errors) == len(parts) else None)

    def __len__(self) -> int:
        return len(self.pivots_world)

    def __getitem__(self, index: slice | Tensor | list[int]) -> Shells:
        """Select shells by a slice, indices or a boolean mask."""
        error_mm = None if self.error_mm is None else self.error_mm[index]
        return Shells(self.pivots_world[index], self.radii_mm[index], self.grid, error_mm)

    @property
    def directions(self) -> Tensor:
        """The (polar, azimuth, 3) unit vectors, on the shells' device."""
        return self.grid.vectors(self.radii_mm.device)

    def moved(self, step_mm: Tensor, bounds: VoxelGrid) -> Shells:
        """Add a step to each radius (eq. 4). A ray stops at its pivot, and a little way outside ``bounds``.

        The overshoot lets a shell enclose the last slice of an organ that the scan cuts off.
        """
        limit_mm = bounds.exit_mm(self.pivots_world, self.directions, _OVERSHOOT_MM)
        return Shells(self.pivots_world, (self.radii_mm + step_mm).clamp(min=0).minimum(limit_mm), self.grid)

    def turned(self, motion: Tensor) -> Shells:
        """Return the shells after a (4, 4) matrix that turns, mirrors and evenly scales the world."""
        back = self.directions.view(1, -1, 3) @ torch.linalg.inv(motion)[:3, :3].T.to(self.radii_mm)
        shrinking = back.norm(dim=-1, keepdim=True)
        maps = torch.stack([self.radii_mm, self.radii_mm if self.error_mm is None else self.error_mm], 1)
        seen = self.grid.lookup(maps, *(back / shrinking).expand(len(self), -1, -1).unbind(-1)).view_as(maps)
        radii_mm, error_mm = (seen / shrinking.mean()).unbind(1)
        pivots_world = apply_affine(motion, self.pivots_world)
        return Shells(pivots_world, radii_mm, self.grid, None if self.error_mm is None else error_mm)

    def ending_points(self) -> Tensor:
        """Return the (N, polar, azimuth, 3) ends of the rays (eq. 2)."""
        return self.pivots_world[:, None, None] + self.radii_mm[..., None] * self.directions

    def slopes(self) -> Tensor:
        """Return (N, 2, polar, azimuth) tangents of the angle between ray and surface normal, by row and column."""
        radii, directions = self.radii_mm, self.directions
        by_row = torch.gradient(radii, dim=1)[0] / torch.gradient(directions, dim=0)[0].norm(dim=-1)
        by_column = (radii.roll(-1, 2) - radii.roll(1, 2)) / (directions.roll(-1, 1) - directions.roll(1, 1)).norm(
            dim=-1
        )
        return torch.stack([by_row, by_column], 1) / radii.clamp(min=1)[:, None]

    def cosines(self) -> Tensor:
        """Return the (N, polar, azimuth) cosines of the angle between ray and surface normal."""
        return (1 + self.slopes().square().sum(1)).rsqrt()

    def facing(self, maps: Tensor, points_world: Tensor) -> tuple[Tensor, Tensor]:
        """Read (N, C, polar, azimuth) maps towards (M, 3) points. Returns them (N, C, M) and the (N, M) distances."""
        x, y, z = points_world.T.contiguous()[:, None] - self.pivots_world.T.contiguous()[:, :, None]
        distance_mm = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().clamp_(min=1e-6)
        return self.grid.lookup(maps, x, y, z / distance_mm), distance_mm

    def depth_mm(self, points_world: Tensor) -> Tensor:
        """Return (N, M) distances along the ray from (M, 3) points out to each shell: positive inside it."""
        radii, distance_mm = self.facing(self.radii_mm[:, None], points_world)
        return radii[:, 0] - distance_mm
