"""The truth for an unprojection, and the calibration of its volume interval."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ebp.errors import InputError
from monai_ebp.projection.render import grid_points, sample_volume

__all__ = ["calibrate_volume_error", "target_on_grid"]


def calibrate_volume_error(
    volume_ratios: Sequence[float], too_large: float = 0.05, too_small: float = 0.05
) -> list[float]:
    """How far an interval of log volume reaches below and above an estimate.

    Args:
        volume_ratios: Estimated over true volume, for cases that the model never saw. No distribution is assumed.
        too_large: The share of estimates that may lie so high that the interval misses.
        too_small: The share that may lie so low.
    """
    if len(volume_ratios) < 20 or min(volume_ratios) <= 0:
        raise InputError("calibration needs 20 or more held-out cases, none with an empty prediction")
    high, low = np.quantile(np.log(volume_ratios), [1 - too_large, too_small], method="weibull")
    return [max(float(high), 0.0), max(-float(low), 0.0)]


def target_on_grid(target: MetaTensor, size: int, grid_to_world: torch.Tensor) -> torch.Tensor:
    """The mask (1, size, size, size) of a `target` (1, X, Y, Z) in [0, 1], on another grid in the same world."""
    points = grid_points(size, torch.linalg.solve(target.affine, grid_to_world))
    return sample_volume(target.as_tensor().float(), points) > 0.5
