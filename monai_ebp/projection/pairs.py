"""Batches of DRRs with their aligned 3D targets, in random poses and anatomies, made on the scans' own device.

No volume is ever warped. Each ray's two ends are moved instead, and the film and the target follow the same rays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.render import AIR_HU
from monai_ebp.projection.siddon import mean_along_rays
from monai_ebp.shells.draws import smooth_noise, uniform, uniforms
from monai_ebp.shells.grid import apply_affine

__all__ = ["Variation", "draw_rays", "prepare_case", "render_pairs", "structure_centre"]

_WORKING_VOXEL_MM = 2.5
_EXTENSION_MM = 100.0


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
        warp_mm: The standard deviation of a smooth deformation, which differs from front to back.
        mirror_share: The share of patients with left and right exchanged.
        extend: Whether scans continue, by a random length, beyond their first and last slice. Without it a network
            finds the top of the lungs from the edge of the scan, which real films do not show.
    """

    field_mm: Sequence[float] = (270.0, 480.0)
    source_mm: Sequence[float] = (1200.0, 3000.0)
    front_share: float = 0.1
    shift: float = 0.08
    rotation_deg: float = 5.0
    stretch: float = 0.1
    warp_mm: float = 4.0
    mirror_share: float = 0.0
    extend: bool = True


def structure_centre(target: Tensor, voxel_to_world: Tensor) -> Tensor:
    """Where to aim at a target (X, Y, Z): the middle of its extent across the film, and its centroid in depth."""
    points_world = apply_affine(voxel_to_world, (target > 0.5).nonzero().double())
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


def _look_up(padded: Tensor, ends_voxel: Tensor, depths: Tensor) -> Tensor:
    """The nearest voxels at ``depths`` along rays (B, 2, columns, rows, 3); several times faster than `grid_sample`."""
    offsets = []
    for axis, (count, stride) in enumerate(zip(padded.shape, padded.stride(), strict=True)):
        near, far = (ends_voxel[..., axis] + 1.5).chunk(2, dim=1)  # one for the padding, and a half to round
        offsets.append(torch.addcmul(near, far - near, depths).clamp_(0, count - 1).int().mul_(stride))
    flat = offsets[0].add_(offsets[1]).add_(offsets[2])
    return padded.view(-1).index_select(0, flat.view(-1)).view_as(flat)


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
    """Random rays (count, size, size, 2, 3) in millimetres from the structure's centre, twice as long as the field."""
    lines = torch.stack([_draw_lines(variation, size, view) for _ in range(count)]).flatten(1, 2)
    pixels = Geometry(torch.eye(4), (size, size)).pixels(device).float()
    # The ends lie far outside the body, so the part that differs between them must be the larger.
    broad, fine = (smooth_noise(6 * count, (knots, knots), (size, size), device, cubic=True) for knots in (4, 9))
    shared, opposed = (broad + 0.35 * fine).view(count, 2, 3, size, size).unbind(1)
    warp = torch.cat([shared - 3 * opposed, shared + 3 * opposed], dim=1) * variation.warp_mm
    rays = (lines.to(device, non_blocking=True) @ pixels.flatten(0, 1).T).unflatten(2, (size, size)) + warp
    return rays.permute(0, 2, 3, 1).contiguous().unflatten(-1, (2, 3))


def render_pairs(cases: Sequence[Mapping[str, Any]], rays_mm: Tensor, size: int, extend: bool) -> tuple[Tensor, Tensor]:
    """Render prepared cases along ``rays_mm``, of which each case takes an equal share.

    Returns:
        The films (B, 1, columns, rows) in millimetres of water, and the targets (B, 1, depth, columns, rows) of side
        ``size``: the middle half of the same rays, so a target is as deep as its film is wide.
    """
    depths = (torch.arange(size, device=rays_mm.device)[:, None, None] + 0.5) / (2 * size) + 0.25
    pooled = F.adaptive_avg_pool2d(rays_mm.flatten(-2).permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)
    ends_mm = pooled.unflatten(-1, (2, 3)).movedim(-2, 1).contiguous()
    films, targets = [], []
    for case, rays, ends in zip(cases, rays_mm.chunk(len(cases)), ends_mm.chunk(len(cases)), strict=True):
        targets.append(_look_up(case["target"], apply_affine(case["world_to_voxel"], ends), depths)[:, None])
        rays, margin = apply_affine(case["world_to_voxel"], rays), case["margin"]
        below, above = (uniforms(-0.5, 1.5, 2).clamp(0, 1) * margin * extend).int().tolist()
        rays[..., 0] += below
        films.append(mean_along_rays(case["hu"][margin - below : len(case["hu"]) - margin + above], rays, AIR_HU))
    lengths_mm = (rays_mm[..., 1, :] - rays_mm[..., 0, :]).square().sum(-1).sqrt()
    return (torch.cat(films) * lengths_mm / -AIR_HU)[:, None], torch.cat(targets)
