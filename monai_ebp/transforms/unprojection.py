"""From a network's samples to a 3D mask, its volume and a report."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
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
from monai_ebp.projection.render import rays_to_grid

__all__ = ["PlaceSamplesd", "ReportVolumed", "ThresholdMedian", "ThresholdMediand"]

_CUT_OFF_SHARE = 0.05  # of one edge of the film


class PlaceSamplesd(MapTransform):
    """Move an `Unprojection` from the film's diverging rays onto a cube of voxels in RAS order.

    The `Unprojection` moves to ``"unprojection"``. The item gains ``"sampled"`` (samples, X, Y, Z), their mean
    ``"prob"`` (1, X, Y, Z), and ``"projection"``, a picture of the 2D mask on the input's own pixel grid.
    """

    def __init__(self, keys: str = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result: Unprojection = data[self.keys[0]]
        canvas: Canvas = data["canvas"]
        size = result.samples.shape[-1]
        geometry = canvas.geometry(size)
        seen = result.samples * (canvas.coverage(size) >= 0.5).to(result.samples)
        samples = rays_to_grid(seen, geometry).flip(1, 2).transpose(2, 3).cpu()
        ras_to_grid = torch.tensor([[-1, 0, 0, size - 1], [0, 0, -1, size - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
        affine = geometry.grid_to_world @ ras_to_grid.double()
        flat_mask = canvas.restore(result.projection.cpu())
        return {
            **data,
            "unprojection": result,
            "sampled": MetaTensor(samples, affine=affine),
            "prob": MetaTensor(samples.mean(0, keepdim=True), affine=affine),
            "projection": Image.fromarray((flat_mask.T.to(torch.uint8) * 255).contiguous().numpy()),
        }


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


class ReportVolumed(MapTransform):
    """Put the report on the mask under `keys`, and on the masks in ``"sampled"``, into ``"result"``."""

    def __init__(self, keys: str = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        mask, result, canvas = data[self.keys[0]], data["unprojection"], data["canvas"]
        film, voxels = canvas.film, int(mask.count_nonzero())
        entry: dict[str, Any] = {"label": 1, "found": voxels > 0}
        entry |= dict.fromkeys(["volume_ml", "interval_ml", "sample_std_ml"])
        notes = []
        if film.pixel_mm is None:
            notes.append(f"The volume is unknown, as {film.scale_note}: give pixel_mm. The mask is in voxels, not mm.")
        else:
            voxel_ml = abs(float(mask.affine.det())) / 1000
            volumes_ml = data["sampled"].as_tensor().flatten(1).count_nonzero(1) * voxel_ml
            entry |= {"volume_ml": round(voxels * voxel_ml, 1), "sample_std_ml": round(float(volumes_ml.std(False)), 1)}
            if result.volume_error is None:
                notes.append("These weights have not been calibrated by cross-validation, so there is no interval.")
            elif voxels:
                ends = (voxels * voxel_ml * math.exp(side * result.volume_error) for side in (-1, 1))
                entry["interval_ml"] = [round(end, 1) for end in ends]
        entry["cut_off"] = _touches_edge(result.projection, canvas)
        if entry["cut_off"]:
            notes.append("The structure reaches the edge of the film. Only the part on the film is counted.")
        report = {
            "format_version": 1,
            "structures": {result.structure: entry},
            "interval_level": 0.9,
            "samples": len(result.samples),
            "pixel_mm": film.pixel_mm and list(film.pixel_mm),
            "pixel_mm_source": film.scale_note,
            "notes": notes,
        }
        return {**data, "result": report}


def _touches_edge(projection: Tensor, canvas: Canvas) -> bool:
    covered = canvas.coverage(len(projection)) >= 0.5
    inside = (projection.cpu() > 0)[covered.any(1)][:, covered.any(0)].float()
    return bool(inside.numel()) and any(
        edge.mean() > _CUT_OFF_SHARE for edge in (*inside[[0, -1]], *inside[:, [0, -1]].T)
    )
