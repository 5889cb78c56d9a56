"""Whole synthetic CT scans with their labels. They add variety to training and are no measure of accuracy on CT."""

from __future__ import annotations

import nibabel as nib
import numpy as np
import torch
from nibabel.orientations import io_orientation, ornt_transform

from monai_ebp.data.painting.anatomy import Anatomy
from monai_ebp.data.painting.canvas import AIR_HU, Canvas, Point, gaussian_resample
from monai_ebp.data.painting.contrast import draw_tissues
from monai_ebp.data.painting.extremities import paint_head, paint_legs
from monai_ebp.data.painting.trunk import Trunk
from monai_ebp.data.painting.viscera import organ_clearance, paint_bowel, paint_organs

__all__ = ["EXTREMITIES", "Scan", "paint_extremity", "paint_on_own_grid", "paint_torso"]

EXTREMITIES = {"head": paint_head, "legs": paint_legs}
Scan = tuple[nib.Nifti1Image, nib.Nifti1Image]
"""An int16 image in HU and its uint8 label map."""


def paint_torso(shapes: nib.Nifti1Image, phase: str, spacing_mm: Point, rng: np.random.Generator) -> Scan:
    """A torso of random build and length round the organs of a BTCV label map, on a new RAS grid."""
    shapes = nib.as_closest_canonical(shapes)
    stretch = rng.uniform(0.92, 1.06) * rng.uniform(0.94, 1.06, 3)
    anatomy = Anatomy(np.asarray(shapes.dataobj, np.uint8), nib.affines.voxel_sizes(shapes.affine) * stretch)
    fat_mm = 3 + 32 * rng.uniform() ** 1.5
    half_width = max(anatomy.high_mm[0] - anatomy.midline_mm, anatomy.midline_mm - anatomy.low_mm[0]) + fat_mm + 38
    bottom, top = anatomy.crest_mm - rng.choice([30, 130, 250, 250]), anatomy.high_mm[2] + rng.choice([35, 90, 200])
    low = (anatomy.midline_mm - half_width, anatomy.low_mm[1] - fat_mm - 55, bottom)
    high = (anatomy.midline_mm + half_width, anatomy.high_mm[1] + fat_mm + 32, top)
    canvas = Canvas.of_air(low, high, spacing_mm, rng)
    labels = _paint_body(canvas, anatomy, phase, fat_mm)
    return _as_scan(canvas, labels.numpy())


def paint_on_own_grid(shapes: nib.Nifti1Image, phase: str, spacing_mm: Point, rng: np.random.Generator) -> Scan:
    """A scan for a label map as it stands: painted at `spacing_mm`, then imaged on the map's grid, labels unchanged."""
    upright = nib.as_closest_canonical(shapes)
    voxel_mm = nib.affines.voxel_sizes(upright.affine)
    labels = np.asarray(upright.dataobj, np.uint8)
    canvas = Canvas.of_air((0, 0, 0), voxel_mm * labels.shape, spacing_mm, rng)
    _paint_body(canvas, Anatomy(labels, voxel_mm), phase, rng.uniform(5, 30))
    axes = [torch.arange(count) * float(step) for count, step in zip(labels.shape, voxel_mm, strict=True)]
    hu = gaussian_resample(canvas.hu, canvas.axes, axes, 0.5 * canvas.spacing_mm)
    image = _with_noise(hu, rng)
    back = ornt_transform(io_orientation(upright.affine), io_orientation(shapes.affine))
    image, labels = nib.apply_orientation(image, back), nib.apply_orientation(labels, back)
    return nib.Nifti1Image(image, shapes.affine), nib.Nifti1Image(labels, shapes.affine)


def paint_extremity(part: str, phase: str, spacing_mm: Point, rng: np.random.Generator) -> Scan:
    """One of `EXTREMITIES`, with an empty label map."""
    canvas = EXTREMITIES[part](draw_tissues(phase, rng), spacing_mm, rng)
    return _as_scan(canvas, np.zeros(canvas.hu.shape, np.uint8))


def _paint_body(canvas: Canvas, anatomy: Anatomy, phase: str, fat_mm: float) -> torch.Tensor:
    tissues = draw_tissues(phase, canvas.rng)
    trunk, clearance = Trunk(canvas, anatomy, tissues, fat_mm), organ_clearance(canvas, anatomy)
    trunk.paint_wall()
    trunk.paint_chest()
    paint_bowel(trunk, clearance)
    trunk.paint_pelvis()
    trunk.paint_spine(clearance)
    trunk.paint_ribs()
    return paint_organs(canvas, anatomy, tissues, phase)


def _with_noise(hu: torch.Tensor, rng: np.random.Generator) -> np.ndarray:
    """Add quantum noise. Air is left clean, which halves the size of the file."""
    noise = torch.from_numpy(rng.standard_normal(hu.shape, dtype=np.float32)).mul_(3 + 17 * rng.uniform() ** 2)
    return noise.mul_(hu > AIR_HU + 20).add_(hu).round_().clamp_(min=-1024).short().numpy()


def _as_scan(canvas: Canvas, labels: np.ndarray) -> Scan:
    rng = canvas.rng
    in_plane, through = rng.uniform(0.3, 0.55), rng.uniform(0.3, 0.8)
    hu = canvas.blur(canvas.hu, canvas.spacing_mm * (in_plane, in_plane, through))
    affine = nib.affines.from_matvec(np.diag(canvas.spacing_mm), [float(axis[0]) for axis in canvas.axes])
    return nib.Nifti1Image(_with_noise(hu, rng), affine), nib.Nifti1Image(labels, affine)
