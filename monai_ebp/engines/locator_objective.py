"""What one training step of a locator does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.patients import cut_short, draw_motion, excise, restain, swell, warped_points

__all__ = ["LocatorObjective"]


class LocatorObjective(nn.Module):
    """Trains a locator on varied patches, most of them near an organ and the rest anywhere in the scan.

    Args:
        network: the model.
        patch: the size of a patch, in the locator's voxels.
        patches: patches in a step. Of more cases than that, those with the most organs are used.
        near_share: how often a patch lies near an organ.
        unusual_share: how often an organ is greatly enlarged, and how often one is removed.
        long_run: for thousands of steps, in which a network would learn a few patients by heart. It deforms them more,
            lets two exchange a part of their patches, and gives the loss a memory. That holds back a short run.
        part: which of the model's locators learns, ``"locator"`` or ``"detail"``.
        key: where each item holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        patch: Sequence[int] = (56, 48, 40),
        patches: int = 2,
        near_share: float = 0.72,
        unusual_share: float = 0.15,
        long_run: bool = False,
        part: str = "locator",
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.part, self.patch, self.patches, self.key = network, part, tuple(patch), patches, key
        self.near_share, self.unusual_share, self.long_run = near_share, unusual_share, long_run
        self.loss = PartialLabelLoss() if long_run else PartialLabelLoss(None)

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step, ``progress`` (0 to 1) of the way through training."""
        locator: Locator | None = getattr(self.network, self.part)
        if locator is None:
            return {}
        ranked = sorted((item[self.key] for item in cases), key=lambda case: -len(case.pivots_world))
        drawn = [ranked[index % len(ranked)] for index in range(self.patches)]
        organs = [self._draw_organ(case) for case in drawn]
        mixed = (
            self.long_run
            and chance(0.4)
            and all(organs[0] in case.pivots_world and case.labelled.equal(drawn[0].labelled) for case in drawn)
        )
        organs = [organs[0]] * len(drawn) if mixed else organs
        patches = [self._draw(locator, case, organ) for case, organ in zip(drawn, organs, strict=True)]
        inputs, labels = (torch.stack(part) for part in zip(*patches, strict=True))
        if mixed:
            exchanged = (smooth_noise(1, (3, 3, 3), self.patch, labels.device)[0] > 0.1) & inputs[:, 1].all(0)
            inputs, labels = (torch.where(exchanged, each.roll(1, 0), each) for each in (inputs, labels))
        settle_norms(locator, progress)
        logits = locator(inputs.contiguous(memory_format=torch.channels_last_3d))
        return {self.part: self.loss(logits, labels, torch.stack([case.labelled for case in drawn]), inputs[:, 1])}

    def _draw_organ(self, case: TrainingCase) -> int | None:
        organs = list(case.pivots_world)
        return organs[int(uniform(0, len(organs)))] if organs and chance(self.near_share) else None

    def _draw(self, locator: Locator, case: TrainingCase, near: int | None) -> tuple[Tensor, Tensor]:
        image, motion = case.image, draw_motion((0.8, 1.25), 0.11, 1.5) if self.long_run else draw_motion()
        half = torch.tensor(self.patch) * torch.tensor(locator.spacing_mm) / 2
        if near is None:
            unit = (2 * torch.rand(3) - 1) * torch.tensor([0.5, 0.3, 0.9])
            centre = apply_affine(torch.linalg.inv(image.grid.world_to_unit), unit)
        else:
            pivots = case.pivots_world[near]
            centre = pivots[int(uniform(0, len(pivots)))] + 0.25 * half * torch.randn(3)
        if chance(float(half[2]) / 230):
            image = cut_short(image, centre, 0.9 * float(half[2]))
        corners = apply_affine(motion, centre).double() + torch.stack([-half, half])
        grid = VoxelGrid.covering(corners, locator.spacing_mm, locator.multiple)
        points = warped_points(grid, motion, uniform(2, 15) if self.long_run else uniform(0, 11), image.values.device)
        organs = list(case.pivots_world)
        if organs and chance(self.unusual_share):
            points = swell(points, case.pivots_world[organs[int(uniform(0, 1) ** 2 * len(organs))]])
        pooled_mm = [*locator.spacing_mm[:2], uniform(5, 9) if chance(0.2) else locator.spacing_mm[2]]
        seen, labels = locator.view(image, points, pooled_mm), case.labels.sample(points, nearest=True)
        values = seen[0] - 1
        if organs and chance(self.unusual_share):
            values, labels = excise(case, values, labels, points, organs[int(uniform(0, len(organs)))])
        seen[0] = (restain(values, labels, grid, len(case.labelled)) + 1) * seen[1]
        return seen, labels
