"""The truth for an unprojection, and the calibration of its volume interval."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import stats

from monai_ebp.errors import InputError
from monai_ebp.projection.render import grid_points, sample_volume

__all__ = ["calibrate_volume_error", "target_on_grid"]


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
