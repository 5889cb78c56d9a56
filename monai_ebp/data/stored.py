"""What every file reader hands back, for a CT, a label or a film: a header, and planes that are decoded on demand."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_ebp.errors import InputError

__all__ = ["LOWEST_HU", "LPS_TO_RAS", "LUMA", "MAX_VOXELS", "VOXEL_MM_RANGE", "StoredImage", "itk_affine"]

LOWEST_HU = -1024
MAX_VOXELS = 2_000_000_000  # about four times a 512 x 512 x 2,000 scan
VOXEL_MM_RANGE = (0.01, 50.0)
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass
class StoredImage:
    """An image whose voxels have not been read yet.

    Attributes:
        name: what error messages call it.
        shape: (X, Y, ...), as its header has it.
        voxel_to_world: (4, 4), to RAS millimetres.
        whole: every value is an integer, scaling included.
        slices: arrays of shape (Y, X) or (Y, X, channels), rescaled. Each may overwrite the one before.
        meta: what a result needs to be written on the same grid.
        channels: the numbers in a voxel.
        unoriented: why the header does not tell left from right; empty if it does.
    """

    name: str
    shape: tuple[int, ...]
    voxel_to_world: np.ndarray
    whole: bool
    slices: Iterable[np.ndarray]
    meta: dict[str, Any] = field(default_factory=dict)
    channels: int = 1
    unoriented: str = ""

    def check_volume(self) -> None:
        """Refuse all but one oriented 3D volume within the size limit, and drop trailing axes of length 1."""
        name, lengths = self.name, [int(length) for length in self.shape]
        text = " x ".join(map(str, lengths + [self.channels] * (self.channels > 1)))
        if min(lengths, default=0) < 1:
            raise InputError(f"{name}: holds no voxels (shape {text or 'missing'})")
        if math.prod(lengths) > MAX_VOXELS:
            raise InputError(f"{name}: its header claims {text} voxels, over the size limit of {MAX_VOXELS:,}")
        if math.prod(lengths[3:]) > 1 or self.channels > 1:
            raise InputError(f"{name}: is a time series or has several channels ({text}); give one 3D volume")
        if len(lengths) < 3 or 1 in lengths[:3]:
            raise InputError(f"{name}: is a 2D image ({text}), not a 3D volume")
        if self.unoriented:
            raise InputError(f"{name}: {self.unoriented}, so left and right are unknown; set its orientation")
        axes = self.voxel_to_world[:3, :3]
        spacing_mm = np.linalg.norm(axes, axis=0)
        if not np.isfinite(self.voxel_to_world).all() or abs(np.linalg.det(axes)) <= 0.1 * spacing_mm.prod():
            raise InputError(f"{name}: its voxel-to-world matrix is degenerate; repair the header")
        if spacing_mm.min() < VOXEL_MM_RANGE[0] or spacing_mm.max() > VOXEL_MM_RANGE[1]:
            size = " x ".join(f"{mm:.3g}" for mm in spacing_mm)
            raise InputError(f"{name}: voxels of {size} mm are not plausible; check the header's spatial unit")
        self.shape = tuple(lengths[:3])


def itk_affine(direction: Any, spacing: Sequence[float], origin: Sequence[float]) -> np.ndarray:
    """The (4, 4) affine, to LPS, of the first three axes of an ITK image of any dimension."""
    count, affine = min(len(spacing), 3), np.eye(4)
    affine[:count, :count] = (np.reshape(direction, (len(spacing), -1)) * tuple(spacing))[:count, :count]
    affine[:count, 3] = tuple(origin)[:count]
    return affine
