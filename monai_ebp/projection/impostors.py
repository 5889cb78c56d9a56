"""Images that are no frontal film, from which a classifier learns to refuse them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.draws import chance, uniform, uniforms
from monai_ebp.projection.appearance import clouds, reframe, rescale

__all__ = ["FRONTAL", "HALF", "KINDS", "LATERAL", "draw_impostors"]

#: What an image can be taken for. A classifier with fewer outputs takes the last kinds for "something else".
KINDS = (
    "a frontal view",
    "a negative, with dark bones",
    "an X-ray that is turned or upside down",
    "a lateral view",
    "a CT slice",
    "something else",
    "half of a chest",
)
FRONTAL, LATERAL, HALF = 0, 3, 6


def _draw_slice(volume_hu: Tensor, size: int) -> Tensor:
    axis = (0, 0, 1, 2, 2)[int(torch.randint(5, ()))]  # axial ones are the commonest, and coronal the most like a film
    picture = volume_hu.select(axis, int(uniform(0.2, 0.8) * volume_hu.shape[axis]))
    low, high = uniform(-1400, -100), uniform(150, 1500)
    upright = picture.flip(0, 1) if axis == 0 else picture.T.flip(0, 1)
    picture = upright if torch.rand(()) < 0.6 else upright.rot90(int(torch.randint(4, ())))
    return F.interpolate(picture.clamp(low, high)[None, None], (size, size), mode="area")


def _halve(films: Tensor) -> Tensor:
    size = films.shape[-1]
    kept = int(uniform(0.42, 0.58) * size)
    half = films[:, :, :kept] if chance(0.5) else films[:, :, -kept:]
    return F.pad(half, (0, 0, (size - kept) // 2, (size - kept + 1) // 2))


def _turn(films: Tensor) -> Tensor:
    if chance(0.4):
        return films.rot90(int(torch.randint(1, 4, ())), (2, 3))
    angles_deg = (30 + 150 * torch.rand(len(films)) ** 3) * uniforms(-1, 1, len(films)).sign()
    return reframe(films, (1.0, 1.2), 0.0, angles_deg)


def draw_impostors(films: Tensor, laterals: Tensor, volumes_hu: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Images that must be refused as frontal films, and each one's index in :data:`KINDS`.

    Args:
        films: Frontal films (B, 1, columns, rows), to be inverted, turned and cut up.
        laterals: Lateral films of the same size.
        volumes_hu: Scans (Z, X, Y) to take a slice from each.
    """
    size, device, few = films.shape[-1], films.device, (len(laterals) + 1) // 2
    some = films[torch.randint(len(films), (4, len(laterals)), device=device)]
    slices = reframe(rescale(torch.cat([_draw_slice(volume, size) for volume in volumes_hu])), zoom=(0.8, 1.3))
    coarse, fine = (clouds(few, int(size ** float(power)) + 1, size, device) for power in torch.rand(2))
    sharpness, share = torch.rand(2, few, 1, 1, 1, device=device)
    patterns = torch.tanh(coarse * 30**sharpness / 3) + 3 * share**3 * fine
    scraps = reframe(some[2, :few], zoom=(0.15, 0.35), shift=0.65)
    groups = [(1, 1 - some[0, :few]), (2, _turn(some[1])), (LATERAL, laterals), (4, slices), (5, patterns), (5, scraps)]
    groups.append((HALF, _halve(some[3, :few])))
    kinds = torch.tensor([kind for kind, images in groups for _ in range(len(images))])
    return rescale(torch.cat([images for _, images in groups])), kinds.to(device, non_blocking=True)
