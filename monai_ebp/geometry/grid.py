"""A block of voxels placed in the world."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

__all__ = ["VoxelGrid", "apply_affine"]


def apply_affine(matrix: Tensor, points: Tensor) -> Tensor:
    """Map (..., 3) points through a (4, 4) matrix, in the points' own type and on their device."""
    matrix = matrix.to(points, non_blocking=not points.is_cpu)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """The shape and placement of a volume, without values. It also serves as a box, oblique or not.

    Args:
        shape: voxels along each axis.
        voxel_to_world: (4, 4) float64 CPU matrix from voxel indices to RAS millimetres.
    """

    shape: tuple[int, ...]
    voxel_to_world: Tensor

    @classmethod
    def covering(cls, points_world: Tensor, spacing_mm: float | Sequence[float], multiple: int = 1) -> VoxelGrid:
        """Return a world-aligned grid centred on (M, 3) points, with a ``multiple`` of voxels along each axis."""
        low, high = points_world.cpu().double().aminmax(dim=0)
        spacing = torch.as_tensor(spacing_mm, dtype=torch.float64).expand(3)
        shape = ((high - low) / spacing / multiple - 1e-3).ceil().clamp(min=1) * multiple
        voxel_to_world = torch.diag(torch.cat([spacing, spacing.new_ones(1)]))
        voxel_to_world[:3, 3] = (low + high - (shape - 1) * spacing) / 2
        return cls(tuple(shape.int().tolist()), voxel_to_world)

    @cached_property
    def spacing_mm(self) -> list[float]:
        """The length of a voxel along each axis."""
        return self.voxel_to_world[:3, :3].norm(dim=0).tolist()

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(torch.det(self.voxel_to_world[:3, :3]))) / 1000

    @cached_property
    def world_to_unit(self) -> Tensor:
        """The (4, 4) map to coordinates in which the grid's outer faces lie at -1 and 1."""
        scale = 2 / torch.tensor(self.shape, dtype=torch.float64)
        voxel_to_unit = torch.diag(torch.cat([scale, scale.new_ones(1)]))
        voxel_to_unit[:3, 3] = scale / 2 - 1
        return voxel_to_unit @ torch.linalg.inv(self.voxel_to_world)

    def moved(self, motion: Tensor) -> VoxelGrid:
        """Return the grid at the place to which a (4, 4) matrix takes it."""
        return VoxelGrid(self.shape, motion @ self.voxel_to_world)

    def widened(self, margin_mm: float | Tensor) -> VoxelGrid:
        """Return the grid stretched about its middle, so that its faces lie ``margin_mm`` further out."""
        shape = torch.tensor(self.shape, dtype=torch.float64)
        factors = 1 + 2 * margin_mm / (shape * torch.tensor(self.spacing_mm))
        placement = torch.diag(torch.cat([factors, factors.new_ones(1)]))
        placement[:3, 3] = (1 - factors) * (shape - 1) / 2
        return VoxelGrid(self.shape, self.voxel_to_world @ placement)

    def corners_world(self) -> Tensor:
        """Return the (8, 3) outer corners."""
        corners = list(itertools.product(*[(-0.5, size - 0.5) for size in self.shape]))
        return apply_affine(self.voxel_to_world, torch.tensor(corners, dtype=torch.float64))

    def points_world(self, device: torch.device | str = "cpu") -> Tensor:
        """Return the (X, Y, Z, 3) voxel centres."""
        matrix = self.voxel_to_world.to(device, torch.float32, non_blocking=True)
        i, j, k = (torch.arange(n, device=device)[:, None] * matrix[:3, axis] for axis, n in enumerate(self.shape))
        return i[:, None, None] + (j[:, None] + (k + matrix[:3, 3]))

    def contains(self, points_world: Tensor) -> Tensor:
        """Tell which of (..., 3) points lie within the outer faces."""
        x, y, z = (apply_affine(self.world_to_unit, points_world).abs_() <= 1).unbind(-1)
        return x & y & z

    def covers(self, other: VoxelGrid, device: torch.device | str = "cpu") -> Tensor:
        """Tell which of another grid's voxel centres lie within the outer faces, without making the centres."""
        indices = torch.meshgrid(*(torch.arange(size, device=device) for size in other.shape), indexing="ij")
        lines = (indices[0][:, :1, :1], indices[1][:1, :, :1], indices[2][:1, :1])
        inside = torch.ones(1, 1, 1, dtype=torch.bool, device=device)
        for *steps, start in (self.world_to_unit @ other.voxel_to_world)[:3].tolist():
            moving = (step * line for step, line in zip(steps, lines, strict=True) if abs(step) > 1e-9)
            inside = inside & (sum(moving, torch.tensor(start, device=device)).abs() <= 1)
        return inside.expand(other.shape)

    def exit_mm(self, pivots_world: Tensor, directions: Tensor, margin_mm: float = 0.0) -> Tensor:
        """Return the (N, P, A) distances at which rays from (N, 3) pivots are ``margin_mm`` outside the grid."""
        limit = torch.tensor([1 + 2 * margin_mm / (n * mm) for n, mm in zip(self.shape, self.spacing_mm, strict=True)])
        start = apply_affine(self.world_to_unit, pivots_world)[:, None, None]
        heading = directions @ self.world_to_unit[:3, :3].T.to(directions, non_blocking=True)
        room = limit.to(start, non_blocking=True) - start * heading.sign()
        return (room / heading.abs()).amin(-1).clamp(min=0)

    def window(self, points_world: Tensor, margin_mm: float = 0.0) -> tuple[slice, ...]:
        """Return the slices of this grid that hold (M, 3) points and a margin round them."""
        voxels = apply_affine(torch.linalg.inv(self.voxel_to_world), points_world.cpu().double())
        margin = margin_mm / torch.tensor(self.spacing_mm)
        size = torch.tensor(self.shape)
        low = (voxels.amin(0) - margin + 0.501).floor().long().clamp(min=0).minimum(size - 1)
        high = (voxels.amax(0) + margin + 0.499).ceil().long().maximum(low + 1).minimum(size)
        return tuple(slice(a, b) for a, b in zip(low.tolist(), high.tolist(), strict=True))

    def around(self, extent_world: Tensor, margin_mm: float) -> VoxelGrid:
        """Return the part of this grid that holds all between (2, 3) lowest and highest world coordinates."""
        return self[self.window(torch.cartesian_prod(*extent_world.T), margin_mm)]

    def __getitem__(self, window: Sequence[slice]) -> VoxelGrid:
        """Return the grid of ``values[window]``."""
        kept = [range(size)[part] for size, part in zip(self.shape, window, strict=True)]
        placement = torch.diag(torch.tensor([*(axis.step for axis in kept), 1], dtype=torch.float64))
        placement[:3, 3] = torch.tensor([axis.start for axis in kept])
        return VoxelGrid(tuple(len(axis) for axis in kept), self.voxel_to_world @ placement)
