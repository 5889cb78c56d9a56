"""DRRs with their aligned 3D targets, made on the scans' own device. The film and the target follow the same rays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from monai_ebp.geometry.draws import chance, uniforms
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.exposures import JOINTS, Exposure, Variation
from monai_ebp.projection.render import AIR_HU
from monai_ebp.projection.shapes import Shape, ShapeAtlas
from monai_ebp.projection.siddon import mean_along_rays

__all__ = ["Variation", "prepare_case", "render_film", "render_pair", "structure_centre"]

_WORKING_VOXEL_MM = 2.5
_EXTENSION_MM = 100.0


def structure_centre(target: Tensor, voxel_to_world: Tensor) -> Tensor:
    """Where to aim at a target (X, Y, Z): the middle of its extent across the film, and its centroid in depth."""
    points_world = apply_affine(voxel_to_world, (target > 0.5).nonzero().to(voxel_to_world))
    centre = (points_world.amin(0) + points_world.amax(0)) / 2
    centre[1] = points_world[:, 1].mean()
    return centre


def _without_table(volume_hu: Tensor) -> Tensor:
    """Air in place of all that lies behind the body in a scan (X, Y, Z). A table is thin, or apart from the body."""
    thick = F.avg_pool3d((volume_hu > -400).float()[None], (3, 5, 1), 1, (1, 2, 0))[0] > 0.95
    pieces = torch.from_numpy(ndimage.label(thick.cpu().numpy())[0]).to(volume_hu.device)
    body = pieces == 1 + pieces.flatten().bincount(minlength=2)[1:].argmax()
    passed = F.max_pool3d(body.float()[None], (5, 7, 1), 1, (2, 3, 0))[0].cumsum(1) > 0
    return volume_hu.where(passed, AIR_HU)


def prepare_case(
    volume_hu: Tensor, target: Tensor, voxel_to_world: Tensor, atlas: ShapeAtlas | None = None
) -> dict[str, Any]:
    """Reduce a CT and its target, both (X, Y, Z) with axes nearest to RAS, to what :func:`render_pair` needs."""
    voxel_to_world = voxel_to_world.double().clone()
    factors = (_WORKING_VOXEL_MM / voxel_to_world[:3, :3].norm(dim=0)).round().clamp(min=1)
    volume_hu, target = (
        F.avg_pool3d(volume[None].float(), factors.int().tolist())[0]
        for volume in (volume_hu.clamp(min=int(AIR_HU)), target)
    )
    voxel_to_world[:3, 3] += voxel_to_world[:3, :3] @ (factors - 1) / 2
    voxel_to_world[:3, :3] *= factors
    voxel_to_world[:3, 3] -= structure_centre(target / target.max(), voxel_to_world).cpu()
    margin = int(_EXTENSION_MM / voxel_to_world[:3, 2].norm())
    slices = torch.arange(-margin, target.shape[2] + margin).clamp(0, target.shape[2] - 1)
    return {  # slices first, so that a run of them is one block of memory
        "hu": volume_hu.permute(2, 0, 1)[slices].contiguous(),
        "body_hu": _without_table(volume_hu).permute(2, 0, 1)[slices].contiguous(),
        "target": F.pad(target.permute(2, 0, 1), (1,) * 6).contiguous(),
        "world_to_voxel": torch.linalg.inv(voxel_to_world)[[2, 0, 1, 3]].float(),
        "margin": margin,
        "shapes": atlas and atlas.for_scan(Shape.of(target.cpu(), voxel_to_world)),
    }


def _look_up(padded: Tensor, joints_voxel: Tensor, depths: Tensor) -> Tensor:
    """The nearest voxels at (D,) ``depths`` along rays (columns, rows, joints, 3): (D, columns, rows)."""
    joints = JOINTS.to(depths)
    passed = ((depths[..., None] - joints[:-1]) / joints.diff()).clamp(0, 1)
    weights = -F.pad(F.pad(passed, (0, 1)), (1, 0), value=1.0).diff()
    offsets = []
    for axis, (count, stride) in enumerate(zip(padded.shape, padded.stride(), strict=True)):
        places = weights @ (joints_voxel[..., axis].flatten(0, 1).T + 1.5)  # one for the padding, a half to round
        offsets.append(places.clamp_(0, count - 1).int().mul_(stride))
    flat = offsets[0].add_(offsets[1]).add_(offsets[2])  # several times faster than `grid_sample`
    return padded.view(-1).index_select(0, flat.view(-1)).view(len(depths), *joints_voxel.shape[:2])


def _centred_target(padded: Tensor, joints_voxel: Tensor, size: int, exposure: Exposure) -> Tensor:
    """The target along the rays, with its centroid in the middle of the depth however the rays are bent."""
    depths = (torch.arange(size, device=padded.device) + 0.5) / size - 0.5
    profile = (_look_up(padded, joints_voxel[1::3, 1::3], depths) > 0.5).sum((1, 2))
    profile = profile * (1 - depths * exposure.field_mm / exposure.source_depth_mm).square()  # the rays diverge
    return _look_up(padded, joints_voxel, depths + (profile * depths).sum() / profile.sum().clamp(min=1))


def _joints_voxel(case: Mapping[str, Any], rays_mm: Tensor) -> Tensor:
    return apply_affine(case["world_to_voxel"], rays_mm.to(case["hu"].device, non_blocking=True))


def render_film(case: Mapping[str, Any], exposure: Exposure, extend: bool = False) -> Tensor:
    """Render a prepared case as a film (1, columns, rows), in millimetres of water in the deformed patient."""
    joints, margin = _joints_voxel(case, exposure.rays_mm), case["margin"]
    below, above = (uniforms(-0.5, 1.5, 2).clamp(0, 1) * margin * extend).int().tolist()
    joints[..., 0] += below
    volume_hu = case["body_hu" if extend and chance(0.5) else "hu"][margin - below : len(case["hu"]) - margin + above]
    means = mean_along_rays(volume_hu, joints.unfold(-2, 2, 1).mT, AIR_HU) @ (JOINTS.diff() / 2).to(joints)
    return (means * exposure.lengths_mm.to(means) / -AIR_HU)[None]


def render_pair(
    case: Mapping[str, Any], exposure: Exposure, size: int, extend: bool = False, added_hu: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Render a prepared case, with its structure denser by ``added_hu``.

    Returns:
        The film, and the target (1, depth, columns, rows) of side ``size``, which is as deep as the film is wide.
    """
    pooled = F.adaptive_avg_pool2d(exposure.rays_mm.flatten(-2)[None].movedim(-1, 1), size)[0].movedim(0, -1)
    target = _centred_target(case["target"], _joints_voxel(case, pooled.unflatten(-1, (-1, 3))), size, exposure)[None]
    film = render_film(case, exposure, extend)
    thickness_mm = F.interpolate(target.mean(1)[None], film.shape[1:], mode="bilinear")[0] * exposure.field_mm
    return film + thickness_mm * added_hu / -AIR_HU, target
