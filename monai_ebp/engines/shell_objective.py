"""What one training step of an EBP model does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.engines.episodes import Episode, SurfaceStart, locator_patch
from monai_ebp.geometry.draws import uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import pool
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.losses.steps import RobustStepLoss, error_loss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.augmentation import augment
from monai_ebp.shells.case import TrainingCase
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.sampling import true_steps

__all__ = ["ShellObjective"]


def _run(network: nn.Module, batch: Tensor) -> Tensor:
    layout = torch.channels_last if batch.ndim == 4 else torch.channels_last_3d
    with torch.autocast(batch.device.type, torch.bfloat16, enabled=batch.is_cuda):
        return network(batch.contiguous(memory_format=layout)).float()


class ShellObjective(nn.Module):
    """Trains the shell network and, if the model has one, the locator, on pairs that are never stored.

    There is one episode for each case of a step. Its shells give a batch, move, and give the next step's batch, so the
    curriculum costs no extra pass: early in training they move by the true steps, and later by the predicted ones.
    A new case is taken up only when an episode ends.

    Args:
        network: the model.
        shells_per_case: shells in an episode.
        patch: the size of the locator's patches, in its own voxels.
        start: starts an episode; ``SurfaceStart()`` by default.
        loss: compares predicted and true steps; ``RobustStepLoss()`` by default.
        augmented: whether to vary the cases.
        curriculum: the share of training over which true steps give way to predicted ones.
        key: where each case dictionary holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        shells_per_case: int = 5,
        patch: Sequence[int] = (48, 48, 32),
        start: Callable[[TrainingCase, int, int, DirectionGrid], Episode] | None = None,
        loss: nn.Module | None = None,
        augmented: bool = True,
        curriculum: float = 0.5,
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.shells_per_case, self.patch = network, shells_per_case, tuple(patch)
        self.start, self.loss = start or SurfaceStart(), loss or RobustStepLoss()
        self.augmented, self.curriculum, self.key = augmented, curriculum, key
        self.locator_loss = PartialLabelLoss()
        self._episodes: dict[int, Episode] = {}
        self._scenes: dict[int, tuple[TrainingCase, Field]] = {}

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the losses of one step, ``progress`` (0 to 1) of the way through training."""
        for slot, item in enumerate(cases):
            if slot not in self._episodes or not self._episodes[slot].remaining:
                self._begin(slot, item[self.key])
        losses = self._shell_losses(min(progress / self.curriculum, 1.0))
        if self.network.locator is not None:
            losses["locator"] = self._locator_loss(self.network.locator)
        return losses

    def _begin(self, slot: int, case: TrainingCase) -> None:
        case = augment(case) if self.augmented else case
        if self.network.locator is not None:
            self._scenes[slot] = case, pool(case.image, self.network.locator.spacing_mm)
        self._episodes.pop(slot, None)
        if organs := list(case.pivots_world):
            organ = organs[int(uniform(0, len(organs)))]
            self._episodes[slot] = self.start(case, organ, self.shells_per_case, self.network.grid)

    def _shell_losses(self, predicted_share: float) -> dict[str, Tensor]:
        network, episodes = self.network, list(self._episodes.values())
        if not episodes:  # No case of this step holds an organ. Other ranks still wait for this one's gradients.
            return {"shells": 0 * torch.stack([weight.sum() for weight in network.body.parameters()]).sum()}
        images = torch.cat([network.shell_images(e.case.image, e.shells, e.organ) for e in episodes])
        outputs = _run(network, images).split(self.shells_per_case)
        steps, errors = zip(*(network.decode(o, e.organ) for o, e in zip(outputs, episodes, strict=True)), strict=True)
        step_mm = torch.cat(steps)
        truth_mm = torch.cat(
            [true_steps(e.case.distances[e.organ], e.shells, network.step_mm, network.lookahead) for e in episodes]
        )
        losses = {"shells": self.loss(step_mm, truth_mm)}
        if errors[0] is not None:
            losses["error"] = 0.25 * error_loss(torch.cat(errors), step_mm - truth_mm)

        taken = torch.lerp(truth_mm, step_mm.detach().clamp(-network.step_mm, network.step_mm), predicted_share)
        for episode, step in zip(episodes, taken.split(self.shells_per_case), strict=True):
            episode.shells = episode.shells.moved(step, episode.case.image.grid)
            episode.remaining -= 1
        return losses

    def _locator_loss(self, locator: Locator) -> Tensor:
        half = torch.tensor(self.patch) * locator.spacing_mm / 2
        patch = VoxelGrid.covering(torch.stack([-half, half]), locator.spacing_mm, locator.multiple)
        scenes = self._scenes.values()
        inputs, labels = (torch.stack(part) for part in zip(*(locator_patch(*s, patch) for s in scenes), strict=True))
        labelled = torch.stack([case.labelled for case, _ in scenes])
        return self.locator_loss(_run(locator, inputs), labels, labelled, inputs[:, 1])
