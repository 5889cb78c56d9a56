"""A second view of a scan for training, in which lung and bone can be told apart."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from monai.transforms import MapTransform

from monai_ebp.geometry.pooling import windowed_scan
from monai_ebp.networks.zoom import WIDE_WINDOW_HU

__all__ = ["AddWideViewd"]


class AddWideViewd(MapTransform):
    """Add ``"wide"``, the scan as the zoom network sees it when a structure has no name, pooled to ``voxel_mm``."""

    def __init__(self, keys: str = "image", voxel_mm: float = 1.6) -> None:
        super().__init__(keys)
        self.voxel_mm = voxel_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan = data[self.keys[0]]
        return {**data, "wide": windowed_scan(scan.as_tensor()[0], scan.affine, WIDE_WINDOW_HU, self.voxel_mm)}
