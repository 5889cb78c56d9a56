"""Random changes that make a few training scans stand in for other patients, scanners and contrast phases.

Intensities are in window units, from -1 to 1; one unit is about 190 HU.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.geometry.pooling import pool
from monai_ebp.shells.case import TrainingCase

__all__ = ["augment", "crop", "crop_to_organ"]

_SOFT_TISSUE = -0.12
_TONE_KNOTS = torch.tensor([-1.0, -0.75, -0.35, _SOFT_TISSUE, 0.3, 0.8, 1.0])


def crop(case: TrainingCase, window: Sequence[slice]) -> TrainingCase:
    """Return a view of part of a case, with the organs that have pivots there."""
    image = case.image[window]
    pivots = {organ: points[image.grid.contains(points)] for organ, points in case.pivots_world.items()}
    pivots = {organ: points for organ, points in pivots.items() if len(points)}
    corners = image.grid.corners_world()
    distances = {organ: case.distances[organ][case.distances[organ].grid.window(corners, -1)] for organ in pivots}
    return replace(case, image=image, labels=case.labels[window], distances=distances, pivots_world=pivots)


def crop_to_organ(case: TrainingCase, organ: int, margin_mm: float) -> TrainingCase:
    """Return a view of the part of a case round one organ, which is far quicker to augment than the whole."""
    return crop(case, case.image.grid.window(case.pivots_world[organ], margin_mm))


def _organ_levels(case: TrainingCase, organ: int | None = None) -> Tensor:
    """Return the slice of each pivot, of one organ or of all."""
    pivots = torch.cat(list(case.pivots_world.values())) if organ is None else case.pivots_world[organ]
    voxels = apply_affine(torch.linalg.inv(case.image.voxel_to_world), pivots)
    return voxels[:, 2].clamp(0, case.image.grid.shape[2] - 1).int()


def _cut_through(case: TrainingCase, organ: int | None) -> TrainingCase:
    """End the scan above or below a random point inside an organ, and at times narrow its field of view."""
    levels, size = _organ_levels(case, organ), case.image.grid.shape
    level = int(levels[torch.randint(len(levels), ())])
    sides = [slice(int(uniform(0, 0.2) * n), n - int(uniform(0, 0.2) * n)) if chance(0.3) else slice(n) for n in size]
    cut = crop(case, (*sides[:2], slice(max(level - 2, 0), None) if chance(0.6) else slice(level + 3)))
    return cut if organ is None or organ in cut.pivots_world else case


def _cut_clear(case: TrainingCase) -> TrainingCase:
    """Keep only a part below or above all organs, if there is one, so that the scan's end alone is no sign of them."""
    levels, slice_mm = _organ_levels(case), case.image.grid.spacing_mm[2]
    gap = int(uniform(8, 70) / slice_mm)
    part = slice(max(int(levels.min()) - gap, 0)) if chance(0.7) else slice(int(levels.max()) + gap + 1, None)
    if case.image.values[:, :, part].shape[2] * slice_mm < 30:
        return case
    return crop(case, (slice(None), slice(None), part))


def _move(case: TrainingCase) -> TrainingCase:
    """Turn and stretch the patient. Only the affines change."""
    turn = torch.randn(3, dtype=torch.float64) * torch.tensor([0.08, 0.08, 0.14])
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3, dtype=torch.float64), turn.expand(3, 3)))
    size = uniform(0.85, 1.17)
    motion = torch.block_diag(rotation * size * (0.07 * torch.randn(3)).exp(), torch.ones(1, 1))

    def moved(field: Field) -> Field:
        return Field(field.values, motion @ field.voxel_to_world)

    distances = {organ: moved(field) for organ, field in case.distances.items()}
    pivots = {organ: apply_affine(motion, points) for organ, points in case.pivots_world.items()}
    return replace(case, image=moved(case.image), labels=moved(case.labels), distances=distances, pivots_world=pivots)


def _retone(values: Tensor) -> Tensor:
    """Weaken or strengthen contrast enhancement, which lifts tissue above plain soft tissue, and bend the rest."""
    enhancement = uniform(0.1, 0.7) if chance(0.35) else uniform(0.7, 1.5)
    tones = torch.where(
        _TONE_KNOTS > _SOFT_TISSUE, torch.lerp(torch.tensor(_SOFT_TISSUE), _TONE_KNOTS, enhancement), _TONE_KNOTS
    )
    tones[1:] += 0.04 * torch.randn(len(tones) - 1) + 0.07 * torch.randn(())
    tones[-1] = uniform(float(tones[-2]), 1.0) if chance(0.25) else 1.0
    slopes = tones.cummax(0).values.diff() / _TONE_KNOTS.diff()
    darkening = uniform(0, 0.25) if chance(0.3) else 0.0  # sinks fat to the window's floor, where air lies
    toned = (values + 1).mul_(float(slopes[0])).sub_(1 + darkening)
    for knot, bend in zip(_TONE_KNOTS[1:-1].tolist(), slopes.diff().tolist(), strict=True):
        toned.add_((values - knot).relu_(), alpha=bend)
    return toned


def _restain(image: Field, distance: Field) -> None:
    """Give one organ, in place, an enhancement of its own: even, mottled as an arterial spleen is, or with lesions."""
    part = image[image.grid.window(distance.grid.corners_world())]
    size, device = part.grid.shape, part.values.device
    grain_mm = uniform(6, 30)
    knots = [int(n * mm / grain_mm) + 2 for n, mm in zip(size, part.grid.spacing_mm, strict=True)]
    stain: Tensor | float = uniform(-0.22, 0.22)
    if chance(0.35):
        stain = stain + smooth_noise(1, knots, size, device)[0] * uniform(0.05, 0.3)
    elif chance(0.2):
        stain = stain - ((smooth_noise(1, knots, size, device)[0] - 1) * 6).clamp(0, 1) * uniform(0.1, 0.5)
    part.values.add_((distance.sample(part.grid.points_world(device)) / 3 + 0.5).clamp_(0, 1) * stain)


def augment(case: TrainingCase, keep: int | None = None) -> TrainingCase:
    """Return the case with another field of view, pose, contrast, voxel size and noise. Organ ``keep`` stays."""
    if case.pivots_world and chance(0.35):
        case = _cut_through(case, keep)
    elif case.pivots_world and keep is None and chance(0.3):
        case = _cut_clear(case)
    case = _move(case)
    image = case.image.holding(_retone(case.image.values) if chance(0.75) else case.image.values.clone())
    for distance in case.distances.values():
        if chance(0.3):
            _restain(image, distance)
    if chance(0.3):
        pixel_mm = 3.2 if chance(0.35) else 1.0
        image = pool(image, (pixel_mm, pixel_mm, uniform(3, 8)))
    if chance(0.6):
        image.values.add_(torch.rand_like(image.values).sub_(0.5), alpha=uniform(0, 0.65) ** 2)
    image.values.clamp_(-1, 1)
    return replace(case, image=image)
