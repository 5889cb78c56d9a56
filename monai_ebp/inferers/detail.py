"""Zooming in on the organs that the locator found, in as few passes of the detail network as will hold them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.threads import side_by_side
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


def _span(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def _volume_ml(box: np.ndarray) -> float:
    return math.prod((box[1] - box[0]).tolist()) / 1000


def _groups(boxes: Mapping[int, Tensor]) -> dict[tuple[int, ...], Tensor]:
    """Join (2, 3) boxes for as long as one box round two of them is the smaller."""
    groups: dict[tuple[int, ...], np.ndarray] = {(organ,): box.numpy() for organ, box in boxes.items()}
    while True:
        sizes, savings = {key: _volume_ml(box) for key, box in groups.items()}, {}
        for a, b in combinations(groups, 2):
            if (joined_ml := _volume_ml(_span(groups[a], groups[b]))) <= max(_MOST_ML, sizes[a], sizes[b]):
                savings[a, b] = sizes[a] + sizes[b] - joined_ml
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < 0:
            return {key: torch.from_numpy(box) for key, box in groups.items()}
        groups[best[0] + best[1]] = _span(groups.pop(best[0]), groups.pop(best[1]))


def _detailed_probabilities(image: Field, network: Locator, extents_world: Mapping[int, Tensor]) -> dict[int, Field]:
    """Return each organ's probabilities in a windowed scan, round its (2, 3) lowest and highest coordinates."""
    limits = image.grid.corners_world().aminmax(dim=0)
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
    detailed = _detailed_probabilities(scene.image, network.detail, extents)

    def join(organ: int) -> Find:
        fine = detailed[organ]
        coarse = scene.coarse.probability(organ, fine.grid).values
        logits = fine.values.logit(_SUREST).lerp_(coarse.logit(_SUREST), calibration.locator_share(names[organ]))
        inside = logits > 0 if box is None else (logits > 0) & box.covers(fine.grid, logits.device)
        kept = main_pieces(fine.holding(inside), calibration.least_piece(names[organ]))
        logits = torch.where(kept, logits, -logits.abs())
        return Find(finds[organ].located, fine.holding(logits), doubts(logits.sigmoid(), fine.values, coarse))

    return finds | dict(zip(detailed, side_by_side(join, detailed), strict=True))
