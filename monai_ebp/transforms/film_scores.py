"""Scoring an unprojection: in 3D against the CT that was rendered, or in 2D against a real film's mask."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import MapTransform

from monai_ebp.errors import InputError
from monai_ebp.metrics.overlap import Metrics, score_masks
from monai_ebp.metrics.unprojection import target_on_grid
from monai_ebp.transforms.unprojection import ThresholdMedian

__all__ = ["ScoreProjectiond", "ScoreUnprojectiond"]


class ScoreUnprojectiond(MapTransform):
    """Score a 3D mask, and each of its samples, against the label of the CT that was rendered.

    The row in ``"scores"`` holds the mask's scores, their mean and spread over the samples, and whether the interval
    holds the true volume. There is no row if both masks are empty.

    Args:
        keys: the predicted mask.
        label_key: the true one, on any grid.
        metrics: by column; see `score_labels`.
        threshold: makes masks of the samples; see `ThresholdMedian`.
        median: the same.
    """

    def __init__(
        self,
        keys: str = "pred",
        label_key: str = "label",
        metrics: Metrics | None = None,
        threshold: float = 0.5,
        median: int = 1,
    ) -> None:
        super().__init__(keys)
        self.binarise = ThresholdMedian(threshold, median)
        self.label_key, self.metrics = label_key, metrics

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        pred, structure = data[self.keys[0]], data["unprojection"].structure
        truth = target_on_grid(data[self.label_key], pred.shape[-1], pred.affine)
        spacing_mm = pred.affine[:3, :3].norm(dim=0)
        row = score_masks(pred, truth, spacing_mm, self.metrics)
        masks = self.binarise(data["canvas"].place(data["unprojection"].samples)[0])
        samples = [score_masks(mask, truth, spacing_mm, self.metrics) for mask in masks]
        for name in samples[0]:
            values = [sample[name] for sample in samples]
            if all(isinstance(value, float) for value in values):
                row |= {f"sample_{name}": float(np.mean(values)), f"sample_{name}_std": float(np.std(values))}
        reported = data["result"]["structures"][structure]
        true_ml = float(truth.sum() * spacing_mm.prod()) / 1000
        row |= {"volume_ml": reported["volume_ml"], "true_volume_ml": true_ml}
        if reported["interval_ml"] is not None:
            row["interval_holds"] = reported["interval_ml"][0] <= true_ml <= reported["interval_ml"][1]
        return _with_row(data, row)


class ScoreProjectiond(MapTransform):
    """Score a 2D picture of a mask against a real film's label, on the film's own pixels.

    Args:
        keys: the picture, as `PlaceSamplesd` makes it.
        label_key: the true 2D mask.
        metrics: by column; see `score_labels`.
    """

    def __init__(self, keys: str = "projection", label_key: str = "label", metrics: Metrics | None = None) -> None:
        super().__init__(keys)
        self.label_key, self.metrics = label_key, metrics

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if self.label_key not in data:
            raise InputError(f"{data['canvas'].film.name}: has no mask; give a folder that holds images/ and masks/")
        return _with_row(data, score_masks(np.array(data[self.keys[0]]).T, data[self.label_key], (1, 1), self.metrics))


def _with_row(data: Mapping[Hashable, Any], row: Mapping[str, Any]) -> dict[Hashable, Any]:
    is_blank = row["empty_label"] and row["empty_prediction"]
    return {**data, "scores": [] if is_blank else [{"structure": data["unprojection"].structure, **row}]}
