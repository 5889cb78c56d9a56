"""Rough masks, boxes and clicks, as a locator, another tool or a user would give them. All are in a patch's voxels."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.draws import chance, smooth_noise, uniform

__all__ = ["blur", "draw_click", "draw_voxel", "loose_box", "misplace_a_part", "rough_mask"]


def blur(values: Tensor, sigma: float, shift: Tensor | None = None) -> Tensor:
    """Smooth an (X, Y, Z) volume with a Gaussian of ``sigma`` voxels, and move it by (3,) voxels."""
    values = values.float()
    for size, offset in zip(values.shape, [0.0] * 3 if shift is None else shift.tolist(), strict=True):
        places = torch.arange(size, device=values.device)
        kernel = ((places[:, None] - places + offset) / sigma).square().mul(-0.5).clamp(min=-40).softmax(0)
        values = torch.tensordot(values, kernel, ([0], [0]))
    return values


def draw_voxel(mask: Tensor) -> Tensor:
    """Return the (3,) indices of one voxel of a mask that is not empty."""
    voxels = mask.nonzero()
    return voxels[torch.randint(len(voxels), ())].cpu().float()


def _lump(centre: Tensor, radius: float, like: Tensor) -> Tensor:
    radii = (radius * (0.3 * torch.randn(3)).exp()).tolist()
    i, j, k = (
        ((torch.arange(size, device=like.device) - middle) / length).square()
        for size, middle, length in zip(like.shape, centre.tolist(), radii, strict=True)
    )
    return i[:, None, None] + j[:, None] + k + 0.35 * smooth_noise(1, (7, 7, 5), like.shape, like.device)[0] < 1


def misplace_a_part(mask: Tensor, image: Tensor) -> Tensor:
    """Drop a lump from the edge of a boolean mask, or let it leak into tissue that looks like its own."""
    edge = mask & (blur(mask, 1.0) < 0.8)
    if not edge.any():
        return mask
    lump = _lump(draw_voxel(edge), uniform(3, 13), mask)
    if chance(0.5):
        return mask & ~lump
    alike = blur((image - image[mask].median()).abs() < uniform(0.15, 0.6), 0.8) > 0.5
    return mask | (lump & alike)


def rough_mask(truth: Tensor, image: Tensor) -> Tensor:
    """Return a boolean mask grown or shrunk, moved and bent, and at times with parts missing or added."""
    if chance(0.2):  # evenly, so that a shrunken mask loses all its thin parts
        even = blur(truth, uniform(0.7, 2.2)) > (0.9 if chance(0.6) else 0.1)
        if even.any():
            return even
    roughness = uniform(0.2, 1.0)
    soft = blur(truth, 0.6 + 1.6 * roughness, 1.6 * roughness * torch.randn(3) * chance(0.6))
    noise = smooth_noise(1, (8, 8, 6), truth.shape, truth.device)[0] * (0.3 * roughness * chance(0.7))
    mask = soft > (uniform(0.08, 0.85) * soft.max() + noise).clamp(0.04, 0.98)
    while chance(0.45):
        mask = misplace_a_part(mask, image)
    return mask


def loose_box(truth: Tensor) -> Tensor | None:
    """Return the voxels of a box round a boolean mask, tight or with a margin; None if it is empty."""
    window = bounding_window(truth)
    if window is None:
        return None
    slack = (torch.rand(3, 2) * 1.3 - 0.2).mul(0.0 if chance(0.4) else uniform(1, 5)).round().int().tolist()
    box = torch.zeros_like(truth)
    box[tuple(slice(max(w.start - a, 0), w.stop + b) for w, (a, b) in zip(window, slack, strict=True))] = True
    return box


def draw_click(mask: Tensor, truth: Tensor) -> tuple[Tensor, bool] | None:
    """Return a (1, 3) voxel deep in an error of a boolean mask, and whether it is inside the truth; None if none is."""
    errors = [truth & ~mask, mask & ~truth]
    depths = torch.stack([blur(error, 1.6) * error for error in errors])
    deepest = float(depths.max())
    if not deepest:
        return None
    choice = draw_voxel(depths >= deepest * (0.97 if chance(0.7) else 0.5))
    return choice[None, 1:] + torch.rand(1, 3) - 0.5, not choice[0]
