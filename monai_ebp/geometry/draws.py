"""The random numbers of both bundles' augmentation. All come from torch's global generator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

__all__ = ["chance", "smooth_noise", "uniform", "uniforms"]


def uniforms(low: float, high: float, *shape: int, device: torch.device | str = "cpu") -> Tensor:
    """Draw a tensor of numbers between ``low`` and ``high``."""
    return torch.empty(shape, device=device).uniform_(low, high)


def uniform(low: float, high: float) -> float:
    """Draw one number."""
    return low + (high - low) * float(torch.rand(()))


def chance(probability: float) -> bool:
    """Toss a weighted coin."""
    return uniform(0, 1) < probability


@lru_cache(maxsize=256)
def _basis(knots: int, size: int, cubic: bool, device: torch.device) -> Tensor:
    units, mode = torch.eye(knots, device=device)[None, None], "bicubic" if cubic else "bilinear"
    return functional.interpolate(units, (knots, size), mode=mode, align_corners=not cubic)[0, 0]


def smooth_noise(
    count: int, knots: Sequence[int], size: Sequence[int], device: torch.device, cubic: bool = False
) -> Tensor:
    """Return (count, *size) maps of normal noise, drawn at ``knots`` along each axis and interpolated between them."""
    noise = torch.randn(count, *knots, device=device)
    for drawn, length in zip(knots, size, strict=True):
        noise = torch.tensordot(noise, _basis(drawn, length, cubic, device), ([1], [0]))
    return noise
