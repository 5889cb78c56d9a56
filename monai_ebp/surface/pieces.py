"""Choosing among the connected pieces of a mask."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine

__all__ = ["main_pieces", "pieces_at"]

_MINOR_SHARE = 0.25
_CLICK_REACH_MM = 6.0


def main_pieces(mask: Field, least_share: float = _MINOR_SHARE) -> Tensor:
    """Keep the pieces of a boolean field that have at least ``least_share`` of the largest one's volume.

    More than the largest piece stays because one label may name a pair of organs, and a scan may cut one in two.
    """
    pieces, count = ndimage.label(mask.values.cpu().numpy())
    if count < 2:
        return mask.values
    sizes = np.bincount(pieces[pieces > 0])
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
