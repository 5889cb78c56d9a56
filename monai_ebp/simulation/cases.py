"""Random changes to a whole cropped case, on which shells then take several steps.

Intensities are in window units, from -1 to 1; one unit is about 190 HU.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.geometry.pooling import pool
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.patients import draw_motion, grain, retone

__all__ = ["augment", "crop", "crop_to_organ"]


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
    motion = draw_motion((0.85, 1.17), 0.07)
    distances = {organ: field.moved(motion) for organ, field in case.distances.items()}
    pivots = {organ: apply_affine(motion, points) for organ, points in case.pivots_world.items()}
    return replace(
        case, image=case.image.moved(motion), labels=case.labels.moved(motion), distances=distances, pivots_world=pivots
    )


def _restain(image: Field, distance: Field) -> None:
    """Give one organ, in place, an enhancement of its own: even, mottled as an arterial spleen is, or with lesions."""
    part = image[image.grid.window(distance.grid.corners_world())]
    device = part.values.device
    grain_mm = uniform(6, 30)
    stain: Tensor | float = uniform(-0.22, 0.22)
    if chance(0.35):
        stain = stain + grain(part.grid, grain_mm, device)[0] * uniform(0.05, 0.3)
    elif chance(0.2):
        stain = stain - ((grain(part.grid, grain_mm, device)[0] - 1) * 6).clamp(0, 1) * uniform(0.1, 0.5)
    part.values.add_((distance.sample(part.grid.points_world(device)) / 3 + 0.5).clamp_(0, 1) * stain)


def augment(case: TrainingCase, keep: int | None = None) -> TrainingCase:
    """Return the case with another field of view, pose, contrast, voxel size and noise. Organ ``keep`` stays."""
    if case.pivots_world and chance(0.35):
        case = _cut_through(case, keep)
    elif case.pivots_world and keep is None and chance(0.3):
        case = _cut_clear(case)
    case = _move(case)
    image = case.image.holding(retone(case.image.values) if chance(0.75) else case.image.values.clone())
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
