"""From a network's samples to a 3D mask."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple
from PIL import Image
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.inferers.unprojection import Unprojection
from monai_ebp.projection.film import Canvas
from monai_ebp.projection.measures import field_sides

__all__ = ["PlaceSamplesd", "ThresholdMedian", "ThresholdMediand", "is_lung"]

_CHEST_MM = (160.0, 430.0)  # the greater of the lung field's width and height: a child of three to the largest adult
_CHEST_ML = (300.0, 12000.0)


def is_lung(structure: str) -> bool:
    """Whether a structure's name means both lungs."""
    return structure.casefold() in ("lung", "lungs")


class PlaceSamplesd(MapTransform):
    """Move an `Unprojection` from the film's diverging rays onto a cube of voxels in RAS order.

    The `Unprojection` moves to ``"unprojection"``. The item gains the samples' mean ``"prob"`` (1, X, Y, Z), and
    ``"projection"``, a picture of the 2D mask on the input's own pixel grid.

    Args:
        keys: The `Unprojection`.
        check: Drop a pixel size that gives lungs of an impossible size. ``"canvas"`` then has none, and says why.
    """

    def __init__(self, keys: str = "pred", check: bool = True) -> None:
        super().__init__(keys)
        self.check = check

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result: Unprojection = data[self.keys[0]]
        canvas: Canvas = data["canvas"]
        mean = result.samples.mean(0, keepdim=True)
        if self.check and is_lung(result.structure) and (problem := _impossible(mean, result.projection.cpu(), canvas)):
            canvas = canvas.with_film(replace(canvas.film, pixel_mm=None, scale_note=problem))
        values, affine = canvas.place(mean)
        flat_mask = canvas.restore(result.projection.cpu())
        return {
            **data,
            "canvas": canvas,
            "unprojection": result,
            "prob": MetaTensor(values, affine=affine),
            "projection": Image.fromarray((flat_mask.T.to(torch.uint8) * 255).contiguous().numpy()),
        }


def _impossible(prob: Tensor, projection: Tensor, canvas: Canvas) -> str | None:
    field = canvas.field(projection)
    if canvas.film.pixel_mm is None or not field.any():
        return None
    width_mm, height_mm = (side * canvas.geometry(len(field)).pixel_mm for side in field_sides(field.numpy()))
    volume_ml = float(canvas.volumes_ml(prob > 0.5))
    if _CHEST_MM[0] <= max(width_mm, height_mm) <= _CHEST_MM[1] and _CHEST_ML[0] <= volume_ml <= _CHEST_ML[1]:
        return None
    chest = f"lungs {width_mm:.0f} mm wide and {height_mm:.0f} mm high"
    return f"the pixel size of {canvas.film.pixel_mm[0]:.3g} mm gives an impossible chest, with {chest}"


class ThresholdMedian(Transform):
    """The paper's post-processing: threshold probabilities (C, X, Y, Z), then take the median of each cube.

    Args:
        threshold: The probability above which a voxel is inside.
        median: The odd side of the cube; 1 filters nothing.
    """

    def __init__(self, threshold: float = 0.5, median: int = 3) -> None:
        if not 0 < threshold < 1 or median < 1 or median % 2 != 1:
            raise InputError(f"threshold {threshold} must lie between 0 and 1, and median {median} must be odd")
        self.threshold, self.median = threshold, median

    def __call__(self, data: Tensor) -> Tensor:
        mask = data > self.threshold
        if self.median > 1:  # the median of zeros and ones is their majority
            mask = F.avg_pool3d(mask.float(), self.median, 1, self.median // 2) > 0.5
        return mask.to(torch.uint8)


class ThresholdMediand(MapTransform):
    """Dictionary twin of `ThresholdMedian`, which stores its results under `new_keys` if they are given."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, threshold: float = 0.5, median: int = 3
    ) -> None:
        super().__init__(keys)
        self.new_keys = self.keys if new_keys is None else ensure_tuple(new_keys)
        self.binarise = ThresholdMedian(threshold, median)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{new: self.binarise(data[key]) for key, new in zip(self.keys, self.new_keys, strict=True)}}
