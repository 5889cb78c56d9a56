"""Choosing among the connected pieces of a mask."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import watershed
from torch import Tensor

from monai_ebp.geometry.distance import signed_distance
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine

__all__ = ["cut_at_clicks", "main_pieces"]

_MINOR_SHARE = 0.25
_CLICK_REACH_MM = 6.0


def _distances_mm(mask: Field, points_world: Tensor) -> Tensor:
    """Return (points, voxels) distances to the voxels of a boolean CPU field."""
    voxels_world = apply_affine(mask.voxel_to_world, mask.values.nonzero().double())
    return torch.cdist(points_world.to(voxels_world), voxels_world)


def main_pieces(mask: Field, clicks_world: Tensor | None = None) -> Tensor:
    """Keep the pieces of a boolean field at (F, 3) clicks or, with no click, all but the minor ones.

    More than the largest piece stays because one label may name a pair of organs, and a scan may cut one in two.
    """
    local = mask.to("cpu")
    pieces, count = ndimage.label(local.values.numpy())
    keep = np.zeros(count + 1, bool)
    owners = pieces[local.values.numpy()]
    if count and clicks_world is not None and len(clicks_world):
        distance_mm, nearest = _distances_mm(local, clicks_world).min(1)
        keep[owners[nearest[distance_mm <= _CLICK_REACH_MM].numpy()]] = True
    elif count:
        sizes = np.bincount(owners)
        keep = sizes >= _MINOR_SHARE * sizes.max()
    return torch.from_numpy(keep[pieces]).to(mask.values.device)


def cut_at_clicks(surface: Field, background_world: Tensor, foreground_world: Tensor) -> Field:
    """Remove from a signed-distance field the lobes that hold (B, 3) background clicks.

    A lobe is cut at its narrowest neck, by a watershed on depth against the foreground clicks or, with none, the
    deepest voxel. A bulge with no neck loses the ball round the click that reaches just past its surface.
    """
    local = surface.to("cpu")
    inside = local.values > 0
    mask = local.holding(inside)
    clicks = background_world.cpu()
    clicks = clicks[local.sample(clicks) > -1]
    if not len(clicks) or not inside.any():
        return surface
    depth_mm = signed_distance(inside, local.grid.spacing_mm, 30.0)
    depths, to_background = depth_mm[inside], _distances_mm(mask, clicks)
    nearest = to_background.argmin(1)
    seeds = torch.zeros(len(depths), dtype=torch.int32)
    ball = (to_background <= depths[nearest][:, None] + max(local.grid.spacing_mm) + 1).any(0)
    if len(foreground_world):
        to_foreground = _distances_mm(mask, foreground_world)
        ball &= to_background.amin(0) < to_foreground.amin(0)
        seeds[to_foreground.argmin(1)] = 1
    else:
        seeds[depths.masked_fill(ball, 0).argmax()] = 1
    seeds[nearest] = 2
    markers = torch.zeros(inside.shape, dtype=torch.int32).masked_scatter(inside, seeds)
    lobes = torch.from_numpy(watershed(-depth_mm.numpy(), markers.numpy(), mask=inside.numpy()) == 2)
    cut = (lobes | torch.zeros_like(lobes).masked_scatter(inside, ball)).to(surface.values.device)
    return surface.holding(torch.where(cut, -surface.values.clamp(min=4), surface.values))
