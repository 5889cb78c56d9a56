"""A small residual U-Net, which serves as the 2D shell network and as the body of the 3D locator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import no_type_check
from weakref import WeakKeyDictionary

import torch
from monai.networks.layers import Conv, Norm
from torch import Tensor, nn
from torch.nn import functional

from monai_ebp.networks.eight_bit import EightBitKernel, in_eight_bits

__all__ = ["CompactUNet", "convolution", "settle_norms"]

_kernels: WeakKeyDictionary[nn.Module, tuple[Tensor, EightBitKernel]] = WeakKeyDictionary()


class _NormedConvolution(nn.Sequential):
    """A convolution, batch norm and ReLU. In eval mode the norm is folded into the kernel, which saves a pass."""

    @no_type_check  # TorchScript allows the two layers neither a cast nor a name
    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self[1](self[0](x)).relu_()
        kernel, bias = self.folded()
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
            if x.ndim == 5 and x.is_cpu and torch.backends.mkldnn.is_available():
                # For one small volume torch would choose its own convolution, which takes three times as long.
                return torch.mkldnn_convolution(x, kernel, bias, self[0].padding, self[0].stride, (1, 1, 1), 1).relu_()
        return self[0]._conv_forward(x, kernel, bias).relu_()

    @no_type_check
    def folded(self) -> tuple[Tensor, Tensor]:
        scale = self[1].weight * (self[1].running_var + self[1].eps).rsqrt()
        kernel = self[0].weight * scale.view([-1] + [1] * (self[0].weight.ndim - 1))
        return kernel, self[1].bias - scale * self[1].running_mean


def convolution(dims: int, in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Return a convolution that divides the size by ``stride``, with batch norm and ReLU."""
    layer = Conv[Conv.CONV, dims](in_channels, out_channels, kernel, stride, (kernel - stride) // 2, bias=False)
    return _NormedConvolution(layer, Norm[Norm.BATCH, dims](out_channels))


def settle_norms(network: nn.Module, progress: float) -> None:
    """Keep batch norm fixed for the last fifth of training, as it is at inference. Small batches differ too much."""
    network.train(progress < 0.8)


class _Residual(nn.Module):
    def __init__(self, dims: int, channels: int, wrap: bool) -> None:
        super().__init__()
        self.wrap = wrap
        self.body = convolution(dims, channels, channels, 3)
        if wrap:
            self.body[0] = nn.Conv2d(channels, channels, 3, padding=(1, 0), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not self.training and in_eight_bits(x):
                return self._eight_bit_kernel()(x, self.wrap).relu_().add_(x)
        return x + self.body(torch.cat([x[..., -1:], x, x[..., :1]], -1) if self.wrap else x)

    @torch.jit.unused
    @no_type_check
    def _eight_bit_kernel(self):
        convolution, norm = self.body
        # A fused optimiser does not count its changes in a tensor's version, so the values themselves are compared.
        state = torch.cat(
            [convolution.weight[:, 0].flatten(), norm.weight, norm.bias, norm.running_mean, norm.running_var]
        )
        if (kept := _kernels.get(self)) is None or not kept[0].equal(state):
            kept = _kernels[self] = state, EightBitKernel(*self.body.folded())
        return kept[1]


class CompactUNet(nn.Module):
    """Maps ``widths[0]`` channels to as many, at the same size. Each side must divide by ``2 ** (levels - 1)``.

    Args:
        dims: 2 or 3.
        widths: channels at each level.
        depths: residual convolutions at each level, shared between the way down and the way up.
        wrap: join the first and last columns of a 2D image, as the azimuth of a shell does.
    """

    def __init__(self, dims: int, widths: Sequence[int], depths: Sequence[int], wrap: bool = False) -> None:
        super().__init__()
        blocks = [_Residual(dims, widths[0], wrap) for _ in range(depths[0])]
        self.before, self.after = nn.Sequential(*blocks[: depths[0] // 2]), nn.Sequential(*blocks[depths[0] // 2 :])
        self.below = None
        if len(widths) > 1:
            self.below = nn.Sequential(
                convolution(dims, widths[0], widths[1], 2, 2),
                CompactUNet(dims, widths[1:], depths[1:], wrap),
                Conv[Conv.CONV, dims](widths[1], widths[0], 1),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        if self.below is not None:
            x = functional.interpolate(self.below(x), scale_factor=2.0).add_(x)
        return self.after(x)
