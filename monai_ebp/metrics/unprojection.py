"""Scores of an unprojection, and the calibration of its volume interval."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from scipy import stats

from monai_ebp.errors import InputError
from monai_ebp.metrics.overlap import score_masks
from monai_ebp.projection.render import grid_points, sample_volume

__all__ = ["ScoreProjectiond", "ScoreUnprojectiond", "calibrate_volume_error", "target_on_grid"]


def calibrate_volume_error(volume_ratios: Sequence[float], level: float = 0.9) -> float:
    """Half the width of a prediction interval for log volume, from the ratios of cases that the model never saw.

    Log ratios are taken to be normal about zero, so a bias widens the interval. Student's t allows for few cases.
    """
    if len(volume_ratios) < 2 or min(volume_ratios) <= 0:
        raise InputError("calibration needs two or more held-out cases, none with an empty prediction")
    spread = np.sqrt(np.mean(np.log(volume_ratios) ** 2))
    return float(stats.t.ppf((1 + level) / 2, len(volume_ratios)) * spread)


def target_on_grid(target: MetaTensor, size: int, grid_to_world: torch.Tensor) -> torch.Tensor:
    """The mask (1, size, size, size) of a `target` (1, X, Y, Z) in [0, 1], on another grid in the same world."""
    points = grid_points(size, torch.linalg.solve(target.affine, grid_to_world))
    return sample_volume(target.as_tensor().float(), points) > 0.5


class ScoreUnprojectiond(Transform):
    """Score ``"pred"`` and each of the ``"sampled"`` against the 3D ``"label"`` of the CT that was rendered.

    The row in ``"scores"`` holds the mask's Dice and volume ratio, their mean and spread over the samples, and
    whether the interval holds the true volume.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        pred, structure = data["pred"], data["unprojection"].structure
        truth = target_on_grid(data["label"], pred.shape[-1], pred.affine)
        spacing_mm = pred.affine[:3, :3].norm(dim=0)
        row = {"structure": structure, **score_masks(pred, truth, spacing_mm, surface=False)}
        samples = [score_masks(mask, truth, spacing_mm, surface=False) for mask in data["sampled"].as_tensor()]
        for name in ("dice", "volume_ratio"):
            values = [sample[name] for sample in samples]
            if None not in values:
                row |= {f"sample_{name}": float(np.mean(values)), f"sample_{name}_std": float(np.std(values))}
        reported = data["result"]["structures"][structure]
        true_ml = float(truth.sum() * spacing_mm.prod()) / 1000
        row |= {"volume_ml": reported["volume_ml"], "true_volume_ml": true_ml}
        if reported["interval_ml"] is not None:
            row["interval_holds"] = reported["interval_ml"][0] <= true_ml <= reported["interval_ml"][1]
        return {**data, "scores": [row]}


class ScoreProjectiond(Transform):
    """Score the 2D ``"projection"`` against a real film's 2D ``"label"``, on the film's own pixel grid."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if "label" not in data:
            raise InputError(f"{data['canvas'].film.name}: has no mask; give a folder that holds images/ and masks/")
        scores = score_masks(np.array(data["projection"]).T, data["label"], (1, 1), surface=False)
        scores["area_ratio"] = scores.pop("volume_ratio")
        return {**data, "scores": [{"structure": data["unprojection"].structure, **scores}]}
