"""Structures that nobody labelled, which teach the zoom network to outline whatever it is pointed at."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from scipy import ndimage
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn import functional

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
    "bone": (0.36, (170, 2000), (20, 70)),
    "lung": (0.22, (-930, -550), (35, 130)),
    "soft": (0.42, (-5, 220), (14, 80)),
}


def _hounsfield(wide_values: Tensor) -> Tensor:
    return 1250 * wide_values + 250


def _draw_place(wide: Field, range_hu: Sequence[float], least_share: float = 0.0) -> Tensor | None:
    """Return a world point with such HU, more often in thick tissue. At least this share of its surroundings fits."""
    units = (2 * torch.rand(600, 3) - 1) * torch.tensor([0.75, 0.6, 0.95])
    points = apply_affine(torch.linalg.inv(wide.grid.world_to_unit), units)
    hu = _hounsfield(wide.sample(points[:, None] + functional.pad(6 * torch.randn(12, 3), (0, 0, 1, 0)))).cpu()
    fits = (hu > range_hu[0]) & (hu < range_hu[1])
    shares = fits.float().mean(1) * fits[:, 0]
    return points[shares.mul(shares > least_share).multinomial(1)[0]] if shares.max() > least_share else None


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


def draw_lump(wide: Field, organs_world: Sequence[Tensor] = ()) -> Field | None:
    """Return the soft mask of a shape to ``paste`` as a tumour or cyst: in lung, in soft tissue, or in an organ.

    Each organ is given as (M, 3) points inside it.
    """
    centre = _draw_place(wide, _TISSUES["lung"][1], 0.45) if chance(0.4) else None
    if centre is None and organs_world and chance(0.7):
        sizes = torch.stack([points.std(0).prod() for points in organs_world])
        points = organs_world[int(sizes.nan_to_num(1).sqrt().add(1).multinomial(1))]
        centre = points[int(uniform(0, len(points)))]
    centre = _draw_place(wide, (30, 220)) if centre is None else centre
    if centre is None:
        return None
    lump = _lump(centre, math.exp(uniform(math.log(5), math.log(55))), wide.values.device)
    return _middle_piece(lump.holding(lump.values > 0))


def _tissue(name: str, hu: Tensor, voxel_mm: float) -> Tensor:
    """Return the voxels of bone, of lung, or of soft tissue like that in the middle."""
    if name == "bone":  # with its marrow
        dense = hu > uniform(130, 210)
        return dense | ((blur(dense, 3.5 / voxel_mm) > 0.35) & (hu > 20))
    if name == "lung":  # with its vessels
        return blur(hu < -400, max(2.5 / voxel_mm, 0.7)) > 0.45
    hu = blur(hu.clamp(-200, 400), max(1.2 / voxel_mm, 0.5))
    middle_hu = float(hu[(_SIDE // 2,) * 3])
    alike = (hu > max(middle_hu - uniform(25, 130), -30)) & (hu < middle_hu + uniform(30, 160))
    return blur(alike, uniform(0.7, 1.5)) > 0.58


def _cut_at_necks(tissue: Tensor) -> Tensor:
    """Return the thick part of a mask that lies nearest to the middle, with the thin parts that hang on it."""
    thickness = blur(tissue, uniform(1.0, 2.2)).cpu().numpy()
    middle = (slice(_SIDE // 3, -_SIDE // 3),) * 3
    cores, count = ndimage.label(thickness > uniform(0.7, 0.95) * thickness[middle].max())
    if count < 2:
        return tissue
    parts = watershed(-thickness, cores, mask=tissue.cpu().numpy())
    return torch.from_numpy(parts == cores[middle].flat[thickness[middle].argmax()]).to(tissue.device)


def draw_region(wide: Field) -> Field | None:
    """Return the soft mask of a connected stretch of bone, lung or like soft tissue.

    It ends where the tissue does, at its narrow necks, and at times at a surface that nothing in the image marks.
    """
    name = list(_TISSUES)[int(torch.tensor([share for share, *_ in _TISSUES.values()]).multinomial(1))]
    _, range_hu, radii_mm = _TISSUES[name]
    centre = _draw_place(wide, range_hu, 0.6 if name == "lung" else 0.0)
    if centre is None:
        return None
    natural = chance(0.6)
    lump = _lump(centre, (1.5 if natural else 1) * math.exp(uniform(*map(math.log, radii_mm))), wide.values.device)
    points, voxel_mm = lump.grid.points_world(lump.values.device), 10 * lump.grid.voxel_ml ** (1 / 3)
    tissue = _tissue(name, _hounsfield(sample_pooled(wide, points, lump.grid.spacing_mm)), voxel_mm)
    tissue &= wide.grid.contains(points)
    if natural:
        tissue = _cut_at_necks(tissue)
    return _middle_piece(lump.holding(tissue & (lump.values > (-0.3 if natural else 0))))


def paste(seen: Tensor, share: Tensor, grid: VoxelGrid) -> Tensor:
    """Paint tissue of another density into a zoom network's view by ``share``: even, mottled, or with a rim or core."""
    device, weights = seen.device, share / share.sum().clamp(min=1)
    around = float((seen[0] * weights).sum()) - 1
    contrast = math.exp(uniform(math.log(0.07), math.log(0.7))) * (1 if chance(0.3) else -1)
    level = uniform(-0.35, 0.15) if around < -0.5 else max(around + contrast, -0.4)
    tissue = level + grain(grid, uniform(4, 20), device)[0] * uniform(0, 0.35) ** 2 * 1.5
    tissue += grain(grid, uniform(1.5, 3), device)[0] * uniform(0.02, 0.14)
    if chance(0.3):
        tissue += (1 - blur(share, uniform(1.5, 4))) * uniform(-0.2, 0.8)
    if chance(0.25):  # necrosis
        dead = (blur(share, 3) + 0.3 * grain(grid, uniform(8, 25), device)[0] - uniform(0.7, 1.1)).mul(6).clamp(0, 1)
        tissue = tissue.lerp(tissue.new_tensor(uniform(-0.3, -0.1)), dead)
    share = blur(share, uniform(0.3, 1.3)) * seen[1]
    hu = seen[2].lerp((_HU_PER_UNIT * tissue + 62.5) / 500, share * (1 if around > -0.9 else min(uniform(0.3, 3), 1)))
    # In lung, the organs' window shows only what is nearly solid.
    in_window = ((500 * hu - 62.5) / _HU_PER_UNIT).clamp(-1, 1) + 1
    mixed = torch.where(seen[2] < -0.3, in_window, seen[0].lerp(tissue.clamp(-1, 1) + 1, share))
    return torch.stack([mixed * seen[1], seen[1], hu])
