"""Agreement between a predicted mask and a true one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_surface_dice
from scipy import ndimage

from monai_ebp.metrics.volume_ratio import compute_volume_ratio

__all__ = ["score_masks"]


def score_masks(
    pred: torch.Tensor | np.ndarray,
    truth: torch.Tensor | np.ndarray,
    spacing_mm: Sequence[float] | torch.Tensor | np.ndarray,
    tolerance_mm: float = 2.0,
    surface: bool = True,
) -> dict[str, Any]:
    """Score two masks on one grid with MONAI's metrics. No value is ever NaN or infinite.

    Two empty masks agree perfectly. If only one is empty, both Dice scores are 0 and HD95 is the grid's diagonal,
    the longest distance there can be.

    Args:
        pred: 2D or 3D, non-zero inside, with or without a leading channel of length 1.
        truth: of the same shape.
        spacing_mm: voxel size along each spatial axis.
        tolerance_mm: how far apart two surfaces may lie and still agree, for surface Dice.
        surface: False leaves out the two surface measures, which take most of the time.

    Returns:
        ``dice``, ``surface_dice``, ``hd95_mm``, ``volume_ratio`` (predicted over true; None if only the truth is
        empty), and the flags ``empty_label`` and ``empty_prediction``.
    """
    spacing = [float(size) for size in spacing_mm]
    if tuple(pred.shape[-len(spacing) :]) != tuple(truth.shape[-len(spacing) :]):
        raise ValueError(f"masks of shapes {tuple(pred.shape)} and {tuple(truth.shape)} do not share a grid")
    grid = tuple(truth.shape[-len(spacing) :])
    masks = [torch.as_tensor(mask).cpu().numpy().reshape(grid).astype(bool, copy=False) for mask in (pred, truth)]
    no_prediction, no_label = (not mask.any() for mask in masks)
    scores: dict[str, Any]
    if no_prediction or no_label:
        agree = no_prediction and no_label
        scores = {"dice": float(agree)}
        if surface:
            diagonal_mm = float(np.linalg.norm(np.multiply(grid, spacing)))
            scores |= {"surface_dice": float(agree), "hd95_mm": 0.0 if agree else diagonal_mm}
        scores["volume_ratio"] = float(agree) if no_prediction else None
    else:
        box = ndimage.find_objects((masks[0] | masks[1]).view(np.uint8))[0]
        first, second = (torch.from_numpy(np.ascontiguousarray(mask[box]))[None, None] for mask in masks)
        scores = {"dice": compute_dice(first, second).item()}
        if surface:
            scores["surface_dice"] = compute_surface_dice(first, second, [tolerance_mm], True, spacing=spacing).item()
            scores["hd95_mm"] = compute_hausdorff_distance(first, second, True, percentile=95, spacing=spacing).item()
        scores["volume_ratio"] = compute_volume_ratio(first, second).item()
    return {**scores, "empty_label": no_label, "empty_prediction": no_prediction}
