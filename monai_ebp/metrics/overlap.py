"""Running MONAI's metrics on whole label maps, one structure at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.metrics import (
    CumulativeIterationMetric,
    DiceMetric,
    HausdorffDistanceMetric,
    MeanIoU,
    SurfaceDiceMetric,
    SurfaceDistanceMetric,
)
from scipy import ndimage

from monai_ebp.metrics.volume_ratio import VolumeRatioMetric

__all__ = ["score_labels", "score_masks"]

Array = torch.Tensor | np.ndarray
Metrics = Mapping[str, CumulativeIterationMetric]

_DISTANCES = (HausdorffDistanceMetric, SurfaceDistanceMetric)
_OVERLAPS = (DiceMetric, MeanIoU, SurfaceDiceMetric)


def score_labels(
    pred: Array,
    truth: Array,
    values: Mapping[str, tuple[int, int]],
    spacing_mm: Sequence[float] | Array,
    metrics: Metrics | None = None,
) -> dict[str, dict[str, Any]]:
    """Score each structure of two label maps on one grid. A score is a finite number, or None if it has no meaning.

    If just one mask is empty, overlaps are 0 and distances are the grid's diagonal, the longest there can be. If both
    are, every score is None.

    Args:
        pred: whole numbers up to 255, 2D or 3D, with or without a leading channel of length 1.
        truth: of the same shape.
        values: for each structure's name, its value in `pred` and its value in `truth`.
        spacing_mm: voxel size along each spatial axis.
        metrics: by column; ``dice`` and ``volume_ratio`` by default. Each is given one channel, cropped to the box
            round both masks.

    Returns:
        For each structure, its scores and the flags ``empty_label`` and ``empty_prediction``.
    """
    metrics = metrics or {"dice": DiceMetric(), "volume_ratio": VolumeRatioMetric()}
    spacing = [float(size) for size in spacing_mm]
    grid = tuple(truth.shape[-len(spacing) :])
    if tuple(pred.shape[-len(spacing) :]) != grid:
        raise ValueError(f"masks of shapes {tuple(pred.shape)} and {tuple(truth.shape)} do not share a grid")
    diagonal_mm = math.hypot(*np.multiply(grid, spacing))
    maps = [torch.as_tensor(labels).cpu().byte().numpy().reshape(grid) for labels in (pred, truth)]
    axes = np.argsort(maps[1].strides)[::-1]  # a scan is searched several times faster in the order of its memory
    maps, spacing = [labels.transpose(axes) for labels in maps], [spacing[axis] for axis in axes]
    boxes = [dict(enumerate(ndimage.find_objects(labels, 255), 1)) for labels in maps]

    scores = {}
    for name, pair in values.items():
        found = [each.get(value) for each, value in zip(boxes, pair, strict=True)]
        row: dict[str, Any] = dict.fromkeys(metrics)
        if any(found):
            ranges = zip(*filter(None, found), strict=True)
            window = tuple(slice(min(r.start for r in axis), max(r.stop for r in axis)) for axis in ranges)
            masks = [torch.from_numpy(m[window] == value)[None, None] for m, value in zip(maps, pair, strict=True)]
            for column, metric in metrics.items():
                if all(found) or not isinstance(metric, _DISTANCES + _OVERLAPS):
                    row[column] = _measure(metric, masks, spacing)
                else:
                    row[column] = diagonal_mm if isinstance(metric, _DISTANCES) else 0.0
        scores[name] = {**row, "empty_label": not found[1], "empty_prediction": not found[0]}
    return scores


def score_masks(
    pred: Array, truth: Array, spacing_mm: Sequence[float] | Array, metrics: Metrics | None = None
) -> dict[str, Any]:
    """`score_labels` for one structure, which is whatever is not zero."""
    return score_labels(pred != 0, truth != 0, {"": (1, 1)}, spacing_mm, metrics)[""]


def _measure(metric: CumulativeIterationMetric, masks: Sequence[torch.Tensor], spacing: list[float]) -> float | None:
    in_mm = {"spacing": spacing} if isinstance(metric, (*_DISTANCES, SurfaceDiceMetric)) else {}
    value = float(torch.as_tensor(metric(masks[0], masks[1], **in_mm)))
    metric.reset()
    return value if math.isfinite(value) else None
