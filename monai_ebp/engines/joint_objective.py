"""Training the parts of one network together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

__all__ = ["JointObjective"]


class JointObjective(nn.Module):
    """Runs each of ``parts``, objectives on the same ``network``, on a step's cases, and merges their losses.

    A part that its config disables arrives as None, and is left out.
    """

    def __init__(self, network: nn.Module, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.parts = network, nn.ModuleList(part for part in parts if part is not None)

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the losses of all parts by name."""
        return {name: loss for part in self.parts for name, loss in part(cases, progress).items()}
