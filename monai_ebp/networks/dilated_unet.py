"""The 2D network of Ni et al., "Elastic Boundary Projection for 3D Medical Image Segmentation" (CVPR 2019)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

__all__ = ["DilatedResidualUNet"]


class _ResidualBlock(nn.Module):
    """Three 2-group convolutions of dilation 2, with the short residual connection round them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [nn.Conv2d(width, width, kernel_size=3, padding=2, dilation=2, groups=2) for _ in range(3)]
        for layer in layers[:-1]:  # the last keeps torch's smaller weights, so that blocks start near the identity
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.convolutions = nn.Sequential(*(part for layer in layers for part in (nn.ReLU(), layer)))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.convolutions(features)


class DilatedResidualUNet(nn.Module):
    """A U-Net of 2-group dilated residual blocks that maps a sampled shell to the step along each of its rays.

    The first half of the input channels (boundary samples and directions) feeds one group, the second half (inner
    samples and directions) the other. The groups mix where the resolution changes. With the defaults it has
    2.3 M weights. It has no normalisation.

    Args:
        in_channels: an even number; the paper has 5 + 3 boundary channels, then 5 + 3 inner ones.
        out_channels: values predicted for each ray.
        widths: even channel counts, from full resolution down. Each after the first adds a down and an up block.
    """

    def __init__(
        self, in_channels: int = 16, out_channels: int = 1, widths: Sequence[int] = (16, 64, 128, 256)
    ) -> None:
        super().__init__()
        if len(widths) < 2 or any(count % 2 for count in (in_channels, *widths)):
            raise ValueError(
                f"Two groups need even channel counts and two or more widths; got in_channels={in_channels}, "
                f"widths={list(widths)}."
            )
        self.coarsest_stride = 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(in_channels, widths[0], kernel_size=3, padding=1, groups=2)
        self.down_blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, kernel_size=2, stride=2), _ResidualBlock(coarse))
            for fine, coarse in pairwise(widths)
        )
        rising = list(pairwise(reversed(widths)))
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, kernel_size=4, stride=2, padding=1) for coarse, fine in rising
        )
        self.up_blocks = nn.ModuleList(_ResidualBlock(fine) for _, fine in rising)
        self.head = nn.Conv2d(widths[0], out_channels, kernel_size=1)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        """Map (N, in_channels, polar, azimuth) to (N, out_channels, polar, azimuth), for a grid of any size."""
        polar, azimuth = samples.shape[-2:]
        padding = [0, -azimuth % self.coarsest_stride, 0, -polar % self.coarsest_stride]
        features = self.stem(nn.functional.pad(samples, padding))
        long_residuals = []
        for block in self.down_blocks:
            long_residuals.append(features)
            features = block(features)
        for upsample, block in zip(self.upsamplers, self.up_blocks):  # noqa: B905  (TorchScript has no `strict`)
            features = block(upsample(features) + long_residuals.pop())
        return self.head(features)[:, :, :polar, :azimuth]
