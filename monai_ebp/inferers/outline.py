"""Outlining any one structure, with no training for it."""

from __future__ import annotations

from dataclasses import replace

from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.inferers.boundary import ElasticBoundaryInferer, no_shells, zoom_for
from monai_ebp.inferers.memory import checksum
from monai_ebp.inferers.scene import Scene
from monai_ebp.inferers.zooming import extent_world, logit_depth, mask_depth
from monai_ebp.networks.boundary import ElasticBoundaryNet
from monai_ebp.networks.zoom import ANY
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.surface.calibration import Calibration, doubts
from monai_ebp.surface.edits import FAR_MM, depth_on

__all__ = ["OutlineInferer"]

_SAME_ORGAN = 0.6
"""A mask or box that overlaps a known organ's this far is taken for that organ, which is then outlined better."""


class OutlineInferer(ElasticBoundaryInferer):
    """Answers each prompt with one structure of value 1, which takes the prompt's name or else "structure".

    A mask alone is moved onto the boundary, and a mask with clicks is edited near them. Without a mask, the box and
    the clicks together say what to outline.
    """

    names_known_organs = False

    def _answer(self, network: ElasticBoundaryNet, scene: Scene, prompt: Prompt) -> list[OrganShells]:
        if prompt.box is None and prompt.mask is None and not len(prompt.foreground_world):
            raise InputError("outlining needs a box, a click inside the structure, or a mask")
        shape = (prompt.mask and prompt.mask.grid) or prompt.box
        key = (
            "outline",
            prompt.mask and checksum(prompt.mask.values),
            shape and (shape.shape, shape.voxel_to_world.numpy().tobytes()),
        )
        if key not in scene.answers:
            scene.answers[key] = {"organ": None if shape is None else scene.coarse.organ_in(prompt, _SAME_ORGAN)}
        known = scene.answers[key]
        organ, clicked = ANY if known["organ"] is None else known["organ"], len(prompt.clicks_world) > 0

        if prompt.mask is not None and clicked:
            surface = known.setdefault("mask", mask_depth(prompt.mask).to(scene.image.values.device))
            found = no_shells("", 1, scene, network.grid, prompt)
            found = replace(found, start=surface, zoomed=surface, shell_share=0.0)
        elif organ != ANY:
            if "found" not in known:
                known["found"] = self.segment(network, scene, organ, Prompt(box=prompt.box, mask=prompt.mask))
            found = known["found"]
        else:
            found = self._unnamed(network, scene, prompt)
        edits = zoom_for(network, scene, organ).edits(found.start, prompt) if clicked else ()
        named = {"name": prompt.organ or "structure", "value": 1, "usual_ml": None, "review": (), "coarse": None}
        return [replace(found, prompt=prompt, edits=edits, **named)]  # type: ignore[arg-type]

    @staticmethod
    def _unnamed(network: ElasticBoundaryNet, scene: Scene, prompt: Prompt) -> OrganShells:
        zoom, result = zoom_for(network, scene, ANY), no_shells("", 1, scene, network.grid, prompt)
        if prompt.mask is not None:
            logits = zoom.from_mask(prompt)
        elif prompt.box is not None:
            logits = zoom.follow(prompt.box.corners_world(), prompt, frames=2)
        else:
            logits = zoom.follow(prompt.foreground_world.double(), prompt, frames=5)
        start = logit_depth(logits)
        if (extent := extent_world(start)) is None:
            return result
        region = scene.image.grid.around(extent, FAR_MM)
        zoomed = (
            start
            if start.grid.voxel_ml < region.voxel_ml
            else Field(depth_on(start, region, start.values.device), region.voxel_to_world)
        )
        measures = doubts(*[logits.values.sigmoid()] * 3)
        confidence = Calibration.of(network.settings["calibration"]).confidence(measures)
        return replace(result, region=region, start=start, zoomed=zoomed, shell_share=0.0, confidence=confidence)
