"""What goes into and comes out of inference."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.shells.shells import Shells

__all__ = ["SMALLEST_ML", "Edit", "OrganShells", "Prompt"]

SMALLEST_ML = 1.0
"""A smaller find is dropped, unless it was prompted."""


@dataclass(frozen=True, eq=False)
class Prompt:
    """A request for one organ or structure, in world millimetres.

    Args:
        organ: its name; None leaves it to the box or the clicks.
        box: a region that holds it.
        foreground_world: (F, 3) points inside it.
        background_world: (B, 3) points outside it.
        mask: a boolean field that outlines it roughly.
    """

    organ: str | None = None
    box: VoxelGrid | None = None
    foreground_world: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    background_world: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    mask: Field | None = None

    @property
    def clicks_world(self) -> Tensor:
        """The (F + B, 3) clicks of both kinds."""
        return torch.cat([self.foreground_world, self.background_world])

    @property
    def kind(self) -> str | None:
        """What was given besides a name, as reports call it."""
        if len(self.clicks_world):
            return "click"
        return "mask" if self.mask is not None else "box" if self.box is not None else None

    def moved(self, motion: Tensor) -> Prompt:
        """Return the prompt at the place to which a (4, 4) matrix takes it."""
        inside, outside = (apply_affine(motion, each) for each in (self.foreground_world, self.background_world))
        return Prompt(
            self.organ, self.box and self.box.moved(motion), inside, outside, self.mask and self.mask.moved(motion)
        )


@dataclass(frozen=True, eq=False)
class Edit:
    """A part that clicks add to a surface or take from it. ``depth_mm`` is positive within the part."""

    depth_mm: Field
    adds: bool


@dataclass(frozen=True, eq=False)
class OrganShells:
    """One organ on its way from the inferer to a label map. Surfaces are fields that are positive inside it.

    Args:
        name: the organ's name.
        value: its number in the label map.
        shells: the shells after the last iteration, less those that collapsed.
        steps_mm: (T, N) mean absolute step of each shell in each iteration; NaN once it has converged.
        region: the voxels, at the working resolution, on which to rebuild the surface.
        prompt: what was asked for.
        start: the surface on which the shells started; None if they started as spheres.
        surface: the result. Post-processing sets it, and leaves None if nothing is inside.
        coarse: the locator's surface; None if it found nothing.
        zoomed: the detail or zoom network's surface, or a user's mask that clicks are to edit.
        shell_share: how far the result lies from ``zoomed`` towards the shells, from 0 to 1.
        edits: what the clicks change.
        doubts: the measures from which ``confidence`` was estimated.
        confidence: an estimate of the result's Dice, if the inferer makes one.
        usual_ml: the least and greatest volume that a whole such organ usually has.
        review: reasons to doubt the result.
        notes: what was found to be wrong with the scan or the prompt.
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
    zoomed: Field | None = None
    shell_share: float = 1.0
    edits: tuple[Edit, ...] = ()
    doubts: tuple[float, ...] = ()
    confidence: float | None = None
    usual_ml: tuple[float, float] | None = None
    review: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def moved(self, motion: Tensor) -> OrganShells:
        """Return the organ after a (4, 4) matrix that turns, mirrors and evenly scales the world."""
        places = {name: getattr(self, name) for name in ("region", "prompt", "start", "surface", "coarse", "zoomed")}
        return replace(
            self,
            shells=self.shells.turned(motion) if len(self.shells) else self.shells,
            edits=tuple(Edit(edit.depth_mm.moved(motion), edit.adds) for edit in self.edits),
            **{name: place.moved(motion) for name, place in places.items() if place is not None},
        )
