"""The default EBP inferer: locate, zoom, refine. It returns shells, which post-processing turns into a mask."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.threads import side_by_side
from monai_ebp.inferers.detail import Find, find_organs
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.inferers.memory import recall_scene
from monai_ebp.inferers.pivot_grid import PivotGridInferer
from monai_ebp.inferers.prompted import PROMPTS_KEY, ShellInferer
from monai_ebp.inferers.scene import Scene
from monai_ebp.inferers.zooming import Zoom, extent_world, logit_depth
from monai_ebp.networks.boundary import BoundaryNet, ElasticBoundaryNet, StepModel
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.networks.eight_bit import eight_bit_convolutions
from monai_ebp.networks.zoom import ANY
from monai_ebp.paths import BUNDLES
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import SMALLEST_ML, OrganShells, Prompt
from monai_ebp.shells.pivots import inner_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.calibration import Calibration, doubts
from monai_ebp.surface.edits import FAR_MM, depth_on

__all__ = ["PROMPTS_KEY", "ElasticBoundaryInferer", "PivotGridInferer", "no_shells", "shipped_network", "zoom_for"]

_COLLAPSED_SHARE = 0.25
"""A shell with this share of its rays collapsed has its pivot outside the organ, in a leak of the surface."""
_RIVAL_SHARE = 0.25
_SAME_FIND, _OTHER_FIND = 0.1, 0.6
"""Dice errors between two masks in a box: under the first the finer one stands, and over the second the box's."""
_NO_ORGAN = "the box or click holds no organ that the weights know: name the organ, or use outline for any structure"


@cache
def shipped_network(device: torch.device) -> Any:
    """Return the shipped model, which is loaded once."""
    return load_network(BUNDLES / "ebp_organs" / "models" / "model.pt", "ebp_organs").to(device)


def zoom_for(network: ElasticBoundaryNet, scene: Scene, organ: int) -> Zoom:
    """Return the zoom network for an organ, which it may not know. Weights without one borrow the shipped one."""
    name = None if organ == ANY else organ_key(list(network.organs)[organ])
    owner: Any = network if network.zoom is not None else shipped_network(scene.image.values.device)
    known = (index for index, own in enumerate(owner.organs) if organ_key(own) == name and owner.zoom.knows(index))
    return Zoom(owner.zoom, scene, next(known, ANY))


def no_shells(name: str, value: int, scene: Scene, grid: DirectionGrid, prompt: Prompt) -> OrganShells:
    """Return an organ that has not been found."""
    shells = Shells.spheres(scene.image.values.new_zeros(0, 3), 0.0, grid)
    return OrganShells(
        name, value, shells, torch.zeros(0, 0), scene.image.grid[(slice(1),) * 3], prompt, notes=scene.notes
    )


def _prompted(zoom: Zoom, prompt: Prompt, find: Find, coarse: Field, borrowed: bool) -> Find:
    """Return what the zoom network makes of a prompt. In a box, the locators' find counts too where the two agree.

    It alone counts if the zoom network is ``borrowed`` from the shipped weights, or does not know the organ.
    """
    own = find.logits or (find.located and find.located.holding(find.located.values.logit(2e-3)))
    if prompt.box is None or prompt.mask is not None or extent_world(own) is None:
        own = None
    if own is not None and (borrowed or zoom.organ == ANY):
        return find
    if prompt.mask is not None:
        logits = zoom.from_mask(prompt)
    elif prompt.box is not None:
        logits = zoom.follow(prompt.box.corners_world(), prompt)
    else:
        logits = zoom.follow(prompt.foreground_world.double(), prompt, frames=5)
    chances = logits.values.sigmoid()
    if own is None:
        return replace(find, logits=logits, doubts=doubts(chances, chances, coarse.on(logits.grid).values))
    found = depth_on(own, logits.grid, chances.device)
    if extent_world(logits) is None or (disagreement := doubts(chances, chances, found.sigmoid())[1]) < _SAME_FIND:
        return find
    logits = logits.holding(logits.values.lerp(found, 0.5 if disagreement < _OTHER_FIND else 0.0))
    return replace(find, logits=logits, doubts=doubts(logits.values.sigmoid(), chances, found.sigmoid()))


def _volume_ml(surface: Field) -> float:
    return int((surface.values > 0).count_nonzero()) * surface.grid.voxel_ml


def _other_side(name: str, names: Sequence[str]) -> str:
    """Return the organ among ``names`` that pairs with a left or right one, and otherwise the same."""
    swapped = re.sub(r"\b(left|right)\b", lambda side: "left" if side[0] == "right" else "right", organ_key(name))
    return next((other for other in names if organ_key(other) == swapped), name)


class ElasticBoundaryInferer(ShellInferer):
    """The locator finds each organ, the detail network outlines it, and a few dozen shells settle on its boundary.

    Args:
        pivots: the most shells for an organ of 200 ml. The number follows the organ's diameter.
        iteration: how shells move.
        situs_inversus: the patient's organs lie mirrored, and the header is right.
        eight_bit: on an x86 CPU, convolve in 8-bit integers.
    """

    def __init__(
        self,
        pivots: int = 16,
        iteration: ShellIteration | None = None,
        situs_inversus: bool = False,
        eight_bit: bool = True,
    ) -> None:
        if isinstance(situs_inversus, str):
            raise InputError(f"situs_inversus must be True or False, not the text {situs_inversus!r}")
        self.pivots, self.iteration = pivots, iteration or ShellIteration(converged_share=0.025)
        self.situs_inversus, self.eight_bit = bool(situs_inversus), eight_bit

    def answer_all(self, network: BoundaryNet, scan: Field, prompts: Sequence[Prompt]) -> list[OrganShells]:
        """Return the organ of each prompt."""
        if not isinstance(network, ElasticBoundaryNet):
            raise InputError("these weights are the paper's model, which has no locator; add the paper's overlay")
        with eight_bit_convolutions(self.eight_bit):
            return self._answer_all(network, scan, prompts)

    def _answer_all(self, network: ElasticBoundaryNet, scan: Field, prompts: Sequence[Prompt]) -> list[OrganShells]:
        settings = (self.pivots, self.iteration, self.situs_inversus, self.eight_bit)
        make_scene = partial(Scene.of, scan, network, self.situs_inversus)
        if any(prompt.kind for prompt in prompts):
            scene = recall_scene(scan, network, settings, make_scene)
        else:
            scene = make_scene()
            self._segment_together(network, scene, {prompt.organ for prompt in prompts})
        if scene.as_stated:
            return [organ for prompt in prompts for organ in self._answer(network, scene, prompt)]
        organs = [organ for prompt in prompts for organ in self._answer(network, scene, prompt.moved(scene.to_upright))]
        return [organ.moved(torch.linalg.inv(scene.to_upright)) for organ in organs]

    def _segment_together(self, network: ElasticBoundaryNet, scene: Scene, names: Collection[str | None]) -> None:
        """Put organs among the scene's answers. Neighbours share a pass of the detail network."""
        asked = [organ for organ, name in enumerate(self._names(network)) if name in names]
        finds = find_organs(network, scene, asked)
        found = side_by_side(lambda organ: self.segment(network, scene, organ, Prompt(), finds[organ]), asked)
        scene.answers.update({(organ, None): each for organ, each in zip(asked, found, strict=True)})

    def _names(self, network: ElasticBoundaryNet) -> list[str]:
        """Return what each of the network's organs is called in this patient."""
        names = list(network.organs)
        return [_other_side(name, names) if self.situs_inversus else name for name in names]

    def _answer(self, network: ElasticBoundaryNet, scene: Scene, prompt: Prompt) -> list[OrganShells]:
        as_learnt = self._names(network)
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

    def segment(
        self, network: ElasticBoundaryNet, scene: Scene, organ: int, prompt: Prompt, find: Find | None = None
    ) -> OrganShells:
        """Return one organ, from the prompt's mask, box or clicks if it has any, and else from the locator's find."""
        name, calibration = list(network.organs)[organ], Calibration.of(network.settings["calibration"])
        result = no_shells(name, network.organs[name], scene, network.grid, prompt)
        find = find or find_organs(network, scene, [organ], prompt.box)[organ]
        if find.located is not None:
            result = replace(result, coarse=logit_depth(find.located.holding(find.located.values.logit(1e-4))))
        if prompt.kind:
            zoom, coarse = zoom_for(network, scene, organ), scene.coarse.probability(organ)
            find = _prompted(zoom, prompt, find, coarse, network.zoom is None)
        logits = find.logits
        start = result.coarse if logits is None else logit_depth(logits)
        extent = extent_world(start)
        if start is None or extent is None or (_volume_ml(start) < SMALLEST_ML and not prompt.kind):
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
                result,
                zoomed=zoomed,
                shell_share=share,
                doubts=find.doubts,
                confidence=calibration.confidence(find.doubts),
            )
        places = dict(zip(network.organs, scene.coarse.centres_world, strict=True))
        review = scene.doubt + calibration.misplacement(name, extent, places, scene.image.grid)
        if find.located is not None and not prompt.kind and scene.coarse.left_out(organ, find.located) > _RIVAL_SHARE:
            review += ("something elsewhere looks much like it",)
        return replace(
            result,
            region=region,
            start=start,
            usual_ml=None if scene.notes else calibration.usual_ml(name),
            review=review,
        )

    def refine(
        self, model: StepModel, image: Field, start: Field, grid: DirectionGrid, organ: int, bounds: VoxelGrid
    ) -> tuple[Shells, Tensor]:
        """Spread shells over the surface ``start`` and let them settle."""
        diameter = (_volume_ml(start) / 200) ** (1 / 3)
        depth_mm = distance_field(start.holding(start.values > 0), FAR_MM) or start
        pivots = inner_pivots(depth_mm, round(self.pivots * min(max(diameter, 0.75), 2.5)))
        shells, steps_mm = self.iteration(model, image, Shells.on_surface(pivots, start, grid), organ, bounds)
        inner = (shells.radii_mm == 0).float().mean((1, 2)) < _COLLAPSED_SHARE
        return shells[inner], steps_mm[:, inner]
