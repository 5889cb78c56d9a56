"""Convolutions in 8-bit integers, which x86 processors do at least twice as fast as in floats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

__all__ = ["EightBitKernel", "eight_bit_convolutions", "in_eight_bits"]

_LARGEST_WEIGHT = 63
"""Without VNNI instructions two products are summed in 16 bits, which larger weights could overflow."""
_wanted = ContextVar("eight_bit_convolutions", default=False)


@cache
def _suited() -> bool:
    """Whether this is an x86 processor, and oneDNN's operators, which torch keeps for its compiler, work as here."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    try:
        sums = EightBitKernel(torch.ones(1, 1, 3, 3, 3), torch.zeros(1))(torch.ones(1, 1, 2, 2, 2), False)
    except (AttributeError, RuntimeError):
        return False
    return bool((sums - 8).abs().max() < 0.1)


@contextmanager
def eight_bit_convolutions(wanted: bool = True) -> Iterator[None]:
    """Let the default model's inner convolutions round their inputs and weights, where the processor gains by it."""
    token = _wanted.set(wanted and _suited())
    try:
        yield
    finally:
        _wanted.reset(token)


def in_eight_bits(x: Tensor) -> bool:
    """Whether ``x`` is to be convolved in integers."""
    return _wanted.get() and x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()


class EightBitKernel:
    """A 2D or 3D kernel of side 3, with a scale for each output channel. Each input is scaled by its own range."""

    def __init__(self, kernel: Tensor, bias: Tensor) -> None:
        dims = kernel.ndim - 2
        self.bias, self.geometry = bias, ([1] * dims, [0] * dims, [1] * dims, 1)
        self.scales = kernel.flatten(1).abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        rounded = (kernel / self.scales.view(-1, *[1] * (dims + 1))).round_()
        self.sums, self.zeros = rounded.flatten(1).sum(1) * self.scales, torch.zeros_like(bias, dtype=torch.long)
        self.packed = torch.ops.onednn.qconv_prepack(rounded.to(torch.int8), self.scales, 1.0, 0, *self.geometry, None)

    def __call__(self, x: Tensor, wrap: bool) -> Tensor:
        """Convolve with a border of zeros; with ``wrap``, the first and last columns are neighbours."""
        x = x.movedim(1, -1)
        low, high = (float(each) for each in x.aminmax())
        if not math.isfinite(high - low):  # the weights have diverged
            return x.new_full((*x.shape[:-1], len(self.bias)), torch.nan).movedim(-1, 1)
        scale = max(max(high, 0) - min(low, 0), 1e-6) / 254
        zero = math.ceil(max(-low, 0) / scale)
        # oneDNN is a third slower with a zero point of its own, so the border and the bias stand in for one.
        rounded = torch.full((len(x), *(size + 2 for size in x.shape[1:-1]), x.shape[-1]), zero, dtype=torch.uint8)
        rounded[:, *[slice(1, -1)] * (x.ndim - 2)] = torch.add(zero + 0.5, x, alpha=1 / scale)
        if wrap:
            rounded[..., 0, :], rounded[..., -1, :] = rounded[..., -2, :], rounded[..., 1, :]
        weights = (self.packed, self.scales, self.zeros, self.bias - zero * scale * self.sums)
        return torch.ops.onednn.qconv_pointwise(
            rounded.movedim(-1, 1), scale, 0, *weights, *self.geometry, 1.0, 0, torch.float32, "none", [], ""
        )
