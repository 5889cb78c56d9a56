"""Structures that nobody labelled, which teach the zoom network to outline whatever it is pointed at."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.geometry.pooling import sample_pooled
from monai_ebp.simulation.patients import grain
from monai_ebp.simulation.prompts import blur

__all__ = ["draw_lump", "draw_region", "paste"]

_SIDE = 44
_HU_PER_UNIT = 187.5
# For each tissue: how often it is drawn, its HU, and the range of its structures' radii in millimetres.
_TISSUES = {
    "bone": (0.33, (220, 2000), (14, 70)),
    "lung": (0.22, (-930, -550), (35, 130)),
    "soft": (0.45, (-5, 220), (14, 80)),
}


def _hounsfield(wide_values: Tensor) -> Tensor:
    return 1250 * wide_values + 250


def _draw_place(wide: Field, range_hu: Sequence[float]) -> Tensor | None:
    """Return a world point with such HU, away from the sides of the scan, where the table and the air are."""
    units = (2 * torch.rand(400, 3) - 1) * torch.tensor([0.75, 0.6, 0.95])
    points = apply_affine(torch.linalg.inv(wide.grid.world_to_unit), units)
    hu = _hounsfield(wide.sample(points)).cpu()
    fitting = points[(hu > range_hu[0]) & (hu < range_hu[1])]
    return fitting[0] if len(fitting) else None


def _lump(centre_world: Tensor, radius_mm: float, device: torch.device) -> Field:
    """Return a field that is about 1 in the middle of a round, long or lobed shape, and 0 on its surface."""
    radii_mm = radius_mm * (0.28 * torch.randn(3).double()).exp()
    turn = torch.linalg.qr(torch.randn(3, 3).double()).Q if chance(0.5) else torch.eye(3).double()
    extent_mm = 1.45 * (turn * radii_mm).norm(dim=1)
    grid = VoxelGrid.covering(centre_world + torch.stack([-extent_mm, extent_mm]), (2 * extent_mm / _SIDE).tolist())
    offsets = (grid.points_world(device) - centre_world.to(device)) @ (turn / radii_mm).to(device, torch.float32)
    power = uniform(1.7, 3.2)
    depth = 1 - offsets.abs().pow(power).sum(-1).pow(1 / power)
    for knots, size in ((5, uniform(0.03, 0.25)), (11, uniform(0, 0.1))):
        depth.add_(smooth_noise(1, [knots] * 3, grid.shape, device)[0], alpha=size)
    return Field(depth, grid.voxel_to_world)


def _middle_piece(mask: Field) -> Field | None:
    """Return the soft mask of the piece that fills most of the middle of the grid."""
    pieces = torch.from_numpy(ndimage.label(mask.values.cpu().numpy())[0])
    middle = pieces[(slice(_SIDE // 2 - 3, _SIDE // 2 + 3),) * 3]
    if not middle.any():
        return None
    piece = pieces == middle[middle > 0].mode().values
    return mask.holding(blur(piece.to(mask.values.device), 0.6)) if piece.sum() > 250 else None


def draw_lump(wide: Field) -> Field | None:
    """Return the soft mask of a shape to ``paste`` into soft tissue or lung, as a tumour or a cyst would lie."""
    centre = _draw_place(wide, (-930, -550)) if chance(0.25) else None
    centre = _draw_place(wide, (30, 220)) if centre is None else centre
    if centre is None:
        return None
    lump = _lump(centre, math.exp(uniform(math.log(5), math.log(55))), wide.values.device)
    return _middle_piece(lump.holding(lump.values > 0))


def draw_region(wide: Field) -> Field | None:
    """Return the soft mask of a connected stretch of bone, lung or like soft tissue, cut off where a shape ends."""
    name = list(_TISSUES)[int(torch.tensor([share for share, *_ in _TISSUES.values()]).multinomial(1))]
    _, range_hu, radii_mm = _TISSUES[name]
    centre = _draw_place(wide, range_hu)
    if centre is None:
        return None
    lump = _lump(centre, math.exp(uniform(*map(math.log, radii_mm))), wide.values.device)
    points, voxel_mm = lump.grid.points_world(lump.values.device), 10 * lump.grid.voxel_ml ** (1 / 3)
    hu = _hounsfield(sample_pooled(wide, points, lump.grid.spacing_mm))
    if name == "bone":  # with its marrow
        tissue = hu > uniform(140, 230)
        tissue |= (blur(tissue, 3.5 / voxel_mm) > 0.4) & (hu > 20)
    elif name == "lung":  # with its vessels
        tissue = blur(hu < -400, max(2.5 / voxel_mm, 0.7)) > 0.45
    else:
        hu = blur(hu.clamp(-200, 400), max(1.5 / voxel_mm, 0.6))
        middle_hu = float(hu[(_SIDE // 2,) * 3])
        tissue = (hu > max(middle_hu - uniform(25, 130), -30)) & (hu < middle_hu + uniform(30, 160))
        tissue = blur(tissue, uniform(0.8, 1.8)) > 0.58
    return _middle_piece(lump.holding(tissue & (lump.values > 0) & wide.grid.contains(points)))


def paste(seen: Tensor, share: Tensor, grid: VoxelGrid) -> Tensor:
    """Paint tissue of another density, even, mottled or with a rim, into a zoom network's view by ``share``."""
    device, around = seen.device, float((seen[0] * share).sum() / share.sum().clamp(min=1)) - 1
    contrast = uniform(0.08, 0.6) * (1 if chance(0.35) else -1)
    level = uniform(-0.35, 0.15) if around < -0.6 else max(around + contrast, -0.45)
    tissue = level + grain(grid, uniform(4, 20), device)[0] * uniform(0, 0.35) ** 2 * 1.5
    tissue += grain(grid, uniform(1.5, 3), device)[0] * uniform(0.02, 0.14)
    if chance(0.3):
        tissue += (1 - blur(share, uniform(1.5, 4))) * uniform(-0.2, 0.8)
    share = blur(share, uniform(0.3, 1.2)) * seen[1]
    hu = _HU_PER_UNIT * tissue + 62.5
    return torch.stack([seen[0].lerp(tissue.clamp(-1, 1) + 1, share), seen[1], seen[2].lerp(hu / 500, share)])
