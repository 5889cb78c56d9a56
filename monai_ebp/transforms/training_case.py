"""Preparing a labelled scan for EBP training."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import Transform

from monai_ebp.data.labelled import labelled_organs
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.geometry.pooling import pool
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.case import TrainingCase

__all__ = ["PrepareTrainingCased"]

_PIVOT_CHOICES = 4096


class PrepareTrainingCased(Transform):
    """Replace ``"image"`` and ``"label"`` by the much smaller ``"training_case"`` that ``network`` is trained from."""

    def __init__(self, network: BoundaryNet) -> None:
        self.network = network

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        network, scan = self.network, data["image"]
        image = network.view(scan.as_tensor()[0], scan.affine)
        labels = image.holding(torch.zeros_like(image.values))
        masks = labelled_organs(data, network.organs)
        distances, pivots = {}, {}
        for organ, name in enumerate(network.organs):
            limit_mm = max(network.step_mm, *image.grid.spacing_mm)
            if name not in masks or (distance := distance_field(masks[name], limit_mm)) is None:
                continue
            part = labels[labels.grid.window(distance.grid.corners_world())]
            part.values[distance.sample(part.grid.points_world()) > 0] = organ + 1
            voxels = (distance.values >= min(2.0, float(distance.values.max()))).nonzero()
            draw = torch.Generator().manual_seed(0)
            voxels = voxels[torch.randint(len(voxels), (_PIVOT_CHOICES,), generator=draw)]
            jitter = (torch.rand(_PIVOT_CHOICES, 3, generator=draw) - 0.5) * 0.8
            pivots[organ] = apply_affine(distance.voxel_to_world, voxels + jitter)
            distances[organ] = pool(distance, network.settings["voxel_mm"])
        labelled = torch.tensor([name in masks for name in network.organs])
        kept = {key: value for key, value in data.items() if key not in ("image", "label")}
        return {**kept, "training_case": TrainingCase(image, labels, labelled, distances, pivots)}
