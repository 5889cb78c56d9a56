"""A segmentation loss for cases that label only some of the organs."""

from __future__ import annotations

import torch
from torch import Tensor, nn

__all__ = ["PartialLabelLoss"]


class PartialLabelLoss(nn.Module):
    """Cross-entropy plus batch Dice, in which an organ that a case does not label is merged with the background."""

    def forward(self, logits: Tensor, labels: Tensor, labelled: Tensor, scanned: Tensor) -> Tensor:
        """Score (B, 1 + organs, ...) logits against (B, ...) class numbers.

        ``labelled`` is (B, organs) booleans, and ``scanned`` is (B, ...) and 0 for voxels that do not count.
        """
        probability = logits.flatten(2).float().softmax(1)
        scanned = scanned.flatten(1)
        numbers = torch.arange(1, logits.shape[1], device=logits.device)[:, None]
        truth = (labels.flatten(1)[:, None] == numbers) * scanned[:, None]
        organs = probability[:, 1:] * (labelled[..., None] * scanned[:, None])
        hits = organs * truth
        rest = probability[:, 0] + (probability[:, 1:] * ~labelled[..., None]).sum(1)
        right = torch.where(labels.flatten(1) > 0, hits.sum(1), rest)
        cross_entropy = -((right + 1e-6).log() * scanned).sum() / scanned.sum().clamp(min=1)
        dice = (2 * hits.sum((0, 2)) + 10) / (organs.sum((0, 2)) + truth.sum((0, 2)) + 10)
        return 2 * cross_entropy + 1 - dice.mean()
