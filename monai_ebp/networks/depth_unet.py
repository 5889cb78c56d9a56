"""A one-view X-ray network: a 2D U-Net whose output channels are depth."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.nets import DynUNet
from torch import Tensor, nn

from monai_ebp.losses.sampled_likelihood import sampled_likelihood_loss
from monai_ebp.networks.unprojector import Unprojector

__all__ = ["DepthUNet", "draw_logits", "spread_loss"]

_CERTAIN_LOGIT, _STRAY_WEIGHT = 5.0, 0.003


def spread_loss(logits: Tensor, factors: Tensor, targets: Tensor) -> Tensor:
    """Fits ``factors`` (B, rank, depth, columns, rows) on their own grid, four times coarser than ``logits``."""
    thinned: Any = (..., *[slice(2, None, 4)] * 3)
    mean = logits.detach()[thinned]
    # The likelihood heeds only the best sample, so the others would be free to fill the air round the structure.
    stray = (factors.square().sum(1, keepdim=True) * (mean.abs() > _CERTAIN_LOGIT)).mean()
    return sampled_likelihood_loss(mean, factors, targets[thinned]) + _STRAY_WEIGHT * stray


def draw_logits(logits: Tensor, factors: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Samples for one case. They come in opposite pairs, so an even number has the same mean mask for every seed."""
    factors = F.interpolate(factors, scale_factor=4.0, mode="trilinear")
    noise = torch.randn((count + 1) // 2, factors.shape[1], generator=generator).to(factors)
    noise = torch.cat([noise, -noise])[:count]
    return torch.addmm(logits.flatten(1), noise, factors[0].flatten(1)).view(count, *logits.shape[1:])


class DepthUNet(Unprojector):
    """Predicts a Gaussian of low rank over all logits (Monteiro et al. 2020), so samples cost one matrix product.

    Args:
        size: The side of the output. Films are twice as large.
        width: The channels at the finest level, a multiple of 8.
        rank: The number of independent ways in which samples differ.
        shared: See :class:`~monai_ebp.networks.unprojector.Unprojector`.
    """

    def __init__(self, size: int = 64, width: int = 32, rank: int = 8, **shared: Any) -> None:
        super().__init__({"width": width, "rank": rank}, 2 * size, 2 * width, size, **shared)
        self.rank = rank
        levels = max(size.bit_length() - 2, 3)  # down to 4 x 4, which sees the whole film
        steps = torch.linspace(-1, 1, size)
        self.position: Tensor
        self.register_buffer("position", torch.stack(torch.meshgrid(steps, steps, indexing="ij"))[None], False)
        self.stem = nn.Conv2d(1, width - 2, 6, 2, 2)
        self.body = self._make_body(width, levels)
        self.mean = nn.Conv2d(2 * width, size, 1)
        self.factors = nn.Conv2d(2 * width, rank * size // 4, 1)

    def _make_body(self, width: int, levels: int) -> nn.Module:
        return DynUNet(
            spatial_dims=2,
            in_channels=width,
            out_channels=2 * width,
            kernel_size=[3] * levels,
            strides=[1] + [2] * (levels - 1),
            upsample_kernel_size=[2] * (levels - 1),
            filters=[width * (level + 2) // 2 for level in range(levels)],
            norm_name=("group", {"num_groups": 4}),
            res_block=True,
        )

    def _embed(self, films: Tensor) -> Tensor:
        stem = F.leaky_relu(self.stem(2 * films - 1), 0.1)
        return torch.cat([stem, self.position.to(stem.dtype).expand(films.shape[0], -1, -1, -1)], dim=1)

    def film_features(self, films: Tensor) -> Tensor:
        return F.leaky_relu(self.body(self._embed(films)), 0.1)

    def _mean_logits(self, features: Tensor) -> Tensor:
        return (4 * self.mean(features) - 2)[:, None]

    def _factors(self, features: Tensor) -> Tensor:
        """(B, rank, depth, columns, rows), four times coarser than the output."""
        return self.factors(F.avg_pool2d(features, 4)).unflatten(1, (self.rank, -1))

    def forward(self, films: Tensor) -> Tensor:
        return self._mean_logits(self.film_features(films))

    def fit(self, films: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        features = self.film_features(films)
        logits = self._mean_logits(features)
        return logits, {"spread": spread_loss(logits, self._factors(features.detach()), targets)}

    def sample(self, film: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        features = self.film_features(film)
        return draw_logits(self._mean_logits(features), self._factors(features), count, generator)
