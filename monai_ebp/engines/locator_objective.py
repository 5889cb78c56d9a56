"""What one training step of the locator does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.geometry.pooling import pool
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.augmentation import augment
from monai_ebp.shells.case import TrainingCase

__all__ = ["LocatorObjective"]


def _patch(case: TrainingCase, coarse: Field, patch: VoxelGrid) -> tuple[Tensor, Tensor]:
    """Return the locator's input and its labels on a warped copy of ``patch``, mostly placed near an organ."""
    if case.pivots_world and chance(0.7):
        organs = list(case.pivots_world.values())
        pivots = organs[int(uniform(0, len(organs)))]
        centre = pivots[int(uniform(0, len(pivots)))] + 25 * torch.randn(3)
    else:
        centre = apply_affine(
            torch.linalg.inv(coarse.grid.world_to_unit), (2 * torch.rand(3) - 1) * torch.tensor([0.5, 0.5, 0.9])
        )
    device = coarse.values.device
    points = patch.points_world(device) + centre.to(device, non_blocking=True)
    knots = [int(n * mm / 70) + 2 for n, mm in zip(patch.shape, patch.spacing_mm, strict=True)]
    points.add_(smooth_noise(3, knots, patch.shape, device).movedim(0, -1), alpha=uniform(0, 11))
    return Locator.view(coarse, points), case.labels.sample(points, nearest=True)


class LocatorObjective(nn.Module):
    """Trains the locator, if the model has one, on a patch of each case. An augmented case serves two or three steps.

    Args:
        network: the model.
        patch: the size of the patches, in the locator's own voxels.
        augmented: whether to vary the cases.
    """

    def __init__(self, network: BoundaryNet, patch: Sequence[int] = (48, 48, 32), augmented: bool = True) -> None:
        super().__init__()
        self.network, self.patch, self.augmented = network, tuple(patch), augmented
        self.loss = PartialLabelLoss()
        self._scenes: dict[int, tuple[TrainingCase, Field]] = {}

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step."""
        locator = self.network.locator
        if locator is None:
            return {}
        for slot, item in enumerate(cases):
            if slot not in self._scenes or chance(0.4):
                case = augment(item["training_case"]) if self.augmented else item["training_case"]
                self._scenes[slot] = case, pool(case.image, locator.spacing_mm)
        half = torch.tensor(self.patch) * locator.spacing_mm / 2
        patch = VoxelGrid.covering(torch.stack([-half, half]), locator.spacing_mm, locator.multiple)
        scenes = self._scenes.values()
        inputs, labels = (torch.stack(part) for part in zip(*(_patch(*s, patch) for s in scenes), strict=True))
        labelled = torch.stack([case.labelled for case, _ in scenes])
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.is_cuda):
            logits = locator(inputs.contiguous(memory_format=torch.channels_last_3d)).float()
        return {"locator": self.loss(logits, labels, labelled, inputs[:, 1])}
