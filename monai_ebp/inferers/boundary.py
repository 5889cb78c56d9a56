"""The EBP inferers. Each turns a scan into the shells of its organs; post-processing turns those into a mask."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.coarse import CoarseMap, start_surface
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.inferers.pivot_grid import PivotGridInferer
from monai_ebp.inferers.prompted import CACHE_KEY, PROMPTS_KEY, ShellInferer
from monai_ebp.networks.boundary import BoundaryNet, StepModel
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.pivots import inner_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.fusion import DepthFusion

__all__ = ["CACHE_KEY", "PROMPTS_KEY", "ElasticBoundaryInferer", "PivotGridInferer", "ShellInferer"]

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
