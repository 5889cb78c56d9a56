"""Batches of DRRs with their aligned 3D targets, in random poses and anatomies, made on the scans' own device.

No volume is ever warped. The rays are bent instead, and the film and the target follow the same rays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.draws import smooth_noise, uniform, uniforms
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.render import AIR_HU
from monai_ebp.projection.siddon import mean_along_rays

__all__ = ["Variation", "draw_rays", "prepare_case", "render_films", "render_pairs", "structure_centre"]

_WORKING_VOXEL_MM = 2.5
_EXTENSION_MM = 100.0
_JOINTS = torch.tensor([-1, -1 / 2, -1 / 3, -1 / 6, 0, 1 / 6, 1 / 3, 1 / 2, 1])
"""The depths at which a ray may bend, in widths of the film."""


@dataclass(frozen=True)
class Variation:
    """How far the random views range. Each number is the largest change in either direction.

    Args:
        field_mm: The range of the film's width at the isocentre.
        source_mm: The range of the distance from source to isocentre.
        front_share: The share of AP views; the rest are PA.
        shift: The structure's distance from the film's centre, as a share of the film's width.
        rotation_deg: The turn about each axis.
        stretch: The relative change of the patient's width, height and depth.
        warp_mm: The standard deviation of a smooth 3D deformation. Tissue keeps its HU, so the film darkens where the
            lung is made thicker, and a network learns to read depth from the film, not to recall its few patients.
        mirror_share: The share of patients with left and right exchanged.
        extend: Whether scans continue, by a random length, beyond their first and last slice. Without it a network
            finds the top of the lungs from the edge of the scan, which real films do not show.
    """

    field_mm: Sequence[float] = (270.0, 480.0)
    source_mm: Sequence[float] = (1200.0, 3000.0)
    front_share: float = 0.1
    shift: float = 0.08
    rotation_deg: float = 5.0
    stretch: float = 0.06
    warp_mm: float = 6.5
    mirror_share: float = 0.0
    extend: bool = True


def structure_centre(target: Tensor, voxel_to_world: Tensor) -> Tensor:
    """Where to aim at a target (X, Y, Z): the middle of its extent across the film, and its centroid in depth."""
    points_world = apply_affine(voxel_to_world, (target > 0.5).nonzero().to(voxel_to_world))
    centre = (points_world.amin(0) + points_world.amax(0)) / 2
    centre[1] = points_world[:, 1].mean()
    return centre


def prepare_case(volume_hu: Tensor, target: Tensor, voxel_to_world: Tensor) -> dict[str, Any]:
    """Reduce a CT and its target, both (X, Y, Z) with axes nearest to RAS, to what :func:`render_pairs` needs."""
    voxel_to_world = voxel_to_world.double().clone()
    factors = (_WORKING_VOXEL_MM / voxel_to_world[:3, :3].norm(dim=0)).round().clamp(min=1)
    volume_hu, target = (
        F.avg_pool3d(volume[None].float(), factors.int().tolist())[0]
        for volume in (volume_hu.clamp(min=int(AIR_HU)), target)
    )
    voxel_to_world[:3, 3] += voxel_to_world[:3, :3] @ (factors - 1) / 2
    voxel_to_world[:3, :3] *= factors
    voxel_to_world[:3, 3] -= structure_centre(target / target.max(), voxel_to_world)
    margin = int(_EXTENSION_MM / voxel_to_world[:3, 2].norm())
    slices = torch.arange(-margin, target.shape[2] + margin).clamp(0, target.shape[2] - 1)
    return {  # slices first, so that a run of them is one block of memory
        "hu": volume_hu.permute(2, 0, 1)[slices].contiguous(),
        "target": F.pad(target.permute(2, 0, 1), (1,) * 6).contiguous(),
        "world_to_voxel": torch.linalg.inv(voxel_to_world)[[2, 0, 1, 3]].float(),
        "margin": margin,
    }


def _look_up(padded: Tensor, joints_voxel: Tensor, depths: Tensor) -> Tensor:
    """The nearest voxels at (B, D) ``depths`` along rays (B, columns, rows, joints, 3): (B, D, columns, rows)."""
    joints = _JOINTS.to(depths)
    passed = ((depths[..., None] - joints[:-1]) / joints.diff()).clamp(0, 1)
    weights = -F.pad(F.pad(passed, (0, 1)), (1, 0), value=1.0).diff()
    offsets = []
    for axis, (count, stride) in enumerate(zip(padded.shape, padded.stride(), strict=True)):
        places = weights @ (joints_voxel[..., axis].flatten(1, 2).mT + 1.5)  # one for the padding, a half to round
        offsets.append(places.clamp_(0, count - 1).int().mul_(stride))
    flat = offsets[0].add_(offsets[1]).add_(offsets[2])  # several times faster than `grid_sample`
    return padded.view(-1).index_select(0, flat.view(-1)).view(*depths.shape, *joints_voxel.shape[1:3])


def _centred_target(padded: Tensor, joints_voxel: Tensor, size: int) -> Tensor:
    """The target along the rays, with its centroid in the middle of the depth however the rays are bent."""
    depths = ((torch.arange(size, device=padded.device) + 0.5) / size - 0.5).expand(len(joints_voxel), -1)
    profile = (_look_up(padded, joints_voxel[:, 1::3, 1::3], depths) > 0.5).sum((2, 3))
    centre = (profile * depths).sum(1, keepdim=True) / profile.sum(1, keepdim=True).clamp(min=1)
    return _look_up(padded, joints_voxel, depths + centre)


def _draw_lines(variation: Variation, size: int, view: str) -> Tensor:
    field_mm, source_mm = (uniform(low, high) for low, high in (variation.field_mm, variation.source_mm))
    in_front, mirrored = (torch.rand(2) < torch.tensor([variation.front_share, variation.mirror_share])).tolist()
    geometry = Geometry.from_view(
        size=size,
        pixel_mm=field_mm / size,
        source_mm=source_mm,
        view="AP" if in_front and view == "PA" else view,
        rotation_deg=(uniforms(-1, 1, 3) * variation.rotation_deg).tolist(),
    )
    pose = geometry.camera_to_world
    pose[:3, 3] = pose[:3, :2] @ (uniforms(-1, 1, 2) * variation.shift * field_mm).double()
    stretch = (uniforms(-1, 1, 3) * variation.stretch).exp() * torch.tensor([-1.0 if mirrored else 1.0, 1.0, 1.0])
    return (stretch[:, None] * geometry.ray_matrices(-field_mm, field_mm)[:, :3]).float()


def draw_rays(count: int, size: int, variation: Variation, device: torch.device, view: str = "PA") -> Tensor:
    """Random bent rays (count, size, size, joints, 3), in millimetres from the structure's centre."""
    near, far = torch.stack([_draw_lines(variation, size, view) for _ in range(count)], dim=1)[:, :, None]
    lines = torch.lerp(near, far, (_JOINTS[:, None, None] + 1) / 2).to(device, non_blocking=True)
    pixels = Geometry(torch.eye(4), (size, size)).pixels(device).float()
    rays = (lines @ pixels.flatten(0, 1).T).unflatten(-1, (size, size))
    for knots, share in ((4, 1.0), (8, 0.55)):
        bends = smooth_noise(3 * count, [knots] * 3, (len(_JOINTS) - 2, size, size), device, cubic=True)
        rays[:, 1:-1].add_(bends.unflatten(0, (count, 3)).transpose(1, 2), alpha=share * variation.warp_mm)
    return rays.permute(0, 3, 4, 1, 2)


def render_films(case: Mapping[str, Any], rays_mm: Tensor, extend: bool) -> Tensor:
    """Render a prepared case as films (B, 1, columns, rows), in millimetres of water in the deformed patient."""
    joints, margin = apply_affine(case["world_to_voxel"], rays_mm), case["margin"]
    below, above = (uniforms(-0.5, 1.5, 2).clamp(0, 1) * margin * extend).int().tolist()
    joints[..., 0] += below
    volume_hu = case["hu"][margin - below : len(case["hu"]) - margin + above]
    means = mean_along_rays(volume_hu, joints.unfold(-2, 2, 1).mT, AIR_HU) @ (_JOINTS.diff() / 2).to(joints)
    lengths_mm = (rays_mm[..., -1, :] - rays_mm[..., 0, :]).square().sum(-1).sqrt()
    return (means * lengths_mm / -AIR_HU)[:, None]


def render_pairs(case: Mapping[str, Any], rays_mm: Tensor, size: int, extend: bool) -> tuple[Tensor, Tensor]:
    """Render a prepared case along ``rays_mm``.

    Returns:
        The films, and the targets (B, 1, depth, columns, rows) of side ``size``, each as deep as its film is wide.
    """
    pooled = F.adaptive_avg_pool2d(rays_mm.flatten(-2).permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)
    joints_voxel = apply_affine(case["world_to_voxel"], pooled.unflatten(-1, (-1, 3)))
    return render_films(case, rays_mm, extend), _centred_target(case["target"], joints_voxel, size)[:, None]
