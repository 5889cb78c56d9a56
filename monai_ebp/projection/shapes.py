"""Give a scan the anatomy of another patient, of whom only a mask is known.

Each mask and each scan is registered once to the masks' mean shape, so that any mask can be joined with any scan.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.render import sample_volume

__all__ = ["OtherShapes", "Shape", "ShapeAtlas", "displace"]

_SIDE, _KNOTS, _STEPS = 24, 11, 30
_REACH = (2.4, 3.2, 3.2)  # of a shape's frame, in the shape's standard deviations
_STIFFNESS = 1.0


def displace(points: Tensor, knots: Tensor, reach: float = 1.0) -> Tensor:
    """Move (A, B, C, 3) points by a field (3, X, Y, Z) that spans ``-reach`` to ``reach``, and is constant beyond."""
    moves = F.grid_sample(knots[None], points.flip(-1)[None] / reach, padding_mode="border", align_corners=True)
    return points + moves[0].movedim(0, -1)


def _lattice(side: int) -> Tensor:
    steps = (2 * torch.arange(side) + 1) / side - 1
    return torch.stack(torch.meshgrid(steps, steps, steps, indexing="ij"), dim=-1)


@dataclass(frozen=True)
class Shape:
    """A mask in a frame of its own, which runs from -1 to 1 about its centroid.

    Attributes:
        centre_world: (3,) the centroid.
        reach_mm: (3,) half the sides of the frame.
        filling: The blurred mask on a small cube over the frame.
    """

    centre_world: Tensor
    reach_mm: Tensor
    filling: Tensor

    @classmethod
    def of(cls, mask: Tensor, voxel_to_world: Tensor) -> Shape:
        """The shape of a mask (X, Y, Z) that is not empty."""
        deviations, centre = torch.std_mean(apply_affine(voxel_to_world, (mask > 0.5).nonzero().float()), 0)
        reach_mm = deviations * torch.tensor(_REACH)
        points = apply_affine(torch.linalg.inv(voxel_to_world), centre + _lattice(2 * _SIDE) * reach_mm)
        return cls(centre, reach_mm, F.avg_pool3d(sample_volume(mask[None].float(), points), 4, 2, 1)[0])


@torch.enable_grad()
def _register(fixed: Tensor, moving: Tensor) -> Tensor:
    """The smooth field that takes each point of one filling to its like in another."""
    knots, lattice = torch.zeros(3, _KNOTS, _KNOTS, _KNOTS, requires_grad=True), _lattice(_SIDE)
    basis = F.interpolate(torch.eye(_KNOTS)[None], 4 * _SIDE + 1, mode="linear", align_corners=True)[0, :, 2::4]
    optimizer = torch.optim.Adam([knots], 0.02, betas=(0.8, 0.95), eps=1e-4)
    for _ in range(_STEPS):
        moves = knots
        for _axis in range(3):
            moves = torch.tensordot(moves, basis, ([1], [0]))
        points = ((lattice + moves.movedim(0, -1) + 1) * _SIDE - 1) / 2
        strain = sum(knots.diff(dim=axis).square().mean() for axis in (1, 2, 3))
        optimizer.zero_grad()
        (F.mse_loss(sample_volume(moving[None], points)[0], fixed) + _STIFFNESS * strain).backward()
        optimizer.step()
    return knots.detach()


class ShapeAtlas:
    """Shapes of one structure, with their mean."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self.shapes = list(shapes)
        mean = torch.stack([shape.filling for shape in self.shapes]).mean(0)
        self.mean = (1.6 * (mean - 0.5) + 0.5).clamp(0, 1)  # as sharp as one shape
        self.to_mean = [_register(shape.filling, self.mean) for shape in self.shapes]

    def for_scan(self, own: Shape) -> OtherShapes:
        """What a scan, whose structure has the shape ``own``, needs to take on each of the shapes."""
        return OtherShapes(self, own, _register(self.mean, own.filling), range(len(self.shapes)))


@dataclass(frozen=True)
class OtherShapes:
    """The shapes that one scan can take on: those of ``atlas`` whose indices are in ``choices``."""

    atlas: ShapeAtlas
    own: Shape
    from_mean: Tensor
    choices: Sequence[int]

    def to_scan(self, index: int, points_mm: Tensor) -> Tensor:
        """Find in the scan (A, B, C, 3) points that are given about the centroid of one shape."""
        in_mean = displace(points_mm / self.atlas.shapes[index].reach_mm, self.atlas.to_mean[index])
        return self.own.centre_world + displace(in_mean, self.from_mean) * self.own.reach_mm
