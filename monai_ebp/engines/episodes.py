"""Training pairs for EBP, made on the fly by running shells on an augmented case."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.case import TrainingCase
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells

__all__ = ["BoxStart", "Episode", "SurfaceStart", "locator_patch"]


@dataclass
class Episode:
    """Shells on one organ of one case, which give a batch of pairs at each of their ``remaining`` steps."""

    case: TrainingCase
    organ: int
    shells: Shells
    remaining: int


def _draw(points: Tensor, count: int) -> Tensor:
    return points[torch.randint(len(points), (count,))]


@dataclass(frozen=True)
class SurfaceStart:
    """The default start: on the true surface, displaced as a coarse mask is, or at times a sphere as at a click.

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
        device = case.image.values.device
        pivots = _draw(case.pivots_world[organ], count).to(device, non_blocking=True)
        if chance(self.sphere_share):
            return Episode(case, organ, Shells.spheres(pivots, uniform(2, 8), grid), self.sphere_steps)
        shells = Shells.on_surface(pivots, case.distances[organ], grid).moved(pivots.new_zeros(()), case.image.grid)
        radii = shells.radii_mm
        if chance(self.partial_share):
            radii = radii.minimum(8 + 50 * torch.rand(count, 1, 1, device=device))
        for index in (index for index in range(count) if chance(self.stray_share)):
            ray = int(uniform(0.15, 0.85) * grid.polar), int(uniform(0, grid.azimuth))
            pivots[index] += (shells.radii_mm[index][ray] + uniform(4, 18)) * shells.directions[ray]
            radii[index] = uniform(5, 18)
        broad, fine = (smooth_noise(count, knots, radii.shape[1:], device) for knots in ((4, 7), (9, 15)))
        size_mm, bias_mm, rare = torch.randn(3, count, 1, 1, device=device)
        noise = (broad + 0.6 * fine) * (0.8 + 0.5 * size_mm).exp() + bias_mm + 1.5 * rare.abs() * broad**3
        shells = Shells(pivots, radii, grid).moved(noise.maximum(1 - radii), case.image.grid)
        return Episode(case, organ, shells, int(uniform(2, self.steps + 1)))


@dataclass(frozen=True)
class BoxStart:
    """The paper's start: spheres anywhere in the organ's box, inside the organ or not."""

    radius_mm: float = 4.0
    margin_mm: float = 8.0
    steps: int = 10

    def __call__(self, case: TrainingCase, organ: int, count: int, grid: DirectionGrid) -> Episode:
        """Start ``count`` shells."""
        low, high = case.pivots_world[organ].aminmax(dim=0)
        pivots = torch.lerp(low - self.margin_mm, high + self.margin_mm, torch.rand(count, 3))
        shells = Shells.spheres(pivots.to(case.image.values.device, non_blocking=True), self.radius_mm, grid)
        return Episode(case, organ, shells, self.steps)


def locator_patch(case: TrainingCase, coarse: Field, patch: VoxelGrid) -> tuple[Tensor, Tensor]:
    """Return the locator's input and its labels on a warped copy of ``patch``, mostly placed near an organ."""
    if case.pivots_world and chance(0.7):
        organs = list(case.pivots_world.values())
        centre = _draw(organs[int(uniform(0, len(organs)))], 1)[0] + 25 * torch.randn(3)
    else:
        centre = apply_affine(
            torch.linalg.inv(coarse.grid.world_to_unit), (2 * torch.rand(3) - 1) * torch.tensor([0.5, 0.5, 0.9])
        )
    device = coarse.values.device
    points = patch.points_world(device) + centre.to(device, non_blocking=True)
    knots = [int(n * mm / 70) + 2 for n, mm in zip(patch.shape, patch.spacing_mm, strict=True)]
    points.add_(smooth_noise(3, knots, patch.shape, device).movedim(0, -1), alpha=uniform(0, 11))
    return Locator.view(coarse, points), case.labels.sample(points, nearest=True)
