"""The report on an unprojection."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from monai_ebp.inferers.unprojection import Unprojection
from monai_ebp.projection.film import Canvas
from monai_ebp.projection.measures import field_sides, right_share
from monai_ebp.transforms.unprojection import is_lung

__all__ = ["ReportVolumed"]

_FIGURES = (
    *("volume_ml", "interval_ml", "sample_std_ml"),
    *("right_volume_ml", "left_volume_ml", "height_mm", "projected_area_cm2"),
)
_CUT_OFF_SHARE = 0.05  # of one edge of the film
_NARROWEST_PAIR = 0.6  # the width of two lungs over their height


class ReportVolumed(MapTransform):
    """Put the report on the mask under `keys`, after `PlaceSamplesd`, into ``"result"``."""

    def __init__(self, keys: str = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        mask, result, canvas = data[self.keys[0]], data["unprojection"], data["canvas"]
        film, field = canvas.film, canvas.field(result.projection.cpu())
        entry: dict[str, Any] = {"label": 1, "found": bool(mask.as_tensor().any()), **dict.fromkeys(_FIGURES)}
        width, height = field_sides(field.numpy())
        one_lung = is_lung(result.structure) and width < _NARROWEST_PAIR * height
        notes = []
        if film.pixel_mm is None:
            advice = "give pixel_mm, the size of a pixel in the patient"
            notes.append(f"The volume is unknown, as {film.scale_note}: {advice}. The mask is in voxels, not mm.")
        else:
            pixel_mm = canvas.geometry(len(field)).pixel_mm
            entry |= _volumes(mask, result, canvas, is_lung(result.structure) and not (result.mirrored or one_lung))
            entry["height_mm"] = round(height * pixel_mm, 1)
            entry["projected_area_cm2"] = round(int(field.sum()) * pixel_mm**2 / 100, 1)
            if result.volume_error is None:
                notes.append("These weights have not been calibrated, so there is no interval.")
        entry["cut_off"] = _touches_edge(field[canvas.window])
        if entry["cut_off"]:
            notes.append("The structure reaches the edge of the X-ray. Only the part on it is counted.")
        if result.lateral_projection is not None and _loses_depth(result.lateral_projection, data["lateral_canvas"]):
            entry["cut_off"] = True
            notes.append("The structure reaches the front or the back edge of the lateral X-ray, so it may be deeper.")
        if one_lung:
            notes.append("The lung field is too narrow for two lungs: look at the preview.")
        if result.mirrored:
            notes.append(
                "The heart lies on the picture's left, so the X-ray is mirrored or shows dextrocardia. "
                "The mask follows the picture, and the lungs are not named right and left."
            )
        report = {
            "format_version": 1,
            "structures": {result.structure: entry},
            "views": ["frontal", "lateral"] if "lateral_canvas" in data else ["frontal"],
            "interval_level": 0.9,
            "samples": len(result.samples),
            "pixel_mm": film.pixel_mm and list(film.pixel_mm),
            "pixel_mm_source": film.scale_note,
            "notes": [*notes, *result.notes],
        }
        return {**data, "result": report}


def _volumes(mask: MetaTensor, result: Unprojection, canvas: Canvas, by_side: bool) -> dict[str, Any]:
    voxels = mask.as_tensor()[0].numpy()
    volume_ml = round(int(np.count_nonzero(voxels)) * abs(float(mask.affine.det())) / 1000, 1)
    sampled_ml = canvas.volumes_ml(result.samples[:, ::2, ::2, ::2] > 0.5)
    figures: dict[str, Any] = {"volume_ml": volume_ml, "sample_std_ml": round(float(sampled_ml.std(False)), 1)}
    if volume_ml and result.volume_error is not None:
        below, above = np.broadcast_to(result.volume_error, 2)
        figures["interval_ml"] = [round(volume_ml * math.exp(reach), 1) for reach in (-below, above)]
    if volume_ml and by_side:
        right_ml = round(volume_ml * right_share(voxels), 1)
        figures |= {"right_volume_ml": right_ml, "left_volume_ml": round(volume_ml - right_ml, 1)}
    return figures


def _loses_depth(projection: Tensor, lateral: Canvas) -> bool:
    """Only the depth is read from a lateral view, so its top and bottom do not count."""
    shadow = lateral.field(projection.cpu())[lateral.window]
    return bool(shadow[[6, -7]].float().mean(1).max() > 3 * _CUT_OFF_SHARE)  # a shadow fades before the edge


def _touches_edge(field: Tensor) -> bool:
    """An outline stops a little short of the picture's edge, so the lines just inside it count too."""
    edges = (*field[[0, 1, 2, -3, -2, -1]], *field[:, [0, 1, 2, -3, -2, -1]].T) if min(field.shape) > 2 else ()
    return any(edge.float().mean() > _CUT_OFF_SHARE for edge in edges)
