"""Squared error that attends to the rays that are predicted worst."""

import torch
from torch import nn

__all__ = ["HardestSquaredError"]


class HardestSquaredError(nn.Module):
    """The mean of the largest squared errors in a batch.

    Most rays of a shell lie far from the boundary, where the truncated distance is easy to predict. Leaving the
    easiest out keeps them from swamping the rest.

    Args:
        fraction: the share of the batch's elements that counts, in (0, 1]. At 1 this is the mean squared error.
    """

    def __init__(self, fraction: float = 0.7) -> None:
        super().__init__()
        if not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, got {fraction}.")
        self.fraction = fraction

    def forward(self, pred: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Return the scalar loss of two tensors of the same shape."""
        if pred.shape != target.shape:
            raise ValueError(f"pred has shape {tuple(pred.shape)} but target has shape {tuple(target.shape)}.")
        errors = (pred.float() - target.float()).square().flatten()
        return errors.topk(max(1, round(self.fraction * errors.numel())), sorted=False).values.mean()
