"""The default loss on shell steps."""

from __future__ import annotations

from torch import Tensor, nn

__all__ = ["RobustStepLoss", "error_loss"]


class RobustStepLoss(nn.Module):
    """Absolute error that flattens beyond ``scale_mm``, so that rays which graze the organ do not swamp the rest."""

    def __init__(self, scale_mm: float = 3.0) -> None:
        super().__init__()
        self.scale_mm = scale_mm

    def forward(self, step_mm: Tensor, true_step_mm: Tensor) -> Tensor:
        """Return the mean loss, in about millimetres."""
        return ((step_mm - true_step_mm).abs() / self.scale_mm).log1p().mean() * self.scale_mm


def error_loss(error_mm: Tensor, miss_mm: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood, least where ``error_mm`` is the expected size of the miss."""
    return (miss_mm.detach().abs() / error_mm + error_mm.log()).mean()
