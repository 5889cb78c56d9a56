"""Make batches of films (B, 1, columns, rows) look as different as real ones do."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.draws import smooth_noise, uniforms

__all__ = ["clouds", "collimate", "reframe", "rescale", "vary_appearance", "veil"]


def rescale(images: Tensor) -> Tensor:
    """Stretch each image to [0, 1]."""
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return (images - low) / (high - low).clamp(min=1e-6)


def clouds(count: int, knots: int, size: int, device: torch.device) -> Tensor:
    """Smooth normal noise, (count, 1, size, size)."""
    return smooth_noise(count, (knots, knots), (size, size), device, cubic=True)[:, None]


def _blur(images: Tensor, factor: int) -> Tensor:
    return F.interpolate(F.avg_pool2d(images, factor), images.shape[2:], mode="bilinear")


def _equalise(images: Tensor, bins: int = 32) -> Tensor:
    """Flatten the histogram of each image in [0, 1]."""
    places = images.flatten(1) * (bins - 1e-3)
    index = places.long()
    shares = places.new_zeros(len(images), bins).scatter_add_(1, index, torch.ones_like(places)) / places.shape[1]
    return (shares.cumsum(1).gather(1, index) - shares.gather(1, index) * (1 - places.frac())).view_as(images)


def _boxes(centres: Tensor, half_sides: Tensor, size: int) -> Tensor:
    """Masks (B, N, size, size) of boxes (B, N, 2), in coordinates that run from -1 to 1."""
    steps = torch.linspace(-1, 1, size, device=centres.device)
    inside = (steps - centres[..., None]).abs() <= half_sides[..., None]
    return inside[:, :, 0, :, None] & inside[:, :, 1, None, :]


def vary_appearance(films: Tensor, strength: float = 1.0) -> Tensor:
    """Random soft tissue, tone curve, sharpening, blur, lead markers and noise. A share of the films stays plain."""
    count, size, device = len(films), films.shape[-1], films.device
    amount = uniforms(-0.3, 1.5, count, 1, 1, 1, device=device).clamp(0, 1) * strength
    tissue, middle, contrast, gamma, even, local, sharp, soft, noise = torch.rand(9, count, 1, 1, 1, device=device)
    films = rescale(rescale(films) * (1 + 0.12 * amount * tissue * clouds(count, 6, size, device)))
    films = rescale(torch.sigmoid((films - 0.35 - 0.4 * middle) * (0.1 + 12 * amount * contrast)))
    films = films ** (amount * (gamma - 0.5)).exp()
    films = torch.lerp(films, _equalise(films), (amount * (4 * even - 2.5)).clamp(0, 1))
    films = films + amount * (local * (films - _blur(films, 8)) + 2 * sharp * (films - _blur(films, 2)))
    films = torch.lerp(films, _blur(films, 2), (2 * soft - 0.8).clamp(0, 1))
    half_sides = uniforms(-0.1, 0.14, count, 4, 2, device=device) * amount[..., 0] - 1e-3
    markers = _boxes(uniforms(-1, 1, count, 4, 2, device=device), half_sides, size).any(1, keepdim=True)
    films = films.clamp(0, 1) + 0.03 * amount * noise**2 * torch.randn_like(films)
    return rescale(torch.where(markers, 0.4 + 0.7 * tissue, films))


def veil(films: Tensor, strength: float = 1.0) -> Tensor:
    """Lay pale patches and thin lines, as of consolidation and leads, over some films."""
    count, size, device = len(films), films.shape[-1], films.device
    patchy, wired = uniforms(-1.0, 1.0, 2, count, 1, 1, 1, device=device).clamp(min=0) * strength
    patches = (clouds(count, 9, size, device) + 0.3 * clouds(count, 32, size, device) - 0.7).clamp(0, 1)
    lines = (1 - clouds(count, 3, size, device).abs() * size / 4).clamp(min=0)
    return torch.lerp(
        torch.lerp(films, films.clamp(min=0.75), (1.3 * patchy * patches).clamp(max=1)), lines, wired * lines
    )


def collimate(films: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Narrow some square films to an oblong, as padding does, and give a few a margin of any shade.

    ``targets`` (B, 1, ..., columns, rows) are cleared outside.
    """
    count, device = len(films), films.device
    narrowing = uniforms(-0.45, 0.45, count, 1, 1, device=device)
    framed = torch.rand(count, 1, 1, device=device) < 0.1
    half_sides = (1.2 - torch.cat([narrowing, -narrowing], dim=2)).clamp(max=1.01) - 0.1 * framed
    centres = torch.zeros_like(half_sides)
    inside = _boxes(centres, half_sides, films.shape[-1])
    films = rescale(torch.where(inside, films, films.mean((2, 3), keepdim=True)))
    shades = uniforms(0, 1.5, count, 1, 1, 1, device=device).clamp(max=1) * framed[..., None]
    shown = _boxes(centres, half_sides, targets.shape[-1])
    return torch.where(inside, films, shades), targets * (shown[:, :, None] if targets.ndim == 5 else shown)


def reframe(
    images: Tensor, zoom: Sequence[float] = (0.82, 1.18), shift: float = 0.1, turn_deg: Tensor | None = None
) -> Tensor:
    """Show a random part of each image, stretched and turned; ``zoom`` is the share of its side.

    ``turn_deg`` gives each image's angle. By default most are small, and none is over 20 degrees.
    """
    count = len(images)
    angles = (20 * uniforms(-1, 1, count) ** 5 if turn_deg is None else turn_deg).deg2rad()
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(count, 2, 2)
    stretches = torch.eye(2) + uniforms(-1, 1, count, 2, 2) * torch.tensor([[0.1, 0.04], [0.04, 0.1]])
    linear = turns @ stretches * uniforms(zoom[0], zoom[1], count, 1, 1)
    matrices = torch.cat([linear, uniforms(-shift, shift, count, 2, 1)], dim=2).to(images.device, non_blocking=True)
    return F.grid_sample(images, F.affine_grid(matrices, list(images.shape), align_corners=False), align_corners=False)
