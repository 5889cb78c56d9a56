"""What one training step of a shell network does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_ebp.engines.episodes import Episode, EpisodeStart, SurfaceStart
from monai_ebp.geometry.draws import chance
from monai_ebp.losses.steps import RobustStepLoss, error_loss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.cases import augment, crop_to_organ
from monai_ebp.transforms.pairs import SampleShellsd

__all__ = ["ShellObjective"]

_COLLAPSED_MM = 0.5


class ShellObjective(nn.Module):
    """Trains the shell network on pairs that are never stored.

    A pool of episodes is kept, each at a step of its own, and a batch draws one for each of its cases. Their shells
    give the pairs and then move, so the curriculum costs no extra pass: early in training they move by the true steps,
    and later by the predicted ones. Collapsed shells are dropped. A case is taken up only when an episode has ended.

    Args:
        network: the model.
        shells_per_case: shells at the start of an episode.
        episodes: the size of the pool.
        start: starts an episode; ``SurfaceStart()`` by default.
        pairs: adds ``"shell_images"`` and ``"shell_steps"`` to an episode's ``"image"``, ``"distance"``, ``"organ"``
            and ``"pivots"``, which holds its shells; ``SampleShellsd`` for the network by default.
        loss: compares predicted and true steps; ``RobustStepLoss()`` by default.
        augmented: whether to vary the cases, or the share of them that is varied.
        organ_weights: how often an organ gets an episode, by name, against 1 for the others.
        margin_mm: how much of the scan round its organ an episode keeps.
        curriculum: the share of training over which true steps give way to predicted ones.
        key: where each case dictionary holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        shells_per_case: int = 5,
        episodes: int = 12,
        start: EpisodeStart | None = None,
        pairs: Callable[[dict], dict] | None = None,
        loss: nn.Module | None = None,
        augmented: float = True,
        organ_weights: Mapping[str, float] | None = None,
        margin_mm: float = 32.0,
        curriculum: float = 0.5,
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.shells_per_case, self.episodes = network, shells_per_case, episodes
        self.start, self.loss = start or SurfaceStart(), loss or RobustStepLoss()
        self.pairs = pairs or SampleShellsd(distance_key="distance", network=network)
        self.augmented, self.margin_mm, self.curriculum, self.key = augmented, margin_mm, curriculum, key
        self.organ_weights = torch.tensor([float((organ_weights or {}).get(name, 1)) for name in network.organs])
        self._pool: dict[int, Episode] = {}

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the losses of one step, ``progress`` (0 to 1) of the way through training."""
        slots = torch.randperm(max(self.episodes, len(cases)))[: len(cases)].tolist()
        for slot, item in zip(slots, cases, strict=True):
            if slot not in self._pool and item[self.key].pivots_world:
                self._pool[slot] = self._begin(item[self.key])
        drawn = [self._pool[slot] for slot in slots if slot in self._pool]
        if not drawn:  # No case of this step holds an organ. Other ranks still wait for this one's gradients.
            return {"shells": 0 * torch.stack([weight.sum() for weight in self.network.body.parameters()]).sum()}
        losses = self._step(drawn, min(progress / self.curriculum, 1.0))
        self._pool = {slot: each for slot, each in self._pool.items() if each.remaining and len(each.shells)}
        return losses

    def _begin(self, case: TrainingCase) -> Episode:
        organs = list(case.pivots_world)
        organ = organs[int(self.organ_weights[organs].multinomial(1))]
        case = crop_to_organ(case, organ, self.margin_mm)
        case = augment(case, keep=organ) if chance(self.augmented) else case
        return self.start(case, organ, self.shells_per_case, self.network.grid)

    def _step(self, episodes: list[Episode], predicted_share: float) -> dict[str, Tensor]:
        network, sizes = self.network, [len(episode.shells) for episode in episodes]
        pairs = [
            self.pairs(
                {"image": e.case.image, "distance": e.case.distances[e.organ], "organ": e.organ, "pivots": e.shells}
            )
            for e in episodes
        ]
        images, truth_mm = (torch.cat([pair[key] for pair in pairs]) for key in ("shell_images", "shell_steps"))
        with torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda):
            outputs = network(images.contiguous(memory_format=torch.channels_last)).float().split(sizes)
        steps, errors = zip(*(network.decode(o, e.organ) for o, e in zip(outputs, episodes, strict=True)), strict=True)
        step_mm, truth_mm = torch.cat(steps), truth_mm[:, 0]
        losses = {"shells": self.loss(step_mm, truth_mm)}
        if errors[0] is not None:
            losses["error"] = 0.25 * error_loss(torch.cat(errors), step_mm - truth_mm)

        taken = torch.lerp(truth_mm, step_mm.detach().clamp(-network.step_mm, network.step_mm), predicted_share)
        for episode, step in zip(episodes, taken.split(sizes), strict=True):
            shells = episode.shells.moved(step, episode.case.image.grid)
            episode.shells = shells[shells.radii_mm.mean((1, 2)) >= _COLLAPSED_MM]
            episode.remaining -= 1
        return losses
