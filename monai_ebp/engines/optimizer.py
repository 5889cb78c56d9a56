"""An optimiser for training runs of a few thousand steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["ConvolutionMuon"]


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of (B, M, N) matrices, M <= N, near 1 by Newton-Schulz steps on their Gram matrices."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram = matrices @ matrices.mT
    whitening = identity = torch.eye(gram.shape[-1], device=gram.device).expand_as(gram)
    for _ in range(4):
        step = torch.baddbmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
        whitening, gram = step @ whitening, step @ gram @ step
    return whitening @ matrices


class ConvolutionMuon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the kernels of hidden convolutions, and AdamW for the other parameters.

    ``torch.optim.Muon`` takes no kernels, and works in bfloat16, which most processors only emulate.
    """

    def __init__(self, params: Iterable[nn.Parameter], lr: float, weight_decay: float = 0.0) -> None:
        params = list(params)
        kernels = [p for p in params if p.ndim > 2 and p.shape[1] >= 16 and 16 <= len(p) <= p[0].numel()]
        others = [p for p in params if not any(p is kernel for kernel in kernels)]
        groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0.0}, {"params": kernels}]
        super().__init__(groups, lr, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Take one step, and use up the kernels' gradients."""
        group = self.param_groups[1]
        by_shape: dict[torch.Size, list[nn.Parameter]] = {}
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape.setdefault(kernel.shape, []).append(kernel)
        for kernels in by_shape.values():
            gradient = torch.stack([kernel.grad.movedim(1, -1) for kernel in kernels]).nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
            state = self.state[kernels[0]]
            if not state or state["momentum"].shape != gradient.shape:  # a resumed run may train other networks
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradient))
            ahead = gradient.lerp_(state["momentum"].lerp_(gradient, 0.1), 0.9)
            updates = _orthogonalise(ahead.flatten(2)).view_as(ahead)
            rate = group["lr"] * 0.2 * kernels[0][0].numel() ** 0.5  # as large a step as AdamW's
            for kernel, update in zip(kernels, updates, strict=True):
                kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.movedim(-1, 1), alpha=rate)
                kernel.grad = None
        super().step()
