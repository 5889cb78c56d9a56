"""Truncated signed distance to the surface of a mask (the paper's C, eq. 1), in millimetres."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field

__all__ = ["bounding_window", "distance_field", "signed_distance"]


def bounding_window(mask: Tensor, margin: Sequence[int] = (0, 0, 0)) -> tuple[slice, ...] | None:
    """Return the slices round a boolean (X, Y, Z) mask plus a margin in voxels, or None if the mask is empty."""
    window, voxels = [slice(None)] * 3, mask.view(torch.uint8).cpu().numpy()  # NumPy is ten times as quick at this
    for axis in sorted(range(3), key=mask.stride, reverse=True):
        others = tuple(other for other in range(3) if other != axis)
        (hit,) = voxels[tuple(window)].max(others).nonzero()
        if not len(hit):
            return None
        window[axis] = slice(max(int(hit[0]) - margin[axis], 0), min(int(hit[-1]) + 1 + margin[axis], mask.shape[axis]))
    return tuple(window)


def _distance_to(mask: Tensor, spacing_mm: Sequence[float], limit_mm: float) -> Tensor:
    squared = (~mask).float().mul_(limit_mm**2)
    for axis, spacing in enumerate(spacing_mm):
        size, source, shifted = mask.shape[axis], squared.clone(), torch.empty_like(squared)
        for shift in range(1, min(math.ceil(limit_mm / spacing + 0.5), size)):
            torch.add(source, ((shift - 0.5) * spacing) ** 2, out=shifted)
            for to, origin in ((0, shift), (shift, 0)):
                squared.narrow(axis, to, size - shift).clamp_(max=shifted.narrow(axis, origin, size - shift))
    return squared.sqrt_()


def signed_distance(mask: Tensor, spacing_mm: Sequence[float], limit_mm: float) -> Tensor:
    """Return each voxel centre's distance to the mask's surface: positive inside, and at most ``limit_mm``.

    The surface runs along voxel faces, so the first of 5 mm slices lies 2.5 mm inside, where a distance transform
    between voxel centres says 5. The edge of the array is not a surface: an organ may go on beyond the scan.
    """
    return _distance_to(~mask, spacing_mm, limit_mm) - _distance_to(mask, spacing_mm, limit_mm)


def distance_field(mask: Field, limit_mm: float) -> Field | None:
    """Return :func:`signed_distance` for just the part of a boolean field near the mask, or None if it is empty."""
    spacing_mm = mask.grid.spacing_mm
    window = bounding_window(mask.values, [math.ceil(limit_mm / spacing + 0.5) for spacing in spacing_mm])
    if window is None:
        return None
    part = mask[window]
    return part.holding(signed_distance(part.values, spacing_mm, limit_mm))
