"""The loss that teaches a Gaussian over logits which whole masks are plausible."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = ["sampled_likelihood_loss"]


def sampled_likelihood_loss(mean: Tensor, factors: Tensor, targets: Tensor, samples: int = 16) -> Tensor:
    """The Monte Carlo negative log-likelihood of ``targets``, per voxel (Monteiro et al. 2020).

    Args:
        mean: (B, 1, ...) logits.
        factors: (B, rank, ...) such that a sample is ``mean`` plus a standard normal combination of them.
        targets: (B, 1, ...) in [0, 1].
        samples: How many to draw.
    """
    noise = torch.randn(len(mean), samples, factors.shape[1], device=mean.device, dtype=factors.dtype)
    logits = (mean.flatten(2) + noise @ factors.flatten(2)).float()
    surprise = F.binary_cross_entropy_with_logits(logits, targets.flatten(2).expand_as(logits), reduction="none")
    return (math.log(samples) - torch.logsumexp(-surprise.sum(2), dim=1)).mean() / logits.shape[2]
