"""What every file reader hands back: a checked header, and slices that are decoded only when asked for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_ebp.errors import InputError

__all__ = ["LPS_TO_RAS", "MAX_VOXELS", "VOXEL_MM_RANGE", "StoredVolume", "volume_shape"]

MAX_VOXELS = 2_000_000_000  # about four times a 512 x 512 x 2,000 scan
VOXEL_MM_RANGE = (0.01, 50.0)
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass
class StoredVolume:
    """A volume whose voxels have not been read yet.

    Attributes:
        name: what error messages call it.
        shape: (X, Y, Z), as `volume_shape` returns it.
        voxel_to_world: (4, 4), to RAS millimetres.
        whole: every value is an integer, scaling included.
        slices: Z arrays of shape (Y, X), with slope and intercept applied.
        meta: what a result needs to be written on the same grid.
    """

    name: str
    shape: tuple[int, int, int]
    voxel_to_world: np.ndarray
    whole: bool
    slices: Iterable[np.ndarray]
    meta: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        axes = self.voxel_to_world[:3, :3]
        spacing_mm = np.linalg.norm(axes, axis=0)
        if not np.isfinite(self.voxel_to_world).all() or abs(np.linalg.det(axes)) <= 0.1 * spacing_mm.prod():
            raise InputError(f"{self.name}: its voxel-to-world matrix is degenerate; repair the header")
        if spacing_mm.min() < VOXEL_MM_RANGE[0] or spacing_mm.max() > VOXEL_MM_RANGE[1]:
            size = " x ".join(f"{mm:.3g}" for mm in spacing_mm)
            raise InputError(f"{self.name}: voxels of {size} mm are not plausible; check the header's spatial unit")


def volume_shape(name: str, shape: Sequence[int]) -> tuple[int, int, int]:
    """Return a header's shape without trailing axes of length 1, if it is one 3D volume within the size limit."""
    lengths = [int(length) for length in shape]
    text = " x ".join(map(str, lengths))
    if min(lengths, default=0) < 1:
        raise InputError(f"{name}: holds no voxels (shape {text or 'missing'})")
    if math.prod(lengths) > MAX_VOXELS:
        raise InputError(f"{name}: its header claims {text} voxels, over the size limit of {MAX_VOXELS:,}")
    if math.prod(lengths[3:]) > 1:
        raise InputError(f"{name}: is a time series or has several channels ({text}); give one 3D volume")
    if len(lengths) < 3 or 1 in lengths[:3]:
        raise InputError(f"{name}: is a 2D image ({text}), not a 3D volume")
    return lengths[0], lengths[1], lengths[2]
