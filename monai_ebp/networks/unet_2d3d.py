"""The unprojection paper's 2D-3D U-Net (its section 3.1): deterministic, with MC dropout, or with DropBlock."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.blocks import Convolution
from torch import Tensor, nn

from monai_ebp.networks.unprojector import Unprojector

__all__ = ["Decoder3d", "DropBlock", "Encoder", "StructuralReconstruction", "UNet2d3d", "depth_strides", "two_convs"]

#: Samples that a 3D decoder takes at once, which bounds its memory.
SAMPLES_AT_ONCE = 8


def two_convs(dims: int, before: int, after: int) -> nn.Sequential:
    """One level of a U-Net: two convolutions with kernels of side 3."""
    layers = {"act": ("leakyrelu", {"inplace": True}), "norm": ("instance", {"affine": True}), "bias": False}
    return nn.Sequential(Convolution(dims, before, after, **layers), Convolution(dims, after, after, **layers))  # type: ignore[arg-type]


def lay_channels_last(network: nn.Module) -> None:
    """Store a network's 3D kernels in the layout in which convolutions are fastest."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def depth_strides(size: int) -> list[int]:
    """Five strides whose product is ``size``, a power of two."""
    doublings = size.bit_length() - 1
    return [2 ** ((doublings + 4 - layer) // 5) for layer in range(5)]


class StructuralReconstruction(nn.Module):
    """Five transposed convolutions that give a film (B, 1, columns, rows) a depth of ``size``."""

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for layer, stride in enumerate(depth_strides(size)):
            grow = nn.ConvTranspose3d(channels if layer else 1, channels, (stride, 3, 3), (stride, 1, 1), (0, 1, 1))
            layers += [grow, nn.InstanceNorm3d(channels, affine=True), nn.LeakyReLU(inplace=True)]
        self.layers = nn.Sequential(*layers)

    def forward(self, films: Tensor) -> Tensor:
        return self.layers(films[:, :, None])


class DropBlock(nn.Module):
    """Zeroes about a ``share`` of each 3D feature map in cubes of odd side ``block``; 1 is plain dropout."""

    def __init__(self, share: float, block: int) -> None:
        super().__init__()
        self.share, self.block = float(share), block

    def forward(self, features: Tensor, active: bool, generator: torch.Generator | None = None) -> Tensor:
        if not active or self.share == 0.0:
            return features
        seeds = 1 - (1 - self.share) ** (1 / self.block**3)
        count, channels, depth, columns, rows = features.shape
        device = features.device if generator is None else torch.device("cpu")
        draws = torch.rand([count, depth, columns, rows, channels], generator=generator, device=device)
        dropped = (draws < seeds).to(features).movedim(-1, 1)
        if self.block > 1:
            for kernel in [[self.block, 1, 1], [1, self.block, 1], [1, 1, self.block]]:
                dropped = F.max_pool3d(dropped, kernel, [1, 1, 1], [side // 2 for side in kernel])
        return features * (1 - dropped) / (1 - self.share)


class Encoder(nn.Module):
    """A U-Net's encoding path in 2D or 3D. It returns every level's features, coarsest first."""

    def __init__(self, dims: int, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        pool = nn.MaxPool3d if dims == 3 else nn.MaxPool2d
        deeper = (nn.Sequential(pool(2), two_convs(dims, *pair)) for pair in pairwise(widths))
        self.levels = nn.ModuleList([two_convs(dims, channels, widths[0]), *deeper])

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for level in self.levels:
            features = level(features)
            outputs.insert(0, features)
        return outputs


class Decoder3d(nn.Module):
    """A 3D U-Net's decoding path. Widths and skips are listed coarsest first; for the rest see `UNet2d3d`."""

    def __init__(
        self, widths: Sequence[int], skips: Sequence[int], dropout: float = 0.0, block: int = 1, noisy_levels: int = 3
    ) -> None:
        super().__init__()
        self.noisy_levels = noisy_levels
        self.ups = nn.ModuleList(nn.ConvTranspose3d(before, after, 2, 2) for before, after in pairwise(widths))
        self.levels = nn.ModuleList(
            two_convs(3, width + skip, width) for width, skip in zip(widths[1:], skips, strict=True)
        )
        self.drop = DropBlock(dropout, block)

    def forward(
        self, features: Tensor, skips: list[Tensor], noisy: bool = False, generator: torch.Generator | None = None
    ) -> Tensor:
        for index, (up, level) in enumerate(zip(self.ups, self.levels)):  # noqa: B905 (TorchScript has no strict)
            features = level(torch.cat([up(features), skips[index]], dim=1))
            features = self.drop(features, noisy and index < self.noisy_levels, generator)
        return features


class UNet2d3d(Unprojector):
    """The structural reconstruction module and a 3D U-Net of four levels.

    Args:
        size: The side of the film and of the output.
        width: The channels at the finest level; they double with each level.
        dropout: The share of the decoder's features dropped in training and in sampling. 0 is deterministic.
        block: The side of the dropped cubes: 1 for MC dropout, more for DropBlock.
        noisy_levels: How many of the decoder's three levels drop features, from the coarsest. In a narrow network the
            finest has too few to spare, and its noise shrinks the mask.
        shared: See :class:`~monai_ebp.networks.unprojector.Unprojector`.
    """

    def __init__(
        self,
        size: int = 64,
        width: int = 16,
        dropout: float = 0.0,
        block: int = 1,
        noisy_levels: int = 3,
        **shared: Any,
    ) -> None:
        settings = {"width": width, "dropout": dropout, "block": block, "noisy_levels": noisy_levels}
        super().__init__(settings, size, width, size, **shared)
        widths = [width * 2**level for level in range(4)]
        self.structure = StructuralReconstruction(size, width // 2)
        self.encoder = Encoder(3, width // 2, widths)
        self.decoder = Decoder3d(widths[::-1], widths[-2::-1], dropout, block, noisy_levels)
        self.head = nn.Conv3d(width, 1, 1)
        lay_channels_last(self)

    def _decode(self, levels: list[Tensor], noisy: bool, generator: torch.Generator | None = None) -> Tensor:
        return self.decoder(levels[0], levels[1:], noisy, generator)

    def _logits(self, features: Tensor) -> Tensor:
        return self.head(features) - 2  # most voxels are background

    def forward(self, films: Tensor) -> Tensor:
        return self._logits(self._decode(self.encoder(self.structure(films)), self.training))

    def film_features(self, films: Tensor) -> Tensor:
        return self._decode(self.encoder(self.structure(films)), self.training).mean(2)

    def sample(self, film: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        levels = self.encoder(self.structure(film))
        if self.decoder.drop.share == 0:
            return self._logits(self._decode(levels, False)).expand(count, -1, -1, -1, -1)
        batches = zip(*(level.expand(count, -1, -1, -1, -1).split(SAMPLES_AT_ONCE) for level in levels), strict=True)
        return torch.cat([self._logits(self._decode(list(batch), True, generator)) for batch in batches])
