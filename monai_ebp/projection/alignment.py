"""Bring a lateral view into the frame of a frontal one, by the structure's thickness in each.

Maps are (B, columns, rows). Lengths are in halves of a map's side, so that each map runs from -1 to 1.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = ["align_lateral", "bow", "depth_in_chest"]

_FAINT = 0.02  # a thickness, as a share of the film's width, that counts for nothing
_HEIGHT_WEIGHT = 0.35  # of the scale that the heights give, which a breath changes, beside the one that the files state
_DOUBTFUL, _WRONG = 0.15, 0.3  # differences in log scale between which the stated one loses its weight


def _centres(like: Tensor) -> Tensor:
    return (2 * torch.arange(like.shape[-1], device=like.device) + 1) / like.shape[-1] - 1


def _mass(thickness: Tensor) -> Tensor:
    return (thickness - _FAINT).clamp(min=1e-7)


def _moments(profiles: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation of the position along the last axis."""
    shares, steps = profiles / profiles.sum(-1, keepdim=True), _centres(profiles)
    mean = (shares * steps).sum(-1)
    return mean, ((shares * (steps - mean[..., None]).square()).sum(-1) + 1e-4).sqrt()


def align_lateral(maps: Tensor, lateral: Tensor, frontal: Tensor, stated: Tensor) -> tuple[Tensor, Tensor]:
    """Resample ``maps`` (B, C, columns, rows) of a lateral view, whose patient faces left, as (B, C, depth, rows).

    The structure gets the place and the height that it has in the frontal view, and is centred in depth.

    Args:
        maps: What is to be resampled.
        lateral: The structure's thickness in that view.
        frontal: Its thickness in the frontal view.
        stated: (B,) the lateral's width over the frontal's, by their pixel sizes; NaN if that is unknown.

    Returns:
        The maps, and the same ratio by the structure's height in both.
    """
    lateral, frontal = _mass(lateral), _mass(frontal)
    (level, height), (own_level, own_height) = _moments(frontal.sum(1)), _moments(lateral.sum(1))
    seen = height / own_height
    gap = (stated / seen).log().nan_to_num(0.0)
    scale = seen * (gap * (1 - _HEIGHT_WEIGHT) * ((_WRONG - gap.abs()) / (_WRONG - _DOUBTFUL)).clamp(0, 1)).exp()
    steps = _centres(maps)
    columns = _moments(lateral.sum(2))[0][:, None] - steps / scale[:, None]
    rows = own_level[:, None] + (steps - level[:, None]) / seen[:, None]
    grid = torch.stack(torch.broadcast_tensors(rows[:, None, :], columns[:, :, None]), dim=-1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False), seen


def bow(thickness: Tensor) -> Tensor:
    """(B,) how far a structure's top and bottom lie to the right of its middle, in its own deviations.

    Both ends of a lung lie at the back, so this tells which way a patient faces.
    """
    mass, steps = _mass(thickness), _centres(thickness)
    across, down = ((steps - mean[:, None]) / std[:, None] for mean, std in map(_moments, (mass.sum(2), mass.sum(1))))
    return torch.einsum("bcr,bc,br->b", mass, across, down.square()) / mass.sum((1, 2))


def depth_in_chest(thickness: Tensor) -> Tensor:
    """For an aligned thickness (B, depth, rows), each depth in deviations from the structure's middle at that level."""
    steps = _centres(thickness)
    nearby = torch.exp(-0.5 * ((steps[:, None] - steps) / 0.14).square()) + 1e-4
    middle, deviation = _moments(nearby @ _mass(thickness).mT)
    return (steps[:, None] - middle[:, None]) / deviation[:, None]
