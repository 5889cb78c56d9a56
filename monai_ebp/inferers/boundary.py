"""The default EBP inferer: locate, zoom, refine. It returns shells, which post-processing turns into a mask."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.inferers.memory import recall_scene
from monai_ebp.inferers.pivot_grid import PivotGridInferer
from monai_ebp.inferers.prompted import PROMPTS_KEY, ShellInferer
from monai_ebp.inferers.scene import Scene
from monai_ebp.inferers.zooming import Zoom, extent_world, logit_depth
from monai_ebp.networks.boundary import BoundaryNet, ElasticBoundaryNet, StepModel
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.networks.zoom import ANY
from monai_ebp.paths import BUNDLES
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.pivots import inner_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.calibration import Calibration, doubts
from monai_ebp.surface.edits import FAR_MM, depth_on

__all__ = ["PROMPTS_KEY", "ElasticBoundaryInferer", "PivotGridInferer", "no_shells", "shipped_network", "zoom_for"]

_COLLAPSED_SHARE = 0.25
"""A shell with this share of its rays collapsed has its pivot outside the organ, in a leak of the surface."""
_SMALLEST_ML = 1.0
_ROUGH_PROBABILITY = 0.35
_NO_ORGAN = "the box or click holds no organ that the weights know: name the organ, or use outline for any structure"


@cache
def shipped_network(device: torch.device) -> Any:
    """Return the shipped model, which is loaded once."""
    return load_network(BUNDLES / "ebp_organs" / "models" / "model.pt", "ebp_organs").to(device)


def zoom_for(network: ElasticBoundaryNet, scene: Scene, organ: int) -> Zoom:
    """Return the zoom network for an organ. Weights without one answer prompts by the shipped one, with no name."""
    if network.zoom is None:
        return Zoom(shipped_network(scene.image.values.device).zoom, scene)
    return Zoom(network.zoom, scene, organ)


def no_shells(name: str, value: int, scene: Scene, grid: DirectionGrid, prompt: Prompt) -> OrganShells:
    """Return an organ that has not been found."""
    shells = Shells.spheres(scene.image.values.new_zeros(0, 3), 0.0, grid)
    return OrganShells(
        name, value, shells, torch.zeros(0, 0), scene.image.grid[(slice(1),) * 3], prompt, notes=scene.notes
    )


def _volume_ml(surface: Field) -> float:
    return int((surface.values > 0).count_nonzero()) * surface.grid.voxel_ml


def _other_side(name: str, names: Sequence[str]) -> str:
    """Return the organ among ``names`` that pairs with a left or right one, and otherwise the same."""
    swapped = re.sub(r"\b(left|right)\b", lambda side: "left" if side[0] == "right" else "right", organ_key(name))
    return next((other for other in names if organ_key(other) == swapped), name)


class ElasticBoundaryInferer(ShellInferer):
    """The locator finds each organ, the zoom network outlines it, and a few dozen shells settle on its boundary.

    Args:
        pivots: the most shells for an organ of 200 ml. The number follows the organ's diameter.
        iteration: how shells move.
        situs_inversus: the patient's organs lie mirrored, and the header is right.
    """

    def __init__(
        self,
        pivots: int = 24,
        iteration: ShellIteration | None = None,
        situs_inversus: bool = False,
    ) -> None:
        self.pivots, self.iteration = pivots, iteration or ShellIteration()
        self.situs_inversus = bool(situs_inversus)

    def answer_all(self, network: BoundaryNet, scan: Field, prompts: Sequence[Prompt]) -> list[OrganShells]:
        """Return the organ of each prompt."""
        if not isinstance(network, ElasticBoundaryNet):
            raise InputError("these weights are the paper's model, which has no locator; add the paper's overlay")
        settings = (self.pivots, self.iteration, self.situs_inversus)
        reuse = any(prompt.kind for prompt in prompts)
        scene = recall_scene(scan, network, settings, reuse, lambda: Scene.of(scan, network, self.situs_inversus))
        if scene.as_stated:
            return [organ for prompt in prompts for organ in self._answer(network, scene, prompt)]
        organs = [organ for prompt in prompts for organ in self._answer(network, scene, prompt.moved(scene.to_upright))]
        return [organ.moved(torch.linalg.inv(scene.to_upright)) for organ in organs]

    def _answer(self, network: ElasticBoundaryNet, scene: Scene, prompt: Prompt) -> list[OrganShells]:
        names = list(network.organs)
        as_learnt = [_other_side(name, names) if self.situs_inversus else name for name in names]
        if prompt.organ is not None:
            organ: int | None = as_learnt.index(prompt.organ)
        elif len(prompt.foreground_world):
            organ = scene.coarse.organ_at(prompt.foreground_world)
        else:
            organ = scene.coarse.organ_in(prompt, 0.12)
        if organ is None:
            unasked = [no_shells(*entry, scene, network.grid, Prompt()) for entry in network.organs.items()]
            return [replace(each, notes=(*scene.notes, _NO_ORGAN)) for each in unasked]

        key = (organ, prompt.box and (prompt.box.shape, prompt.box.voxel_to_world.numpy().tobytes()))
        if key not in scene.answers:
            scene.answers[key] = self.segment(network, scene, organ, Prompt(box=prompt.box))
        found: OrganShells = scene.answers[key]
        if found.start is None and len(prompt.foreground_world):
            found = self.segment(network, scene, organ, prompt)
        name, review = as_learnt[organ], found.review
        if len(prompt.clicks_world):
            found = replace(found, edits=zoom_for(network, scene, organ).edits(found.start, prompt))
            others = {scene.coarse.organ_at(click[None], 0.9) for click in prompt.foreground_world} - {organ}
            review += tuple(f"a click lies in the {as_learnt[other]}" for other in others if other is not None)
        return [replace(found, name=name, value=network.organs[name], prompt=prompt, review=review)]

    def segment(self, network: ElasticBoundaryNet, scene: Scene, organ: int, prompt: Prompt) -> OrganShells:
        """Return one organ, from the prompt's mask, box or clicks if it has any, and else from the locator's find."""
        name, calibration = list(network.organs)[organ], Calibration.of(network.settings["calibration"])
        result = no_shells(name, network.organs[name], scene, network.grid, prompt)
        located = scene.coarse.find(organ, prompt.box, single=name in calibration.organs)
        if located is not None:
            result = replace(result, coarse=logit_depth(located.holding(located.values.logit(1e-4))))
        logits = self._zoom(network, scene, organ, prompt, located, calibration.locator_share(name))
        start = result.coarse if logits is None else logit_depth(logits[0])
        extent = extent_world(start)
        if start is None or extent is None or (_volume_ml(start) < _SMALLEST_ML and not prompt.kind):
            return result

        region = scene.image.grid.around(extent, FAR_MM)
        share = 1.0 if logits is None else calibration.shell_share(name)
        if share:
            shells, steps_mm = self.refine(
                network, scene.image, start, network.grid, organ, prompt.box or scene.image.grid
            )
            result = replace(result, shells=shells, steps_mm=steps_mm)
        if logits is not None:
            zoomed = Field(depth_on(start, region, start.values.device), region.voxel_to_world)
            result = replace(
                result, zoomed=zoomed, shell_share=share, doubts=logits[1], confidence=calibration.confidence(logits[1])
            )
        places = dict(zip(network.organs, scene.coarse.centres_world, strict=True))
        review = scene.doubt + calibration.misplacement(name, extent, places, scene.image.grid)
        return replace(
            result,
            region=region,
            start=start,
            usual_ml=None if scene.notes else calibration.usual_ml(name),
            review=review,
        )

    def _zoom(
        self, network: ElasticBoundaryNet, scene: Scene, organ: int, prompt: Prompt, located: Field | None, share: float
    ) -> tuple[Field, tuple[float, ...]] | None:
        """Return the organ's logits and the `doubts` about them, or None if the zoom network has no part to play."""
        zoom, extent = zoom_for(network, scene, organ), extent_world(located, 0.25)
        if extent is not None and network.zoom is None and prompt.mask is None:
            return None
        rough = located and located.holding(located.values - _ROUGH_PROBABILITY)
        if prompt.mask is not None:
            logits = zoom.from_mask(prompt)
        elif prompt.box is not None:
            logits = zoom.follow(prompt.box.corners_world(), prompt)
            if extent is not None and not (logits.values > 0).any():
                logits = zoom.follow(extent, Prompt(), rough)
        elif len(prompt.foreground_world):
            logits = zoom.follow(prompt.foreground_world.double(), prompt, frames=5)
        elif extent is not None:
            logits = zoom.follow(extent, prompt, rough, frames=2)
        else:
            return None
        seen = logits.values.new_zeros(logits.grid.shape)
        if located is not None:
            seen = scene.coarse.probability(organ).on(logits.grid).values
        measures = doubts(logits.values.sigmoid(), seen)
        if located is not None and zoom.organ != ANY and not prompt.kind:
            logits = logits.holding(logits.values.lerp(seen.logit(2e-3), share))
        return logits, measures

    def refine(
        self, model: StepModel, image: Field, start: Field, grid: DirectionGrid, organ: int, bounds: VoxelGrid
    ) -> tuple[Shells, Tensor]:
        """Spread shells over the surface ``start`` and let them settle."""
        diameter = (_volume_ml(start) / 200) ** (1 / 3)
        depth_mm = distance_field(start.holding(start.values > 0), FAR_MM) or start
        pivots = inner_pivots(depth_mm, round(self.pivots * min(max(diameter, 0.5), 2.5)))
        shells, steps_mm = self.iteration(model, image, Shells.on_surface(pivots, start, grid), organ, bounds)
        inner = (shells.radii_mm == 0).float().mean((1, 2)) < _COLLAPSED_SHARE
        return shells[inner], steps_mm[:, inner]
