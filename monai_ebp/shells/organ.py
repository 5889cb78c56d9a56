"""What goes into and comes out of shell inference."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.shells.shells import Shells

__all__ = ["OrganShells", "Prompt"]


@dataclass(frozen=True, eq=False)
class Prompt:
    """A request for one organ, in world millimetres.

    Args:
        organ: its name; None leaves it to the box or the clicks.
        box: a region that holds it.
        foreground_world: (F, 3) points inside it.
        background_world: (B, 3) points outside it.
    """

    organ: str | None = None
    box: VoxelGrid | None = None
    foreground_world: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    background_world: Tensor = field(default_factory=lambda: torch.zeros(0, 3))


@dataclass(frozen=True, eq=False)
class OrganShells:
    """The shells of one organ. It has none if it was not found.

    Args:
        name: the organ's name.
        value: its number in the label map.
        shells: the shells after the last iteration, less those that collapsed.
        steps_mm: (T, N) mean absolute step of each shell in each iteration; NaN once it has converged.
        region: the voxels, at the working resolution, on which to rebuild the surface.
        prompt: what was asked for.
        start: signed distance to the surface on which the shells started; None if they started as spheres.
        surface: positive inside the organ. Post-processing sets it, and leaves None if nothing is inside.
        coarse: signed distance to the locator's mask; None if it found nothing.
        alone: whether the locator knows other organs, and found none of them in the scan.
    """

    name: str
    value: int
    shells: Shells
    steps_mm: Tensor
    region: VoxelGrid
    prompt: Prompt = field(default_factory=Prompt)
    start: Field | None = None
    surface: Field | None = None
    coarse: Field | None = None
    alone: bool = False
