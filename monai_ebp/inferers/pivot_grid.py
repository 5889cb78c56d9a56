"""The EBP paper's inference, from a lattice of spheres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.inferers.coarse import CoarseMap
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.inferers.prompted import ShellInferer
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.pivots import grid_pivots
from monai_ebp.shells.shells import Shells

__all__ = ["PivotGridInferer"]


class PivotGridInferer(ShellInferer):
    """The paper's: spheres start on a lattice over a given box, inside the organ or not.

    Args:
        spacing_mm: the lattice's spacing.
        most_pivots: widens the lattice until it has no more pivots than this; None for no limit. Shells then get
            the extra steps that they need to reach across the wider gaps, which would be holes in the surface.
        radius_mm: the spheres' radius.
        iteration: how the shells move.
    """

    def __init__(
        self,
        spacing_mm: float | Sequence[float] = 4.8,
        most_pivots: int | None = None,
        radius_mm: float = 4.0,
        iteration: ShellIteration | None = None,
    ) -> None:
        self.spacing_mm, self.most_pivots, self.radius_mm = spacing_mm, most_pivots, radius_mm
        self.iteration = iteration or ShellIteration(steps=10)

    def answer(self, network: BoundaryNet, image: Field, coarse: CoarseMap | None, prompt: Prompt) -> OrganShells:
        """Return the shells for one prompt."""
        names = list(network.organs) if prompt.organ is None else [prompt.organ]
        if prompt.box is None or len(names) > 1:
            raise InputError("the paper's method needs a box and the name of the one organ in it")
        pivots = grid_pivots(prompt.box, self.spacing_mm, self.most_pivots).to(image.values.device)
        spheres = Shells.spheres(pivots, self.radius_mm, network.grid)
        iteration = self.iteration
        if len(pivots) < len(grid_pivots(prompt.box, self.spacing_mm)):
            gap_mm = (1000 * prompt.box.voxel_ml * math.prod(prompt.box.shape) / len(pivots)) ** (1 / 3)
            iteration = replace(iteration, steps=max(iteration.steps, math.ceil(1.25 * gap_mm / network.step_mm)))
        shells, steps_mm = iteration(network, image, spheres, list(network.organs).index(names[0]), prompt.box)
        region = image.grid[image.grid.window(prompt.box.corners_world())]
        return OrganShells(names[0], network.organs[names[0]], shells, steps_mm, region, prompt)
