"""Predicted volume over true volume."""

import torch
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction, ignore_background

__all__ = ["VolumeRatioMetric", "compute_volume_ratio"]


def compute_volume_ratio(y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return the (batch, channel) volume ratios of binary (batch, channel, *spatial) masks on the same grid.

    An empty prediction gives 0. An empty truth has no ratio and gives NaN, as in MONAI's own metrics.
    """
    if y_pred.shape != y.shape:
        raise ValueError(f"y_pred has shape {tuple(y_pred.shape)} but y has shape {tuple(y.shape)}.")
    predicted, true = (mask.flatten(2).count_nonzero(dim=2) for mask in (y_pred, y))
    return torch.where(true > 0, predicted / true, torch.nan)


class VolumeRatioMetric(CumulativeIterationMetric):
    """Accumulate volume ratios of one-hot masks, as `monai.metrics.DiceMetric` does Dice. Above 1 is too large.

    Args:
        include_background: whether channel 0 is scored.
        reduction: one of MONAI's metric reductions. Channels with an empty truth are left out of it.
        get_not_nans: whether `aggregate` also returns how many ratios were counted.
    """

    def __init__(self, include_background: bool = True, reduction: str = "mean", get_not_nans: bool = False) -> None:
        super().__init__()
        self.include_background = include_background
        self.reduction = reduction
        self.get_not_nans = get_not_nans

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        if not self.include_background:
            y_pred, y = ignore_background(y_pred, y)
        return compute_volume_ratio(y_pred, y)

    def aggregate(self, reduction: str | None = None) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        """Reduce the ratios seen since the last `reset`."""
        ratios, counted = do_metric_reduction(self.get_buffer(), reduction or self.reduction)
        return (ratios, counted) if self.get_not_nans else ratios
