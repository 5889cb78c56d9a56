"""A volume that is read at world positions, so that no scan is ever reoriented or resampled whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from monai_ebp.geometry.grid import VoxelGrid, apply_affine

__all__ = ["Field"]


def _along(values: Tensor, axis: int, places: Tensor) -> Tensor:
    """Interpolate at places along one axis. Whole rows are gathered quickly, but single values are not."""
    if axis == 2:
        return values.contiguous() @ (1 - (places - torch.arange(values.shape[2])[:, None]).abs()).clamp_(min=0).to(
            values
        )
    before = (places + 1e-6).long().to(values.device)
    shares = (places.to(values.device) - before).to(values).view(-1, *[1] * (2 - axis))
    rows = values.index_select(axis, before)
    if shares.max() < 1e-6:
        return rows
    return rows.lerp_(values.index_select(axis, (before + 1).clamp_(max=values.shape[axis] - 1)), shares)


class Field:
    """Float (X, Y, Z) ``values`` and the (4, 4) matrix from their indices to RAS millimetres.

    Beyond its faces a field repeats its outermost values, so an organ that the scan cuts off has no boundary there.
    """

    def __init__(self, values: Tensor, voxel_to_world: Tensor) -> None:
        self.values = values
        self.voxel_to_world = torch.as_tensor(voxel_to_world).to("cpu", torch.float64)
        self.grid = VoxelGrid(tuple(values.shape), self.voxel_to_world)

    @property
    def nbytes(self) -> int:
        """The memory that the values take."""
        return self.values.nbytes

    def to(self, device: torch.device | str) -> Field:
        """Return the field with its values on ``device``."""
        return self.holding(self.values.to(device))

    def holding(self, values: Tensor) -> Field:
        """Return other values on the same grid."""
        return Field(values, self.voxel_to_world)

    def __getitem__(self, window: Sequence[slice]) -> Field:
        """Return a view of part of the field, in its right place."""
        return Field(self.values[tuple(window)], self.grid[window].voxel_to_world)

    def moved(self, motion: Tensor) -> Field:
        """Return the same values at the places to which a (4, 4) matrix takes them."""
        return Field(self.values, motion @ self.voxel_to_world)

    def padded(self, points_world: Tensor, value: float) -> Field:
        """Return the field with as many more voxels of ``value`` as it needs to reach (M, 3) points."""
        voxels = apply_affine(torch.linalg.inv(self.voxel_to_world), points_world.cpu().double())
        before = (-voxels.amin(0)).round().clamp(min=0)
        after = (voxels.amax(0) + 1 - torch.tensor(self.grid.shape)).round().clamp(min=0)
        amounts = torch.stack([before, after], 1).flip(0).flatten().int().tolist()
        placement = torch.eye(4, dtype=torch.float64)
        placement[:3, 3] = -before
        return Field(functional.pad(self.values, amounts, value=value), self.voxel_to_world @ placement)

    def on(self, grid: VoxelGrid) -> Field:
        """Interpolate at the voxels of another grid. Where their axes are parallel, that is done an axis at a time."""
        steps = torch.linalg.solve(self.voxel_to_world, grid.voxel_to_world)[:3]
        along = steps[:, :3].abs().argmax(0).tolist()
        drift = steps[:, :3] * torch.tensor(grid.shape)
        drift[along, [0, 1, 2]] = 0
        if len(set(along)) < 3 or drift.abs().max() > 0.01:
            return Field(self.sample(grid.points_world(self.values.device)), grid.voxel_to_world)
        lines = [
            (steps[own, 3] + steps[own, axis] * torch.arange(size)).clamp(0, self.grid.shape[own] - 1)
            for axis, (own, size) in enumerate(zip(along, grid.shape, strict=True))
        ][::-1]
        firsts = [int(line.min()) for line in lines]
        values = self.values.permute(along[::-1])  # the first axis is to vary fastest, as in a file
        values = values[tuple(slice(first, int(line.max()) + 2) for first, line in zip(firsts, lines, strict=True))]
        for axis in (2, 1, 0):
            values = _along(values, axis, lines[axis] - firsts[axis])
        return Field(values.permute(2, 1, 0), grid.voxel_to_world)

    def sample(self, points_world: Tensor, nearest: bool = False) -> Tensor:
        """Interpolate at (..., 3) points. Returns (...)."""
        rotation, shift = self._world_to_sampler
        where = torch.addmm(shift, points_world.reshape(-1, 3).to(shift), rotation)
        return self._interpolate(where, nearest).view(points_world.shape[:-1])

    def sample_rays(self, pivots_world: Tensor, directions: Tensor, distances_mm: Tensor) -> Tensor:
        """Interpolate (N, K, P, A) distances away from (N, 3) pivots along (P, A, 3) directions."""
        rotation, shift = self._world_to_sampler
        start = torch.addmm(shift, pivots_world, rotation).T[:, :, None, None, None]
        heading = (directions @ rotation).movedim(-1, 0).contiguous()[:, None, None]
        where = torch.addcmul(start.contiguous(), distances_mm.contiguous(), heading)
        return self._interpolate(where.flatten(1).T, False).view(where.shape[1:])

    @cached_property
    def _world_to_sampler(self) -> tuple[Tensor, Tensor]:
        matrix = self.grid.world_to_unit[[2, 1, 0]].to(self.values, non_blocking=True)  # torch wants the axes reversed
        return matrix[:, :3].T, matrix[:, 3]

    def _interpolate(self, where: Tensor, nearest: bool) -> Tensor:
        # On a CPU, torch threads this call over the batch alone, so the points are dealt into one batch a thread.
        lanes = 1 if where.is_cuda else torch.get_num_threads()
        count = len(where)
        if count % lanes:
            where = functional.pad(where, (0, 0, 0, -count % lanes))
        samples = functional.grid_sample(
            self.values.expand(lanes, 1, -1, -1, -1),
            where.unflatten(0, (lanes, 1, 1, len(where) // lanes)),
            mode="nearest" if nearest else "bilinear",
            padding_mode="border",
            align_corners=False,
        )
        return samples.view(-1)[:count]
