"""A grid of Hounsfield units and the brushes that paint on it.

Axes are right, anterior and superior, in millimetres. A shape is a *depth*: a tensor that is positive inside and about
the distance to the surface, so `minimum` intersects shapes and `maximum` joins them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

__all__ = ["AIR_HU", "Canvas", "Point", "gaussian_resample", "profile"]

AIR_HU = -1000.0
Point = Sequence[float] | np.ndarray


def gaussian_resample(values: Tensor, source: Sequence[Tensor], target: Sequence[Tensor], sigma_mm: Point) -> Tensor:
    """Gaussian-weighted means of `values`, which lie on the axes `source`, at the points of the axes `target`."""
    for old, new, sigma in zip(source, target, sigma_mm, strict=True):
        weights = torch.softmax(-0.5 * ((old[:, None] - new) / sigma) ** 2, dim=0)
        values = torch.tensordot(values, weights * (weights > 1e-5), dims=([0], [0]))
    return values


def profile(coordinate: Tensor, knots: Point, values: Point) -> Tensor:
    """The piecewise linear curve through `knots` and `values` at `coordinate`, level beyond its ends."""
    return torch.from_numpy(np.interp(coordinate.numpy(), knots, values)).float()


@dataclass
class Canvas:
    """Hounsfield units `hu` (X, Y, Z) on three evenly spaced `axes`, and the random source of everything painted."""

    hu: Tensor
    axes: list[Tensor]
    spacing_mm: np.ndarray
    rng: np.random.Generator

    @classmethod
    def of_air(cls, low_mm: Point, high_mm: Point, spacing_mm: Point, rng: np.random.Generator) -> Canvas:
        axes = [torch.arange(*map(float, span)) for span in zip(low_mm, high_mm, spacing_mm, strict=True)]
        return cls(torch.full([len(axis) for axis in axes], AIR_HU), axes, np.array(spacing_mm, float), rng)

    @property
    def x(self) -> Tensor:
        return self.axes[0][:, None, None]

    @property
    def y(self) -> Tensor:
        return self.axes[1][None, :, None]

    @property
    def z(self) -> Tensor:
        return self.axes[2][None, None, :]

    def slices(self, low_mm: Point, high_mm: Point) -> tuple[slice, ...]:
        return tuple(
            slice(int((axis < low).sum()), int((axis <= high).sum()))
            for axis, low, high in zip(self.axes, low_mm, high_mm, strict=True)
        )

    def levels(self, low_mm: float, high_mm: float) -> tuple[slice, ...]:
        """The slices that select everything between two heights."""
        return self.slices((-np.inf, -np.inf, low_mm), (np.inf, np.inf, high_mm))

    def __getitem__(self, box: tuple[slice, ...]) -> Canvas:
        """A part of this canvas; painting on it paints the whole."""
        axes = [axis[part] for axis, part in zip(self.axes, box, strict=True)]
        return Canvas(self.hu[box], axes, self.spacing_mm, self.rng)

    def paint(self, depth: Tensor, hu: Tensor | float) -> None:
        """Fill a shape, with partial volume along its surface."""
        self.hu.lerp_(torch.as_tensor(hu, dtype=torch.float32), (depth / self.spacing_mm[0]).add_(0.5).clamp_(0, 1))

    def paint_ellipsoid(self, centre: Point, radii_mm: Point, *layers: tuple[float, float]) -> None:
        """Paint nested ellipsoids, outermost first; a layer is (millimetres below the surface, HU)."""
        reach = np.add(radii_mm, 4)
        part = self[self.slices(np.subtract(centre, reach), np.add(centre, reach))]
        depth = part.ellipsoid(centre, radii_mm)
        for inset_mm, hu in layers:
            part.paint(depth - inset_mm, hu)

    def noise(self, grain_mm: float) -> Tensor:
        """Smooth noise of about unit variance, with features about `grain_mm` wide."""
        knots = [
            torch.arange(-1, len(axis) * step / grain_mm + 2) * grain_mm + axis[:1].sum()
            for axis, step in zip(self.axes, self.spacing_mm, strict=True)
        ]
        values = torch.from_numpy(self.rng.standard_normal([len(axis) for axis in knots], dtype=np.float32))
        return gaussian_resample(3 * values, knots, self.axes, [0.6 * grain_mm] * 3)

    def blur(self, values: Tensor, sigma_mm: Point) -> Tensor:
        return gaussian_resample(values, self.axes, self.axes, sigma_mm)

    def ellipsoid(self, centre: Point, radii_mm: Point) -> Tensor:
        x, y, z = (((axis - centre[i]) / radii_mm[i]) ** 2 for i, axis in enumerate((self.x, self.y, self.z)))
        return (1 - (x + y + z).sqrt_()).mul_(min(radii_mm))

    def column(
        self, x: Tensor | float, y: Tensor | float, width_mm: Tensor | float, depth_mm: Tensor | float
    ) -> Tensor:
        """An upright elliptic column; its centre and half-axes are numbers or (1, 1, Z) profiles."""
        squared = ((self.x - x) / width_mm) ** 2 + ((self.y - y) / depth_mm) ** 2
        return (1 - squared.sqrt_()).mul_((width_mm + depth_mm) / 2)

    def tubes(self, points: np.ndarray, radii_mm: np.ndarray | float) -> Tensor:
        """The union of balls round `points` (N, 3): tubes, where the points follow curves closely."""
        depth = torch.full(self.hu.shape, -5.0)
        if not depth.numel():
            return depth
        radii = torch.as_tensor(radii_mm, dtype=torch.float32).expand(len(points))
        squared, flat = torch.zeros(len(points), 1), torch.zeros(len(points), 1, dtype=torch.long)
        for axis, step, along in zip(self.axes, self.spacing_mm, torch.from_numpy(points).float().T, strict=True):
            reach = int(radii.max() / step) + 2
            nearest = ((along - axis[0]) / step).round().long()
            index = (nearest[:, None] + torch.arange(-reach, reach + 1)).clamp(0, len(axis) - 1)
            squared = (squared[:, :, None] + (axis[index] - along[:, None])[:, None] ** 2).flatten(1)
            flat = (flat[:, :, None] * len(axis) + index[:, None]).flatten(1)
        depth.view(-1).scatter_reduce_(0, flat.flatten(), (radii[:, None] - squared.sqrt_()).flatten(), "amax")
        return depth

    def curve(self, start: Point, end: Point, bend_mm: float, count: int = 60) -> np.ndarray:
        """`count` points (count, 3) on a randomly bent path between two points."""
        along = np.linspace(0, 1, count)[:, None]
        waves = np.sin(np.pi * along * np.arange(1, 5)) / np.arange(1, 5)
        return (1 - along) * start + along * end + waves @ self.rng.normal(0, bend_mm, (4, 3))

    def tree(self, root: Point, tips: np.ndarray, radius_mm: float) -> Tensor:
        """Tapering vessels that branch from `root` out to `tips` (N, 3)."""
        points, radii = np.array([root], float), np.array([radius_mm])
        for tip in tips:
            fork = np.argmin(np.linalg.norm(points - tip, axis=1) + 0.6 * np.linalg.norm(points - root, axis=1))
            branch = self.curve(points[fork], tip, 3, 50)
            points, radii = np.vstack([points, branch]), np.r_[radii, np.linspace(0.9 * radii[fork], 0.9, 50)]
        return self.tubes(points, radii)
