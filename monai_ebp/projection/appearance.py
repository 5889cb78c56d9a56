"""Make batches of films (B, 1, columns, rows) look as different as real ones do, and make images that are no films."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.draws import smooth_noise, uniform, uniforms

__all__ = ["KINDS", "collimate", "draw_impostors", "reframe", "rescale", "vary_appearance"]

#: What an image can be taken for. Only the first is unprojected.
KINDS = (
    "a frontal film",
    "a negative, with dark bones",
    "a film that is upside down or on its side",
    "a lateral film",
    "a CT slice",
    "something else",
)


def rescale(images: Tensor) -> Tensor:
    """Stretch each image to [0, 1]."""
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return (images - low) / (high - low).clamp(min=1e-6)


def _clouds(count: int, knots: int, size: int, device: torch.device) -> Tensor:
    return smooth_noise(count, (knots, knots), (size, size), device, cubic=True)[:, None]


def _blur(images: Tensor, factor: int) -> Tensor:
    return F.interpolate(F.avg_pool2d(images, factor), images.shape[2:], mode="bilinear")


def _boxes(centres: Tensor, half_sides: Tensor, size: int) -> Tensor:
    """Masks (B, N, size, size) of boxes (B, N, 2), in coordinates that run from -1 to 1."""
    steps = torch.linspace(-1, 1, size, device=centres.device)
    inside = (steps - centres[..., None]).abs() <= half_sides[..., None]
    return inside[:, :, 0, :, None] & inside[:, :, 1, None, :]


def vary_appearance(films: Tensor, strength: float = 1.0) -> Tensor:
    """Random soft tissue, tone curve, sharpening, blur, lead markers and noise. A share of the films stays plain."""
    count, size, device = len(films), films.shape[-1], films.device
    amount = uniforms(-0.3, 1.5, count, 1, 1, 1, device=device).clamp(0, 1) * strength
    tissue, middle, contrast, gamma, local, sharp, soft, noise = torch.rand(8, count, 1, 1, 1, device=device)
    films = rescale(rescale(films) * (1 + 0.12 * amount * tissue * _clouds(count, 6, size, device)))
    films = rescale(torch.sigmoid((films - 0.35 - 0.4 * middle) * (0.1 + 12 * amount * contrast)))
    films = films ** (amount * (gamma - 0.5)).exp()
    films = films + amount * (local * (films - _blur(films, 8)) + 2 * sharp * (films - _blur(films, 2)))
    films = torch.lerp(films, _blur(films, 2), (2 * soft - 0.8).clamp(0, 1))
    half_sides = uniforms(-0.1, 0.14, count, 4, 2, device=device) * amount[..., 0] - 1e-3
    markers = _boxes(uniforms(-1, 1, count, 4, 2, device=device), half_sides, size).any(1, keepdim=True)
    films = films.clamp(0, 1) + 0.03 * amount * noise**2 * torch.randn_like(films)
    return rescale(torch.where(markers, 0.4 + 0.7 * tissue, films))


def collimate(films: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Narrow some square films to an oblong, as a film of another aspect ratio looks once it is padded."""
    narrowing = uniforms(-0.45, 0.45, len(films), 1, 1, device=films.device)
    half_sides = (1.2 - torch.cat([narrowing, -narrowing], dim=2)).clamp(max=1.01)
    centres = torch.zeros_like(half_sides)
    inside = _boxes(centres, half_sides, films.shape[-1])
    films = rescale(torch.where(inside, films, films.mean((2, 3), keepdim=True))) * inside
    return films, targets * _boxes(centres, half_sides, targets.shape[-1])[:, :, None]


def reframe(images: Tensor, zoom: Sequence[float] = (0.8, 1.15), shift: float = 0.12) -> Tensor:
    """Show a random part of each image, slightly turned and stretched; ``zoom`` is the share of its side."""
    count = len(images)
    linear = (torch.eye(2) + uniforms(-0.1, 0.1, count, 2, 2)) * uniforms(zoom[0], zoom[1], count, 1, 1)
    matrices = torch.cat([linear, uniforms(-shift, shift, count, 2, 1)], dim=2).to(images.device, non_blocking=True)
    return F.grid_sample(images, F.affine_grid(matrices, list(images.shape), align_corners=False), align_corners=False)


def _draw_slice(volume_hu: Tensor, size: int) -> Tensor:
    axis = (0, 0, 1, 2, 2)[int(torch.randint(5, ()))]  # axial ones are the commonest, and coronal the most like a film
    picture = volume_hu.select(axis, int(uniform(0.2, 0.8) * volume_hu.shape[axis]))
    low, high = uniform(-1400, -100), uniform(150, 1500)
    upright = picture.flip(0, 1) if axis == 0 else picture.T.flip(0, 1)
    picture = upright if torch.rand(()) < 0.6 else upright.rot90(int(torch.randint(4, ())))
    return F.interpolate(picture.clamp(low, high)[None, None], (size, size), mode="area")


def draw_impostors(films: Tensor, laterals: Tensor, volumes_hu: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Images that must be refused, and each one's index in :data:`KINDS`.

    Args:
        films: Frontal films, to be inverted, turned and cut up.
        laterals: Lateral films of the same size.
        volumes_hu: Scans (Z, X, Y) to take a slice from each.
    """
    size, device = films.shape[-1], films.device
    some = films[torch.randint(len(films), (3, len(laterals)), device=device)]
    turned = (some[1].flip(3), some[1].transpose(2, 3), some[1].transpose(2, 3).flip(2))[int(torch.randint(3, ()))]
    slices = reframe(rescale(torch.cat([_draw_slice(volume, size) for volume in volumes_hu])), zoom=(0.8, 1.3))
    knots = (int(size ** float(power)) + 1 for power in torch.rand(2))
    coarse, fine = (_clouds(len(laterals), count, size, device) for count in knots)
    sharpness, share = torch.rand(2, len(laterals), 1, 1, 1, device=device)
    patterns = torch.tanh(coarse * 30**sharpness / 3) + 3 * share**3 * fine
    scraps = reframe(some[2], zoom=(0.15, 0.35), shift=0.65)
    groups = [(1, 1 - some[0]), (2, turned), (3, laterals), (4, slices), (5, patterns), (5, scraps)]
    kinds = torch.tensor([kind for kind, images in groups for _ in range(len(images))])
    return rescale(torch.cat([images for _, images in groups])), kinds.to(device, non_blocking=True)
