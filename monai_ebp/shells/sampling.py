"""What a shell sees (the paper's I, eq. 5) and how far it should move (O, eq. 3)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.shells.shells import Shells

__all__ = ["ShellChannels", "true_steps"]


@dataclass(frozen=True)
class ShellChannels:
    """Where along each ray the scan is sampled. The defaults are the paper's, with 0.8 mm for its one voxel.

    Args:
        boundary: samples centred on the ending point (L^A).
        inner: samples spread between the pivot and the boundary samples (L^B).
        spacing_mm: the gap between boundary samples at the ending point.
        stretch: widens the outer gaps, so that the outermost sample lies ``1 + stretch`` times as far away.
    """

    boundary: int = 5
    inner: int = 5
    spacing_mm: float = 0.8
    stretch: float = 0.0

    def distances_mm(self, radii_mm: Tensor) -> Tensor:
        """Return (N, boundary + inner, P, A) distances from the pivot for (N, P, A) radii."""
        half = (self.boundary - 1) / 2
        places = torch.arange(self.boundary) - half
        offsets = places * self.spacing_mm * (1 + self.stretch * (places / max(half, 1)) ** 2)
        shares = torch.arange(1, self.inner + 1) / (self.inner + 1)
        scale = torch.cat([torch.ones(self.boundary), shares])
        shift = torch.cat([offsets, -shares * (half + 1) * self.spacing_mm])
        scale, shift = torch.stack([scale, shift]).to(radii_mm, non_blocking=True)[..., None, None]
        return torch.addcmul(shift, radii_mm[:, None], scale)

    def sample(self, image: Field, shells: Shells) -> Tensor:
        """Return the (N, boundary + inner, P, A) intensities."""
        return image.sample_rays(shells.pivots_world, shells.directions, self.distances_mm(shells.radii_mm))


def true_steps(distance: Field, shells: Shells, limit_mm: float, lookahead: int = 1) -> Tensor:
    """Return the (N, P, A) steps that a signed-distance field asks of each ray, at most ``limit_mm`` long.

    One ``lookahead`` is the paper's step. It falls short wherever a ray meets the boundary at a slant, so more
    add up that many of the paper's steps (eq. 4), and a shell arrives in fewer passes through the network.
    """
    radii = shells.radii_mm[:, None]
    for _ in range(lookahead):
        radii = radii + distance.sample_rays(shells.pivots_world, shells.directions, radii.clamp(min=0))
    return (radii[:, 0] - shells.radii_mm).clamp(-limit_mm, limit_mm)
