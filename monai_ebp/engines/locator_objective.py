"""What one training step of the locator does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.geometry.draws import chance, uniform
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.patients import cut_short, draw_motion, excise, restain, swell, warped_points

__all__ = ["LocatorObjective"]


class LocatorObjective(nn.Module):
    """Trains the locator on varied patches, most of them near an organ and the rest anywhere in the scan.

    Args:
        network: the model.
        patch: the size of a patch, in the locator's voxels.
        patches: patches in a step.
        unusual_share: how often an organ is greatly enlarged, and how often one is removed.
        key: where each item holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        patch: Sequence[int] = (56, 48, 40),
        patches: int = 2,
        unusual_share: float = 0.15,
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.patch, self.patches, self.key = network, tuple(patch), patches, key
        self.unusual_share, self.loss = unusual_share, PartialLabelLoss()

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step, ``progress`` (0 to 1) of the way through training."""
        locator = self.network.locator
        if locator is None:
            return {}
        drawn = [cases[index % len(cases)][self.key] for index in range(self.patches)]
        inputs, labels = (torch.stack(part) for part in zip(*(self._draw(locator, c) for c in drawn), strict=True))
        settle_norms(locator, progress)
        logits = locator(inputs.contiguous(memory_format=torch.channels_last_3d))
        return {"locator": self.loss(logits, labels, torch.stack([case.labelled for case in drawn]), inputs[:, 1])}

    def _draw(self, locator: Locator, case: TrainingCase) -> tuple[Tensor, Tensor]:
        image, motion = case.image, draw_motion()
        if case.pivots_world and chance(0.72):
            pivots = list(case.pivots_world.values())[int(uniform(0, len(case.pivots_world)))]
            centre = pivots[int(uniform(0, len(pivots)))] + 22 * torch.randn(3)
        else:
            unit = (2 * torch.rand(3) - 1) * torch.tensor([0.5, 0.3, 0.9])
            centre = apply_affine(torch.linalg.inv(image.grid.world_to_unit), unit)
        if chance(0.35):
            image = cut_short(image, centre, 70.0)
        half = torch.tensor(self.patch) * locator.spacing_mm / 2
        corners = apply_affine(motion, centre).double() + torch.stack([-half, half])
        grid = VoxelGrid.covering(corners, locator.spacing_mm, locator.multiple)
        points = warped_points(grid, motion, uniform(0, 11), image.values.device)
        organs = list(case.pivots_world)
        if organs and chance(self.unusual_share):
            points = swell(points, case.pivots_world[organs[int(uniform(0, 1) ** 2 * len(organs))]])
        pooled_mm = [locator.spacing_mm] * 2 + [uniform(5, 9) if chance(0.2) else locator.spacing_mm]
        seen, labels = locator.view(image, points, pooled_mm), case.labels.sample(points, nearest=True)
        values = seen[0] - 1
        if organs and chance(self.unusual_share):
            values, labels = excise(case, values, labels, points, organs[int(uniform(0, len(organs)))])
        seen[0] = (restain(values, labels, grid, len(case.labelled)) + 1) * seen[1]
        return seen, labels
