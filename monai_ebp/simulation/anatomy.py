"""Changes to the anatomy in a patch: organs that are reshaped, overgrown or removed, and new neighbours for them.

Intensities are in window units, from -1 to 1; one unit is about 190 HU.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform, uniforms
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.prompts import blur

__all__ = ["Growth", "Patch", "crowd", "excise", "fill_lung", "reshape"]

_FAT = -0.85
_LARGEST_ML = 3000.0


@dataclass(frozen=True, eq=False)
class Patch:
    """(X, Y, Z) ``values`` and ``labels``, read from a ``case`` at (X, Y, Z, 3) ``points_world``."""

    case: TrainingCase
    points_world: Tensor
    values: Tensor
    labels: Tensor

    def holding(self, values: Tensor, labels: Tensor | None = None) -> Patch:
        """Return the patch with other values, and perhaps other labels."""
        return Patch(self.case, self.points_world, values, self.labels if labels is None else labels)


def reshape(points_world: Tensor, inside_world: Tensor) -> Tensor:
    """Return where to read a scan so that the organ round (M, 3) points seems stretched or shrunk, and displaced."""
    centre, radius_mm = inside_world.mean(0).to(points_world), 10 + 2.2 * float(inside_world.std(0).mean())
    factors = (0.2 * torch.randn(()) + 0.2 * torch.randn(3)).exp().clamp(0.65, 1.9).to(points_world)
    offsets, shift = points_world - centre, (0.2 * radius_mm * torch.randn(3)).to(points_world)
    nearness = (offsets.square().sum(-1, keepdim=True) / -((2 * radius_mm) ** 2)).clamp_(min=-30).exp_()
    return points_world + nearness * (offsets * (1 / factors - 1) + shift)


@dataclass(frozen=True, eq=False)
class Growth:
    """An ``organ`` that grows by (3,) ``factors`` from the point ``anchor_world``, over all that is in its way."""

    organ: int
    anchor_world: Tensor
    factors: Tensor

    @classmethod
    def draw(cls, case: TrainingCase, organ: int) -> Growth:
        """Let an organ grow up to twelve times, away from the body's wall and mostly downwards."""
        inside, distance = case.pivots_world[organ], case.distances[organ]
        volume_ml = int((distance.values > 0).count_nonzero()) * distance.grid.voxel_ml
        centre = inside.mean(0)
        outwards = (centre - case.image.grid.corners_world().mean(0).float()) * torch.tensor([1.0, 1, 0])
        outwards /= outwards.norm() + 1e-6
        anchor = centre + outwards * ((inside - centre) @ outwards).max() * uniform(0.8, 1.1)
        anchor[2] = inside[:, 2].quantile(uniform(0.8, 1.0))
        times = uniform(1.0, min(max(_LARGEST_ML / max(volume_ml, 1), 1), 12))
        return cls(
            organ, anchor, times ** (shares := uniforms(0.6, 1.2, 3) + torch.tensor([0, 0, 0.3])).div(shares.sum())
        )

    def grown(self, point_world: Tensor) -> Tensor:
        """Return where a (3,) point of the organ comes to lie."""
        return self.anchor_world + (point_world - self.anchor_world) * self.factors

    def __call__(self, patch: Patch) -> Patch:
        anchor, factors = self.anchor_world.to(patch.values), self.factors.to(patch.values)
        before = anchor + (patch.points_world - anchor) / factors
        depth_mm = patch.case.distances[self.organ].sample(before)
        share = (depth_mm + uniform(0.5, 2.0)).div_(1.2).clamp_(0, 1)  # it brings a thin rim along
        labels = patch.labels.masked_fill(share > 0.9, 0).masked_fill_(depth_mm > 0, self.organ + 1)
        return patch.holding(patch.values.lerp(patch.case.image.sample(before), share), labels)


def _bowel(patch: Patch, at_world: Tensor) -> Tensor:
    """Return the patch as it would be if the belly below the organs lay at a (3,) point, perhaps mirrored or full."""
    case = patch.case
    lowest = torch.stack([inside.mean(0) for inside in case.pivots_world.values()]).quantile(0.25, dim=0)
    belly = case.image.grid.corners_world().mean(0).float() + torch.tensor([uniform(-60, 60), uniform(0, 50), 0])
    belly[2] = lowest[2] - uniform(30, 130)
    signs = (torch.rand(3) - 0.5).sign().to(patch.values)
    elsewhere = (patch.points_world - at_world.to(signs)) * signs + belly.to(signs)
    values = case.image.sample(elsewhere)
    if chance(0.4):
        values += (values + 0.45).clamp_(0, 0.4) * uniform(0.3, 3.0)
    return values.masked_fill_(
        (case.labels.sample(elsewhere, nearest=True) > 0) | ~case.image.grid.contains(elsewhere), _FAT
    )


def excise(patch: Patch, organ: int) -> Patch:
    """Take an organ out, as a surgeon would, and put bowel or fat in its place."""
    gone = patch.labels == organ + 1
    filling = _bowel(patch, patch.case.pivots_world[organ].mean(0))
    filling = filling.clamp_(max=uniform(-0.9, -0.7)) if chance(0.4) else filling
    share = (uniform(3, 8) * blur(gone, 1.0)).clamp_(max=1) * (gone | (patch.labels == 0))
    return patch.holding(patch.values.lerp(filling, share), patch.labels.masked_fill(gone, 0))


def crowd(patch: Patch) -> Patch:
    """Put loops of the patient's own bowel round the organs, in place of some of their neighbours."""
    middle = patch.points_world[tuple(size // 2 for size in patch.values.shape)].cpu()
    organs = patch.labels > 0
    where = smooth_noise(1, (4, 4, 4), organs.shape, organs.device)[0].add_(uniform(-0.3, 0.4)).mul_(6).clamp_(0, 1)
    clear = (1 - blur(organs, 0.7) * uniform(1, 4)).clamp_(min=0) * ~organs
    return patch.holding(patch.values.lerp(_bowel(patch, middle), where * clear * (patch.values > -0.98)))


def fill_lung(patch: Patch) -> Patch:
    """Put tumours or fluid into the air of a patch."""
    masses = smooth_noise(1, (5, 5, 5), patch.values.shape, patch.values.device)[0]
    share = masses.sub_(uniform(0, 0.6)).mul_(12).clamp_(0, 1) * (patch.labels == 0)
    air = (blur(patch.values < -0.99, 1.0) * 4).clamp_(max=1)
    return patch.holding(patch.values.lerp(patch.values.clamp(min=uniform(-0.3, 0.1)), share * air))
