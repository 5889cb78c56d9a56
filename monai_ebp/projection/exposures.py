"""Random patients and poses, as the rays of a frontal and a lateral X-ray.

No volume is ever warped. The rays are bent instead, both views' by the same deformation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform, uniforms
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.shapes import OtherShapes, displace

__all__ = ["JOINTS", "Exposure", "Misalignment", "Patient", "Variation", "draw_frontal", "draw_lateral", "draw_patient"]

JOINTS = torch.tensor([-12, -6, *range(-4, 5), 6, 12]) / 12
"""The depths at which a ray may bend, in widths of the film."""
_COARSE_RAYS = 33
_WARP_REACH_MM = 300.0
_APEX_MM, _DOME_MM = 140.0, -80.0  # above the middle of the lungs

Patient = Callable[[Tensor], Tensor]
"""Finds in a scan the (A, B, C, 3) points of a deformed patient. Both are in mm from the structure's centre."""


@dataclass(frozen=True)
class Variation:
    """How far the random views range. Each number is the largest change in either direction.

    Args:
        field_mm: The range of the film's width at the isocentre.
        source_mm: The range of the distance from source to isocentre.
        front_share: The share of AP views; the rest are PA.
        shift: The structure's distance from the film's centre, as a share of the film's width.
        rotation_deg: The patient's turn about each axis. One frontal film in six is also turned in its own plane, by
            up to five times as much.
        stretch: The relative change of the patient's width, height and depth.
        warp_mm: The standard deviation of a smooth 3D deformation. Tissue keeps its HU, so the film darkens where the
            lung is made thicker, and a network learns to read depth from the film, not to recall its few patients.
        mirror_share: The share of patients with left and right exchanged.
        extend: Whether scans continue, by a random length, beyond their first and last slice, and at times lose their
            table. Without it a network finds the lungs from these edges, which real films do not show.
        density_hu: The change of the structure's density.
        shape_share: The share of patients who take on another shape, if there are any. They get half the stretch and
            deformation.
    """

    field_mm: Sequence[float] = (285.0, 480.0)
    source_mm: Sequence[float] = (1200.0, 3000.0)
    front_share: float = 0.1
    shift: float = 0.07
    rotation_deg: float = 4.0
    stretch: float = 0.08
    warp_mm: float = 6.0
    mirror_share: float = 0.0
    extend: bool = True
    density_hu: float = 50.0
    shape_share: float = 0.65


@dataclass(frozen=True)
class Misalignment:
    """How far a lateral exposure differs from the frontal one. Each change is uniform, up to this in either direction.

    Args:
        height_mm: Of the film.
        magnification: The share by which the film's stated pixel size is wrong.
        lean_deg: Forwards or backwards. The patient also leans sideways and turns, by half as much.
        breath_mm: Of the diaphragm. The chest's depth changes with it, by 2% for 15 mm.
    """

    height_mm: float = 30.0
    magnification: float = 0.05
    lean_deg: float = 4.0
    breath_mm: float = 15.0


@dataclass(frozen=True)
class Exposure:
    """One view of a patient.

    Attributes:
        rays_mm: (columns, rows, joints, 3) in the scan, from the structure's centre.
        lengths_mm: (columns, rows) of the rays in the patient.
        field_mm: The width of the film at the isocentre.
        stated_field_mm: The width that its header would give.
        source_depth_mm: See :class:`~monai_ebp.projection.geometry.Geometry`.
    """

    rays_mm: Tensor
    lengths_mm: Tensor
    field_mm: float
    stated_field_mm: float
    source_depth_mm: float


def _turn(angles_deg: Tensor) -> Tensor:
    return torch.from_numpy(Rotation.from_euler("xyz", angles_deg.numpy(), degrees=True).as_matrix()).float()


def draw_patient(variation: Variation, shapes: OtherShapes | None = None) -> Patient:
    """A random anatomy in a random pose."""
    other = None
    if shapes is not None and chance(variation.shape_share):
        other = shapes.choices[int(torch.randint(len(shapes.choices), ()))]
    amount = 1.0 if other is None else 0.5
    stretch = (uniforms(-1, 1, 3) * variation.stretch * amount).exp()
    stretch[0] *= -1 if chance(variation.mirror_share) else 1
    linear = stretch[:, None] * _turn(uniforms(-1, 1, 3) * variation.rotation_deg)
    coarse, fine = (smooth_noise(3, [knots] * 3, [24] * 3, torch.device("cpu"), cubic=True) for knots in (6, 12))
    bends_mm = (coarse + 0.55 * fine) * variation.warp_mm * amount

    def to_scan(points_mm: Tensor) -> Tensor:
        points_mm = displace(points_mm @ linear.T, bends_mm, _WARP_REACH_MM)
        return points_mm if shapes is None or other is None else shapes.to_scan(other, points_mm)

    return to_scan


def _expose(
    patient: Patient, variation: Variation, size: int, view: str, roll_deg: float = 0.0, error: float = 0.0
) -> Exposure:
    field_mm, source_mm = (uniform(low, high) for low, high in (variation.field_mm, variation.source_mm))
    pixel_mm = field_mm * (size - 1) / size / (_COARSE_RAYS - 1)  # the outer coarse rays are the outer pixels'
    geometry = Geometry.from_view((0, 0, 0), _COARSE_RAYS, pixel_mm, source_mm, view, (0, 0, roll_deg))
    pose = geometry.camera_to_world
    pose[:3, 3] = pose[:3, :2] @ (uniforms(-1, 1, 2) * variation.shift * field_mm).double()
    near, far = (geometry.pixels() @ line[:3].T for line in geometry.ray_matrices(-field_mm, field_mm))
    rays = patient(torch.lerp(near[:, :, None].float(), far[:, :, None].float(), (JOINTS[:, None] + 1) / 2))
    coarse = torch.cat([rays.flatten(2), (far - near).norm(dim=-1, keepdim=True).float()], dim=-1)
    fine = F.interpolate(coarse[None].movedim(-1, 1), size, mode="bilinear", align_corners=True)[0].movedim(0, -1)
    rays_mm = fine[..., :-1].unflatten(-1, (-1, 3))
    return Exposure(rays_mm, fine[..., -1], field_mm, field_mm * (1 + error), geometry.source_depth_mm)


def draw_frontal(patient: Patient, variation: Variation, size: int) -> Exposure:
    """A PA or AP view of ``size`` pixels a side."""
    roll_deg = 5 * uniform(-1, 1) * variation.rotation_deg * chance(1 / 6)
    return _expose(patient, variation, size, "AP" if chance(variation.front_share) else "PA", roll_deg)


def draw_lateral(patient: Patient, variation: Variation, misalignment: Misalignment, size: int) -> Exposure:
    """A second exposure from the side, for which the patient has moved and breathed. The patient faces left."""
    height, error, breath = uniforms(-1, 1, 3).tolist()
    lean = _turn(uniforms(-1, 1, 3) * torch.tensor([1, 0.5, 0.5]) * misalignment.lean_deg)
    breath_mm = breath * misalignment.breath_mm

    def moved(points_mm: Tensor) -> Tensor:
        x, y, z = (points_mm @ lean.T).unbind(-1)
        z = z + height * misalignment.height_mm
        descent = ((_APEX_MM - z) / (_APEX_MM - _DOME_MM)).clamp(0, 1)
        return patient(torch.stack([x, y / (1 + 0.02 * breath_mm / 15), z + breath_mm * descent], dim=-1))

    return _expose(moved, variation, size, "lateral", error=error * misalignment.magnification)
