"""A volume that is read at world positions, so that no scan is ever reoriented or resampled whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from monai_ebp.geometry.grid import VoxelGrid

__all__ = ["Field"]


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
