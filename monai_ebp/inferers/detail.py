"""Zooming in on the organs that the locator found, in as few passes of the detail network as will hold them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.coarse import FAINT_PROBABILITY, LEAST_PROBABILITY, CoarseMap
from monai_ebp.inferers.scene import Scene
from monai_ebp.inferers.zooming import extent_world
from monai_ebp.networks.boundary import ElasticBoundaryNet
from monai_ebp.networks.locator import Locator
from monai_ebp.surface.calibration import Calibration, doubts
from monai_ebp.surface.pieces import main_pieces

__all__ = ["Find", "find_organs"]

_MARGIN_MM = 10.0
_LEAST_SIDE_MM = 80.0
"""The network needs about this much of the scan round a small organ to know it."""
_SUREST = 2e-3
_ORGANS_IN_SIGHT = 2.0
_MOST_ML = 12_000.0
"""Boxes are not joined beyond this size, which bounds the memory."""


def _span(extents: Iterable[Tensor]) -> Tensor:
    return torch.stack(torch.cat(list(extents)).aminmax(dim=0))


def _volume_ml(extent: Tensor) -> float:
    return float((extent[1] - extent[0]).prod()) / 1000


def _groups(boxes: Mapping[int, Tensor]) -> dict[tuple[int, ...], Tensor]:
    """Join (2, 3) boxes for as long as one box round two of them is the smaller."""
    groups: dict[tuple[int, ...], Tensor] = {(organ,): box for organ, box in boxes.items()}
    while True:
        joined = {(a, b): _span((groups[a], groups[b])) for a, b in combinations(groups, 2)}
        savings = {
            pair: sum(_volume_ml(groups[each]) for each in pair) - _volume_ml(box)
            for pair, box in joined.items()
            if _volume_ml(box) <= max(_MOST_ML, *(_volume_ml(groups[each]) for each in pair))
        }
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < 0:
            return groups
        groups = {key: box for key, box in groups.items() if key not in best} | {best[0] + best[1]: joined[best]}


def _detailed_probabilities(image: Field, network: Locator, extents_world: Mapping[int, Tensor]) -> dict[int, Field]:
    """Return each organ's probabilities in a windowed scan, round its (2, 3) lowest and highest coordinates."""
    limits = _span([image.grid.corners_world()])
    boxes = {}
    for organ, (low, high) in extents_world.items():
        spare = ((_LEAST_SIDE_MM - (high - low)) / 2).clamp(min=_MARGIN_MM)
        boxes[organ] = torch.stack([low - spare, high + spare]).clamp(limits[0], limits[1])
    found = {}
    for organs, box in _groups(boxes).items():
        labelled = CoarseMap.of(image, network, box)
        for organ in organs:
            part = labelled.probability(organ)[labelled.grid.window(torch.cartesian_prod(*boxes[organ].T))]
            found[organ] = part.holding(part.values.contiguous())
    return found


@dataclass(frozen=True, eq=False)
class Find:
    """What the locators make of one organ, with no prompt but a box.

    Args:
        located: the locator's probabilities; None if it finds nothing.
        logits: both networks' logits together; None without a detail network, or without a hint of the organ.
        doubts: see :func:`~monai_ebp.surface.calibration.doubts`.
    """

    located: Field | None
    logits: Field | None = None
    doubts: tuple[float, ...] = ()


def find_organs(
    network: ElasticBoundaryNet, scene: Scene, organs: Iterable[int], box: VoxelGrid | None = None
) -> dict[int, Find]:
    """Return each organ's find within ``box``. Among other organs, the detail network also follows up mere hints."""
    names, calibration = list(network.organs), Calibration.of(network.settings["calibration"])
    finds, extents = {}, {}
    for organ in organs:
        single = names[organ] in calibration.organs
        finds[organ] = Find(scene.coarse.find(organ, box, single))
        extent = extent_world(finds[organ].located, LEAST_PROBABILITY)
        if extent is None and scene.coarse.evidence > _ORGANS_IN_SIGHT:
            extent = extent_world(scene.coarse.find(organ, box, single, faint=True), FAINT_PROBABILITY)
        if extent is not None:
            extents[organ] = extent
    if network.detail is None:
        return finds
    for organ, fine in _detailed_probabilities(scene.image, network.detail, extents).items():
        coarse = scene.coarse.probability(organ, fine.grid).values
        logits = fine.values.logit(_SUREST).lerp_(coarse.logit(_SUREST), calibration.locator_share(names[organ]))
        inside = logits > 0 if box is None else (logits > 0) & box.covers(fine.grid, logits.device)
        kept = main_pieces(fine.holding(inside), calibration.least_piece(names[organ]))
        logits = torch.where(kept, logits, -logits.abs())
        finds[organ] = Find(finds[organ].located, fine.holding(logits), doubts(logits.sigmoid(), fine.values, coarse))
    return finds
