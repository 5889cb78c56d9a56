"""Boxes from the default model, for a method that needs one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import torch
from monai.data import MetaTensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.prompted import PROMPTS_KEY, ShellInferer
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.shells.organ import OrganShells, Prompt

__all__ = ["BoxFinder"]


class BoxFinder:
    """Segments the organs of some prompts with other weights, and gives the box round each.

    Args:
        checkpoint: the weights, which are read when a box is first needed.
        inferer: runs them.
        surfaces: the transforms that take its shells to surfaces.
        margin_mm: how far a box reaches beyond its organ.
    """

    def __init__(
        self,
        checkpoint: str | PathLike[str],
        inferer: ShellInferer,
        surfaces: Sequence[Callable[[Sequence[OrganShells]], list[OrganShells]]],
        margin_mm: float = 8.0,
    ) -> None:
        self.checkpoint, self.inferer, self.surfaces, self.margin_mm = checkpoint, inferer, surfaces, margin_mm

    @cached_property
    def network(self) -> Any:
        """The model that finds the organs."""
        return load_network(self.checkpoint, "ebp_organs")

    def __call__(self, scan: MetaTensor, prompts: Sequence[Prompt]) -> list[tuple[OrganShells, VoxelGrid | None]]:
        """Return each prompt's organ in a (1, 1, X, Y, Z) scan, and its box, or None if it is not found."""
        try:
            prompted = MetaTensor(scan.as_tensor(), meta={**scan.meta, PROMPTS_KEY: list(prompts)})
            (organs,) = self.inferer(prompted, self.network.to(scan.device))
        except InputError as error:
            raise InputError(f"give a box, since the default model cannot find one: {error}") from error
        if len(organs) != len(prompts):
            raise InputError("the box or click holds no organ that the default model knows: name the organ")
        for transform in self.surfaces:
            organs = transform(organs)
        grid = VoxelGrid(tuple(scan.shape[2:]), scan.affine.view(4, 4).to("cpu", torch.float64))
        return [(organ, self._box(organ, grid)) for organ in organs]

    def _box(self, organ: OrganShells, scan: VoxelGrid) -> VoxelGrid | None:
        if organ.surface is None or (window := bounding_window(organ.surface.values > 0)) is None:
            return None
        return scan[scan.window(organ.surface.grid[window].corners_world(), self.margin_mm)]
