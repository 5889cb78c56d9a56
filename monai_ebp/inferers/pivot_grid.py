"""The EBP paper's inference, from a lattice of spheres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor

from monai_ebp.data.organs import choose_organs
from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.box_finder import BoxFinder
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.inferers.prompted import PROMPTS_KEY, ShellInferer
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.pivots import grid_pivots
from monai_ebp.shells.shells import Shells

__all__ = ["PivotGridInferer"]


def _absent(name: str, network: BoundaryNet, device: torch.device) -> OrganShells:
    shells = Shells.spheres(torch.zeros(0, 3, device=device), 0.0, network.grid)
    region = VoxelGrid((1, 1, 1), torch.eye(4, dtype=torch.float64))
    return OrganShells(name, network.organs[name], shells, torch.zeros(1, 0, device=device), region)


class PivotGridInferer(ShellInferer):
    """The paper's: spheres start on a lattice over a box, inside the organ or not.

    Args:
        spacing_mm: the lattice's spacing.
        most_pivots: widens the lattice until it has no more pivots than this; None for no limit. Shells then get
            the extra steps that they need to reach across the wider gaps, which would be holes in the surface.
        radius_mm: the spheres' radius.
        iteration: how the shells move.
        finder: gives a box to each prompt that has none. Its notes and reasons for review pass to the result.
    """

    def __init__(
        self,
        spacing_mm: float | Sequence[float] = 4.8,
        most_pivots: int | None = None,
        radius_mm: float = 4.0,
        iteration: ShellIteration | None = None,
        finder: BoxFinder | None = None,
    ) -> None:
        self.spacing_mm, self.most_pivots, self.radius_mm = spacing_mm, most_pivots, radius_mm
        self.iteration, self.finder = iteration or ShellIteration(steps=10), finder

    def __call__(self, inputs: MetaTensor, network: BoundaryNet, *args: Any, **kwargs: Any) -> list[list[OrganShells]]:  # type: ignore[override]
        """Return the organs of each of (B, 1, X, Y, Z) scans in HU."""
        prompts = inputs.meta.get(PROMPTS_KEY)
        prompts = [Prompt(name) for name in network.organs] if prompts is None else prompts
        if self.finder is None or all(prompt.box is not None for prompt in prompts):
            return super().__call__(inputs, network)
        affines = inputs.affine.view(-1, 4, 4).expand(len(inputs), 4, 4)
        scans = (MetaTensor(scan[None], affine) for scan, affine in zip(inputs.as_tensor(), affines, strict=True))
        return [self._in_found_boxes(scan, network, prompts, self.finder) for scan in scans]

    def _in_found_boxes(
        self, scan: MetaTensor, network: BoundaryNet, prompts: Sequence[Prompt], finder: BoxFinder
    ) -> list[OrganShells]:
        finds = finder(scan, prompts)
        boxed = [
            Prompt(min(choose_organs(network.organs, [find.name])), prompt.box or box)
            for prompt, (find, box) in zip(prompts, finds, strict=True)
        ]
        scan.meta[PROMPTS_KEY] = [prompt for prompt in boxed if prompt.box is not None]
        answers = iter(super().__call__(scan, network)[0])
        organs = [next(answers) if prompt.box else _absent(str(prompt.organ), network, scan.device) for prompt in boxed]
        return [
            replace(organ, prompt=prompt, review=find.review, notes=find.notes)
            for organ, prompt, (find, _) in zip(organs, prompts, finds, strict=True)
        ]

    def answer_all(self, network: BoundaryNet, scan: Field, prompts: Sequence[Prompt]) -> list[OrganShells]:
        """Return the shells for each prompt."""
        image = network.view(scan.values, scan.voxel_to_world)
        return [self._answer(network, image, prompt) for prompt in prompts]

    def _answer(self, network: BoundaryNet, image: Field, prompt: Prompt) -> OrganShells:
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
