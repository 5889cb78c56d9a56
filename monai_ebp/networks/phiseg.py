"""The unprojection paper's 2D-3D PhiSeg (its section 3.2)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from monai_ebp.networks.unet_2d3d import (
    SAMPLES_AT_ONCE,
    Decoder3d,
    Encoder,
    depth_strides,
    lay_channels_last,
    two_convs,
)
from monai_ebp.networks.unprojector import Unprojector

__all__ = ["Distillation", "Fusion", "LatentHierarchy", "PhiSeg2d3d"]


class Distillation(nn.Module):
    """The inverse of structural reconstruction: five convolutions from a mask of depth ``size`` to 2D features."""

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for layer, stride in enumerate(depth_strides(size)):
            shrink = nn.Conv3d(channels if layer else 1, channels, (stride, 3, 3), (stride, 1, 1), (0, 1, 1))
            layers += [shrink, nn.GroupNorm(1, channels), nn.LeakyReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, masks: Tensor) -> Tensor:
        return self.layers(masks)[:, :, 0]


class LatentHierarchy(nn.Module):
    """The prior or the posterior: 2D Gaussian latents at each resolution, each conditioned on the coarser one."""

    def __init__(self, channels: int, widths: Sequence[int], latents: int) -> None:
        super().__init__()
        self.encoder = Encoder(2, channels, widths)
        self.heads = nn.ModuleList(
            nn.Sequential(two_convs(2, width + (latents if level else 0), width), nn.Conv2d(width, 2 * latents, 1))
            for level, width in enumerate(widths[::-1])
        )

    def forward(
        self, images: Tensor, noisy: bool, given: list[Tensor] | None = None, generator: torch.Generator | None = None
    ) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
        """The latents, coarsest first, and their means and deviations. ``given`` latents replace drawn ones."""
        features = self.encoder(images)
        latents: list[Tensor] = []
        gaussians: list[tuple[Tensor, Tensor]] = []
        for level, head in enumerate(self.heads):
            inputs = features[level]
            if level > 0:
                inputs = torch.cat([inputs, F.interpolate(latents[-1], scale_factor=2.0, mode="bilinear")], dim=1)
            mean, raw = head(inputs).float().chunk(2, dim=1)
            deviation = F.softplus(raw - 1) + 1e-3
            gaussians.append((mean, deviation))
            if given is not None:
                latents.append(given[level])
            elif noisy:
                latents.append(mean + deviation * torch.randn(mean.shape, generator=generator).to(mean))
            else:
                latents.append(mean)
        return latents, gaussians


class Fusion(nn.Module):
    """Refines the likelihood network's logits, s, with features of the film, to give s'."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.film = nn.Sequential(nn.Conv2d(1, channels - 1, 3, padding=1), nn.LeakyReLU())
        self.mix = nn.Sequential(nn.Conv3d(channels, channels, 3, padding=1), nn.LeakyReLU(), nn.Conv3d(channels, 1, 1))

    def forward(self, logits: Tensor, films: Tensor) -> Tensor:
        details = self.film(films)[:, :, None].expand(-1, -1, logits.shape[2], -1, -1)
        return logits + self.mix(torch.cat([logits, details], dim=1))


class PhiSeg2d3d(Unprojector):
    """A 2D prior and posterior over four levels of latents, and a 3D likelihood network.

    Only :meth:`fit` sees a target, and only it runs the posterior.

    Args:
        size: The side of the film and of the output.
        width: The channels at the finest level; they double with each level.
        latents: The latent channels at each level.
        fusion: Whether the fusion module follows the likelihood network.
        shared: See :class:`~monai_ebp.networks.unprojector.Unprojector`.
    """

    def __init__(self, size: int = 64, width: int = 16, latents: int = 7, fusion: bool = True, **shared: Any) -> None:
        super().__init__({"width": width, "latents": latents, "fusion": fusion}, size, width, size, **shared)
        widths = [width * 2**level for level in range(4)]
        self.prior = LatentHierarchy(1, widths, latents)
        self.distillation = Distillation(size, width // 2)
        self.posterior = LatentHierarchy(1 + width // 2, widths, latents)
        self.bottom = two_convs(3, latents + 1, widths[-1])
        self.likelihood = Decoder3d(widths[::-1], [latents + 1] * 3)
        self.head = nn.Conv3d(width, 1, 1)
        with torch.no_grad():  # on normalised features, small weights cannot be sure of any voxel
            self.head.weight.copy_(4 / width**0.5 * (-1) ** torch.arange(width).view_as(self.head.weight))
        self.fusion = Fusion(width // 2) if fusion else None
        lay_channels_last(self)

    def _decode(self, latents: list[Tensor]) -> Tensor:
        """Repeat each 2D latent in depth, beside a channel that says how deep, and run the likelihood network."""
        volumes: list[Tensor] = []
        for latent in latents:
            count, _, side, _ = latent.shape
            depth = torch.linspace(-2, 2, side, device=latent.device).view(1, 1, side, 1, 1)
            repeated = latent[:, :, None].expand(-1, -1, side, -1, -1)
            volumes.append(torch.cat([repeated, depth.expand(count, 1, side, side, side)], dim=1))
        return self.likelihood(self.bottom(volumes[0]), volumes[1:])

    def _logits(self, latents: list[Tensor], films: Tensor) -> Tensor:
        logits = self.head(self._decode(latents)) - 2  # most voxels are background
        if self.fusion is not None:
            logits = self.fusion(logits, films)
        return logits

    def forward(self, films: Tensor) -> Tensor:
        return self._logits(self.prior(films, False)[0], films)

    def film_features(self, films: Tensor) -> Tensor:
        return self._decode(self.prior(films, self.training)[0]).mean(2)

    def fit(self, films: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The extra loss is the KL divergence per voxel, which with cross-entropy makes the evidence lower bound."""
        latents, posteriors = self.posterior(torch.cat([films, self.distillation(targets)], dim=1), True)
        _, priors = self.prior(films, False, latents)
        divergences = [  # `False` skips validation, which would wait for the GPU
            kl_divergence(Normal(mean, std, False), Normal(prior_mean, prior_std, False)).sum()
            for (mean, std), (prior_mean, prior_std) in zip(posteriors, priors, strict=True)
        ]
        if self.settings["reconstructs"]:
            # Redrawing decodes the prior's latents. If masks were decoded from the posterior's alone, the decoder would
            # learn to tell the two apart and draw no mask at inference, so half of the masks come from the prior.
            from_prior = torch.rand(len(films), 1, 1, 1, device=films.device) < 0.5
            latents = [torch.where(from_prior, *pair) for pair in zip(self.prior(films, True)[0], latents, strict=True)]
        return self._logits(latents, films), {"divergence": torch.stack(divergences).sum() / targets.numel()}

    def sample(self, film: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        batches = film.expand(count, -1, -1, -1).split(SAMPLES_AT_ONCE)
        return torch.cat([self._logits(self.prior(films, True, None, generator)[0], films) for films in batches])
