"""Episodes: shells that run on one organ of one case, and give training pairs at each step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.shells.case import TrainingCase
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.pairs import RandPivots

__all__ = ["BoxStart", "Episode", "EpisodeStart", "SurfaceStart"]


@dataclass
class Episode:
    """Shells on one organ of one case, which give a batch of pairs at each of their ``remaining`` steps."""

    case: TrainingCase
    organ: int
    shells: Shells
    remaining: int


class EpisodeStart(Protocol):
    """Says where an episode's shells start."""

    def __call__(self, case: TrainingCase, organ: int, count: int, grid: DirectionGrid) -> Episode:
        """Start ``count`` shells."""


def _inner_pivots(case: TrainingCase, organ: int, count: int) -> Tensor:
    points = case.pivots_world[organ]
    return points[torch.randint(len(points), (count,))].to(case.image.values.device, non_blocking=True)


@dataclass(frozen=True)
class SurfaceStart:
    """The default start: on the true surface, displaced as a coarse mask is, or at times a sphere as at a click.

    In a thin organ the displacements and spheres are down to half the size, so that the shells still lie near it.

    Args:
        sphere_share: how often shells start as spheres.
        partial_share: how often they stop short of the far surface, as when only part of an organ was found.
        stray_share: how many of them start just outside the organ, as in a coarse mask's leak, and must collapse.
        steps: the most steps that shells take from the surface.
        sphere_steps: the most that they take from spheres.
    """

    sphere_share: float = 0.05
    partial_share: float = 0.08
    stray_share: float = 0.1
    steps: int = 3
    sphere_steps: int = 8

    def __call__(self, case: TrainingCase, organ: int, count: int, grid: DirectionGrid) -> Episode:
        """Start ``count`` shells."""
        pivots, distance = _inner_pivots(case, organ, count), case.distances[organ]
        device, scale = pivots.device, min(max(float(distance.values.max()) / 10, 0.5), 1.0)
        if chance(self.sphere_share):
            return Episode(case, organ, Shells.spheres(pivots, uniform(2, 8 * scale), grid), self.sphere_steps)
        shells = Shells.on_surface(pivots, distance, grid).moved(pivots.new_zeros(()), case.image.grid)
        radii = shells.radii_mm
        if chance(self.partial_share):
            radii = radii.minimum(scale * (8 + 50 * torch.rand(count, 1, 1, device=device)))
        for index in (index for index in range(count) if chance(self.stray_share)):
            ray = int(uniform(0.15, 0.85) * grid.polar), int(uniform(0, grid.azimuth))
            pivots[index] += (shells.radii_mm[index][ray] + scale * uniform(4, 18)) * shells.directions[ray]
            radii[index] = scale * uniform(5, 18)
        broad, fine = (smooth_noise(count, knots, radii.shape[1:], device) for knots in ((4, 7), (9, 15)))
        size_mm, bias_mm, rare = torch.randn(3, count, 1, 1, device=device)
        noise = (broad + 0.6 * fine) * (0.8 + 0.5 * size_mm).exp() + bias_mm + 1.5 * rare.abs() * broad**3
        shells = Shells(pivots, radii, grid).moved((scale * noise).maximum(1 - radii), case.image.grid)
        return Episode(case, organ, shells, int(uniform(2, self.steps + 1)))


@dataclass(frozen=True)
class BoxStart:
    """The paper's start: spheres anywhere in the organ's box, inside the organ or not.

    Args:
        radius_mm: of the spheres.
        margin_mm: how far the box reaches beyond the organ.
        steps: the most that the shells take.
        inner_share: of the pivots that are drawn from the organ itself, which fills little of its box.
    """

    radius_mm: float = 4.0
    margin_mm: float = 8.0
    steps: int = 10
    inner_share: float = 0.375

    def __call__(self, case: TrainingCase, organ: int, count: int, grid: DirectionGrid) -> Episode:
        """Start ``count`` shells."""
        pivots = _inner_pivots(case, organ, count)
        mask, inner = case.labels.holding(case.labels.values == organ + 1), round(self.inner_share * count)
        if mask.values.any():  # a sliver can lie between the voxels of the pooled labels
            pivots[inner:] = RandPivots(count - inner, self.margin_mm, seed=int(torch.randint(2**31, ())))(mask)
        return Episode(case, organ, Shells.spheres(pivots, self.radius_mm, grid), self.steps)
