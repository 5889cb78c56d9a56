"""A segmentation loss for cases that label only some of the organs."""

from __future__ import annotations

import torch
from torch import Tensor, nn

__all__ = ["PartialLabelLoss"]


class PartialLabelLoss(nn.Module):
    """Cross-entropy plus batch Dice, in which an organ that a case does not label is merged with the background.

    A batch of patches lacks most organs, and plain Dice would spend its gradient on their faintest traces. So each
    organ's sums are added to their mean over the earlier batches, which fades by ``memory`` a batch. None gives plain
    Dice, which clears false finds sooner.
    """

    def __init__(self, memory: float | None = 0.95) -> None:
        super().__init__()
        self.memory = memory
        self._usual: Tensor | None = None

    def forward(self, logits: Tensor, labels: Tensor, labelled: Tensor, scanned: Tensor) -> Tensor:
        """Score (B, 1 + organs, ...) logits against (B, ...) class numbers.

        ``labelled`` is (B, organs) booleans, and ``scanned`` is (B, ...) and 0 for voxels that do not count.
        """
        probability = logits.movedim(1, -1).flatten(1, -2).float().softmax(-1)
        labels, scanned = labels.flatten(1).long(), scanned.flatten(1)
        as_background = torch.cat([torch.ones_like(labelled[:, :1]), ~labelled], 1).to(probability)
        hits = probability.gather(2, labels[..., None])[..., 0]
        right = torch.where(labels > 0, hits, (probability @ as_background[..., None])[..., 0])
        cross_entropy = -((right + 1e-6).log() * scanned).sum() / scanned.sum().clamp(min=1)
        shared, true = (
            hits.new_zeros(logits.shape[:2]).scatter_add(1, labels, each).sum(0) for each in (hits * scanned, scanned)
        )
        predicted = ((scanned[:, None] @ probability)[:, 0] * (1 - as_background)).sum(0)
        sums = torch.stack([2 * shared, predicted + true])[:, 1:]
        if self.memory is None:
            return 2 * cross_entropy + 1 - ((sums[0] + 10) / (sums[1] + 10)).mean()
        self._usual = sums.detach() if self._usual is None else sums.detach().lerp(self._usual, self.memory)
        overlap, size = sums + self._usual + 10
        return 2 * (cross_entropy + 1 - (overlap / size).mean())
