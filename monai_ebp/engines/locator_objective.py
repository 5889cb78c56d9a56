"""What one training step of a locator does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.data.organs import choose_organs
from monai_ebp.engines.false_finds import FalseFinds
from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.anatomy import Growth, Patch, crowd, excise, fill_lung, reshape
from monai_ebp.simulation.patients import cut_short, draw_motion, restain, warped_points

__all__ = ["LocatorObjective"]


def _draw_organ(organs: Collection[int], share: float) -> int | None:
    return sorted(organs)[int(uniform(0, len(organs)))] if organs and chance(share) else None


class LocatorObjective(nn.Module):
    """Trains a locator on varied patches, most of them near an organ and the rest anywhere in the scan.

    Args:
        network: the model.
        patch: the size of a patch, in the locator's voxels.
        patches: patches in a step. Of more cases than that, those with the most organs are used.
        near_share: how often a patch lies near an organ.
        false_share: how often a step's last patch lies where the coarse locator has lately found an organ wrongly.
        unusual_share: how often an organ is removed, and how often one is greatly enlarged.
        removable: the organs that may be removed; all by default.
        enlargeable: the organs that may be greatly enlarged; all by default.
        long_run: for thousands of steps, in which a network would learn a few patients by heart. It deforms them more,
            gives their organs other neighbours, lets two exchange a part of their patches, and gives the loss a memory.
            That holds back a short run.
        part: which of the model's locators learns, ``"locator"`` or ``"detail"``.
        key: where each item holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        patch: Sequence[int] = (56, 48, 40),
        patches: int = 2,
        near_share: float = 0.72,
        false_share: float = 0.6,
        unusual_share: float = 0.05,
        removable: Sequence[str] | None = None,
        enlargeable: Sequence[str] | None = None,
        long_run: bool = False,
        part: str = "locator",
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.part, self.patch, self.patches, self.key = network, part, tuple(patch), patches, key
        self.near_share, self.unusual_share, self.long_run = near_share, unusual_share, long_run
        self.removable, self.enlargeable = (
            {
                index
                for index, name in enumerate(network.organs)
                if names is None or (names and name in choose_organs(network.organs, names))
            }
            for names in (removable, enlargeable)
        )
        self.false_finds = FalseFinds() if false_share else None
        self.false_share = false_share
        self.loss = PartialLabelLoss() if long_run else PartialLabelLoss(None)

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step, ``progress`` (0 to 1) of the way through training."""
        locator: Locator | None = getattr(self.network, self.part)
        if locator is None:
            return {}
        ranked = sorted((item[self.key] for item in cases), key=lambda case: -len(case.pivots_world))
        drawn = [ranked[index % len(ranked)] for index in range(self.patches)]
        organs = [_draw_organ(case.pivots_world, self.near_share) for case in drawn]
        mixed = (
            self.long_run
            and chance(0.4)
            and all(organs[0] in case.pivots_world and case.labelled.equal(drawn[0].labelled) for case in drawn)
        )
        organs = [organs[0]] * len(drawn) if mixed else organs
        places: list[Tensor | None] = [None] * len(drawn)
        if self.false_finds is not None:
            self.false_finds.step(self.network.locator or locator, drawn[-1])
            if not mixed and chance(self.false_share) and (false_find := self.false_finds.draw()):
                (drawn[-1], places[-1]), organs[-1] = false_find, None
        patches = [self._draw(locator, *each) for each in zip(drawn, organs, places, strict=True)]
        inputs, labels = (torch.stack(part) for part in zip(*patches, strict=True))
        if mixed:
            exchanged = (smooth_noise(1, (3, 3, 3), self.patch, labels.device)[0] > 0.1) & inputs[:, 1].all(0)
            inputs, labels = (torch.where(exchanged, each.roll(1, 0), each) for each in (inputs, labels))
        settle_norms(locator, progress)
        logits = locator(inputs.contiguous(memory_format=torch.channels_last_3d))
        return {self.part: self.loss(logits, labels, torch.stack([case.labelled for case in drawn]), inputs[:, 1])}

    def _draw(
        self, locator: Locator, case: TrainingCase, near: int | None, centre: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        image, motion = case.image, draw_motion((0.8, 1.25), 0.11, 1.5) if self.long_run else draw_motion()
        half = torch.tensor(self.patch) * torch.tensor(locator.spacing_mm) / 2
        removed = _draw_organ(self.removable & case.pivots_world.keys(), self.unusual_share)
        enlarged = _draw_organ((self.enlargeable & case.pivots_world.keys()) - {removed}, self.unusual_share)
        growth = None if enlarged is None else Growth.draw(case, enlarged)
        near = next((organ for organ in (enlarged, removed, near) if organ is not None), None)
        if near is None and centre is not None:
            centre = centre + 0.25 * half * torch.randn(3)
        elif near is None:
            unit = (2 * torch.rand(3) - 1) * torch.tensor([0.5, 0.3, 0.9])
            centre = apply_affine(torch.linalg.inv(image.grid.world_to_unit), unit)
        else:
            pivot = case.pivots_world[near][int(uniform(0, len(case.pivots_world[near])))]
            centre = (growth.grown(pivot) if growth else pivot) + 0.25 * half * torch.randn(3)
        if chance(float(half[2]) / 230):
            image = cut_short(image, centre, 0.9 * float(half[2]))
        corners = apply_affine(motion, centre).double() + torch.stack([-half, half])
        grid = VoxelGrid.covering(corners, locator.spacing_mm, locator.multiple)
        points = warped_points(grid, motion, uniform(2, 15) if self.long_run else uniform(0, 11), image.values.device)
        if self.long_run and near is not None and chance(0.4):
            points = reshape(points, case.pivots_world[near])
        pooled_mm = [*locator.spacing_mm[:2], uniform(5, 9) if chance(0.2) else locator.spacing_mm[2]]
        seen = locator.view(image, points, pooled_mm)
        patch = Patch(case, points, seen[0] - 1, case.labels.sample(points, nearest=True))
        patch = patch if removed is None else excise(patch, removed)
        if self.long_run and near is not None:
            patch = crowd(patch) if chance(0.25) else fill_lung(patch) if chance(0.15) else patch
        patch = growth(patch) if growth else patch
        seen[0] = (restain(patch.values, patch.labels, grid, len(case.labelled)) + 1) * seen[1]
        return seen, patch.labels
