"""The EBP inferers. Each turns a scan into the shells of its organs; post-processing turns those into a mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor

from monai_ebp.data.organs import choose_organs
from monai_ebp.errors import InputError
from monai_ebp.inferers.coarse import CoarseMap, start_surface
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.networks.boundary import BoundaryNet, StepModel
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.field import Field
from monai_ebp.shells.grid import VoxelGrid
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.pivots import grid_pivots, inner_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.fusion import DepthFusion

__all__ = ["CACHE_KEY", "PROMPTS_KEY", "ElasticBoundaryInferer", "PivotGridInferer", "ShellInferer"]

PROMPTS_KEY = "ebp_prompts"
"""The key in a scan's meta for its list of ``Prompt``. Without it, every organ is looked for."""

CACHE_KEY = "ebp_cache"
"""Whoever keeps a scan loaded and unchanged may put an empty dict in its meta here, to make later prompts fast."""

_COLLAPSED_SHARE = 0.25
"""A shell with this share of its rays collapsed has its pivot outside the organ, in a leak of the coarse mask."""


def _reach(shells: Shells, image: Field) -> VoxelGrid:
    """Return the voxels of the image that the shells enclose."""
    ends = shells.ending_points().flatten(0, 2) if len(shells) else image.grid.corners_world()[:1]
    return image.grid[image.grid.window(ends, 4.0)]


def _volume_ml(surface: Field) -> float:
    return int((surface.values > 0).sum()) * surface.grid.voxel_ml


def _escaped_share(shells: Shells, start: Field, bounds: VoxelGrid) -> float:
    """Return the share of the rays that end within ``bounds`` and more than 6 mm outside ``start``."""
    ends = shells.ending_points()[:, ::2, ::2]
    return float(((start.sample(ends) < -6) & bounds.contains(ends)).float().mean())


def _fused_mask(shells: Shells, image: Field, start: Field | None = None, keep: Field | None = None) -> Field:
    """Return a quick, rough mask of the shells, joined to the inside of ``keep``."""
    corners = [grid.corners_world() for grid in (_reach(shells, image), *([keep.grid] if keep else []))]
    region = VoxelGrid.covering(torch.cat(corners), 3.0)
    region = region[region.window(image.grid.corners_world(), -1.5)]
    fused = DepthFusion(doubt=0.01)(shells, region, start)
    mask = fused.values > 0
    if keep is not None:
        mask |= keep.sample(region.points_world(mask.device)) > 0
    return fused.holding(mask)


class ShellInferer(Inferer):
    """Reads a scan's prompts and answers each. Subclasses say where the shells start."""

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: BoundaryNet, *args: Any, **kwargs: Any) -> list[list[OrganShells]]:  # type: ignore[override]
        """Return the organs of each of (B, 1, X, Y, Z) scans in HU."""
        prompts = inputs.meta.get(PROMPTS_KEY)
        prompts = [Prompt(name) for name in network.organs] if prompts is None else prompts
        prompts = [
            p if p.organ is None else replace(p, organ=min(choose_organs(network.organs, [p.organ]))) for p in prompts
        ]
        device = next(network.parameters()).device
        results = []
        affines = inputs.affine.view(-1, 4, 4).expand(len(inputs), 4, 4)
        for scan, affine in zip(inputs.as_tensor()[:, 0], affines, strict=True):
            cache = inputs.meta.get(CACHE_KEY, {}) if len(inputs) == 1 else {}
            # Loading other weights into the same network changes the fingerprint too.
            fingerprint = (id(network), float(sum(weight.sum() for weight in network.parameters())))
            if cache.get("network") != fingerprint:
                image = network.view(scan.to(device), affine)
                coarse = None if network.locator is None else CoarseMap.of(image, network.locator)
                cache.update(network=fingerprint, image=image, coarse=coarse)
            results.append([self.answer(network, cache["image"], cache["coarse"], prompt) for prompt in prompts])
        return results

    def answer(self, network: BoundaryNet, image: Field, coarse: CoarseMap | None, prompt: Prompt) -> OrganShells:
        """Return the shells for one prompt."""
        raise NotImplementedError


class ElasticBoundaryInferer(ShellInferer):
    """The default: a few dozen shells start on the locator's surface, or grow from a click or box where it has none.

    Args:
        pivots: the most shells for an organ of 200 ml. The number follows the organ's diameter.
        iteration: how shells move from a surface.
        growth: how they move from a sphere.
        rounds: the most rounds of shells. One is enough on the locator's surface. If a prompted organ was missed, or
            its shells end far outside what was found, they are fused and start afresh until it stops growing.
    """

    def __init__(
        self,
        pivots: int = 32,
        iteration: ShellIteration | None = None,
        growth: ShellIteration | None = None,
        rounds: int = 20,
    ) -> None:
        self.pivots, self.rounds = pivots, rounds
        self.iteration, self.growth = iteration or ShellIteration(), growth or ShellIteration(steps=8)

    def answer(self, network: BoundaryNet, image: Field, coarse: CoarseMap | None, prompt: Prompt) -> OrganShells:
        """Return the shells for one prompt."""
        if coarse is None:
            raise InputError("these weights are the paper's model, which has no locator; add the paper's overlay")
        names = list(network.organs)
        organ = coarse.likeliest_organ(prompt) if prompt.organ is None else names.index(prompt.organ)
        bounds, clicks = prompt.box or image.grid, prompt.foreground_world
        start = located = coarse.surface(organ, prompt, image.grid)

        seeds = clicks.to(image.values.device)
        if located is not None:
            seeds = seeds[(located.sample(seeds) < -3) | ~located.grid.contains(seeds)]
        elif prompt.box is not None and not len(seeds):
            seeds = prompt.box.corners_world().mean(0, keepdim=True).to(seeds)
        if len(seeds) >= max(len(clicks), 1) and (other := coarse.rival(organ, seeds)) is not None:
            raise InputError(
                f"the prompt for the {names[organ]} lies deep in the {names[other]}; check the organ's name"
            )
        seeds = seeds[image.sample(seeds) > -0.999]  # Nothing grows in air.
        shells, steps_mm = self.growth(network, image, Shells.spheres(seeds, 3.0, network.grid), organ, bounds)
        growing = len(shells) > 0
        if growing:
            start = start_surface(_fused_mask(shells, image, keep=located), clicks) or located

        # An organ fills a tenth or more of its box, so only a much smaller find can be a fragment.
        box_ml = 0.0 if prompt.box is None else math.prod(prompt.box.shape) * prompt.box.voxel_ml
        maybe_fragment = start is not None and (_volume_ml(start) < 0.04 * box_ml if box_ml else len(clicks) > 0)
        for remaining in reversed(range(self.rounds)):
            if start is None:
                break
            shells, steps_mm = self.refine(network, image, start, network.grid, organ, bounds)
            growing = len(shells) > 0 and (growing or (maybe_fragment and _escaped_share(shells, start, bounds) > 0.06))
            wider = start_surface(_fused_mask(shells, image, start), clicks) if growing and remaining else None
            if wider is None or _volume_ml(wider) < 1.015 * _volume_ml(start):
                break
            start = wider
        name, region, alone = names[organ], _reach(shells, image), coarse.is_alone(organ)
        return OrganShells(
            name, network.organs[name], shells, steps_mm, region, prompt, start, coarse=located, alone=alone
        )

    def refine(
        self, model: StepModel, image: Field, start: Field, grid: DirectionGrid, organ: int, bounds: VoxelGrid
    ) -> tuple[Shells, Tensor]:
        """Spread shells over the signed-distance field ``start`` and let them settle."""
        diameter = (_volume_ml(start) / 200) ** (1 / 3)
        pivots = inner_pivots(start, round(self.pivots * min(max(diameter, 0.5), 2.5)))
        shells, steps_mm = self.iteration(model, image, Shells.on_surface(pivots, start, grid), organ, bounds)
        inner = (shells.radii_mm == 0).float().mean((1, 2)) < _COLLAPSED_SHARE
        return shells[inner], steps_mm[:, inner]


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
