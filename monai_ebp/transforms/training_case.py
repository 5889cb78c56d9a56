"""Preparing a labelled scan for EBP training."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import MapTransform

from monai_ebp.data.labelled import labelled_organs
from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.pooling import pool
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.case import TrainingCase

__all__ = ["PrepareTrainingCased", "SplitOrgansd"]


class SplitOrgansd(MapTransform):
    """Replace a label map by a dictionary of the masks of its organs by name, each cropped to its own box.

    ``"labelled"`` then names the organs that the case labels, absent ones included; see `labelled_organs`.

    Args:
        organs: each name's value in the label map, unless the item has ``"labels"`` of its own.
        keys: of the label map.
        margin_mm: how far each box reaches beyond its organ.
    """

    def __init__(self, organs: Mapping[str, int], keys: str = "label", margin_mm: float = 10.0) -> None:
        super().__init__(keys)
        self.organs, self.margin_mm = organs, margin_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        masks, cropped = labelled_organs({**data, "label": data[self.keys[0]]}, self.organs), {}
        for name, mask in masks.items():
            margin = [math.ceil(self.margin_mm / mm + 0.5) for mm in mask.grid.spacing_mm]
            if (window := bounding_window(mask.values, margin)) is not None:
                cropped[name] = mask[window].holding(mask.values[window].clone())
        return {**data, self.keys[0]: cropped, "labelled": list(masks)}


class PrepareTrainingCased(MapTransform):
    """Pack a scan with its organs' signed distances and pivots into the much smaller ``"training_case"``.

    It follows `SplitOrgansd`, `SignedDistanced` and `RandPivotsd`.

    Args:
        network: sets the window and the resolution that are kept.
        keys: of the scan.
        distance_key: of the signed distances by organ.
        pivots_key: of the inner pivots by organ.
    """

    def __init__(
        self, network: BoundaryNet, keys: str = "image", distance_key: str = "label", pivots_key: str = "pivots"
    ) -> None:
        super().__init__(keys)
        self.network, self.distance_key, self.pivots_key = network, distance_key, pivots_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        network, scan, kept = self.network, data[self.keys[0]], dict(data)
        del kept[self.keys[0]], kept[self.distance_key], kept[self.pivots_key]
        image = network.view(scan.as_tensor()[0], scan.affine)
        labels = image.holding(torch.zeros_like(image.values))
        distances, pivots = {}, {}
        for name, distance in data[self.distance_key].items():
            organ = list(network.organs).index(name)
            part = labels[labels.grid.window(distance.grid.corners_world())]
            part.values[distance.sample(part.grid.points_world()) > 0] = organ + 1
            points = data[self.pivots_key][name]
            if (scanned := image.grid.contains(points)).any():  # pooling drops the odd voxels at the scan's edge
                distances[organ], pivots[organ] = pool(distance, network.settings["voxel_mm"]), points[scanned]
        labelled = torch.tensor([name in data["labelled"] for name in network.organs])
        return {**kept, "training_case": TrainingCase(image, labels, labelled, distances, pivots)}
