"""Choosing among the connected pieces of a mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine

__all__ = ["falls_apart", "main_pieces", "pieces_at", "stays_whole"]

_MINOR_SHARE = 0.25
_CLICK_REACH_MM = 6.0
_THIN_CM2 = 10
"""A predicted mask with a smaller cross-section often has gaps."""


def main_pieces(mask: Field, least_share: float = _MINOR_SHARE, weights: Tensor | None = None) -> Tensor:
    """Keep the pieces of a boolean field that have at least ``least_share`` of the largest one's volume or weight.

    More than the largest piece stays because one label may name a pair of organs, and a scan may cut one in two.
    """
    pieces, count = ndimage.label(mask.values.cpu().numpy())
    if count < 2:
        return mask.values
    inside = pieces > 0
    sizes = np.bincount(pieces[inside], None if weights is None else weights.cpu().numpy()[inside])
    return torch.from_numpy((sizes >= least_share * sizes.max())[pieces]).to(mask.values.device)


def pieces_at(mask: Field, points_world: Tensor) -> Tensor:
    """Keep the pieces of a boolean field that lie at (M, 3) points, or within a few millimetres of them."""
    inside = mask.values.cpu()
    pieces, count = ndimage.label(inside.numpy())
    keep = np.zeros(count + 1, bool)
    if count and len(points_world):
        voxels_world = apply_affine(mask.voxel_to_world, inside.nonzero().float())
        distance_mm, nearest = torch.cdist(points_world.to(voxels_world), voxels_world).min(1)
        keep[pieces[inside.numpy()][nearest[distance_mm <= _CLICK_REACH_MM].numpy()]] = True
    return torch.from_numpy(keep[pieces]).to(mask.values.device)


def falls_apart(mask: np.ndarray) -> bool:
    """Tell whether a mask has a second piece of a tenth of its largest or more."""
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0][mask], minlength=1)
    return bool((sizes > 0.1 * sizes.max()).sum() > 1)


def stays_whole(masks: Sequence[Field]) -> bool:
    """Tell whether an organ is thick, and in one piece wherever a scan ends. The third axis of its masks is axial."""
    apart, sections_cm2 = [], []
    for mask in masks:
        voxels = mask.values.numpy()
        levels = voxels.nonzero()[2]
        sections_cm2.append(10 * len(levels) * mask.grid.voxel_ml / len(np.unique(levels)) / mask.grid.spacing_mm[2])
        for level in np.quantile(levels, [0.25, 0.5, 0.75]).astype(int):
            apart += [falls_apart(voxels[..., : level + 1]), falls_apart(voxels[..., level:])]
    return bool(np.mean(apart) < 0.01 and np.median(sections_cm2) > _THIN_CM2)
