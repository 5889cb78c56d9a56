"""Finding where a locator goes wrong, so that training can look there more often."""

from __future__ import annotations

from collections import deque

import torch
from torch import Tensor

from monai_ebp.geometry.draws import uniform
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.inferers.coarse import FAINT_PROBABILITY, CoarseMap
from monai_ebp.networks.eight_bit import eight_bit_convolutions
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.case import TrainingCase

__all__ = ["FalseFinds"]

_CLEAR_MM = 8.0


class FalseFinds:
    """The places, away from an organ, at which a locator saw it in the last few whole scans, the surer the likelier.

    Random patches seldom show the few things that look like an organ, such as the muscles of a hip.

    Args:
        interval: steps between two passes over a whole scan.
        scans: how many of those are remembered.
    """

    def __init__(self, interval: int = 16, scans: int = 3) -> None:
        self.interval, self._steps = interval, 0
        self._found: deque[tuple[TrainingCase, Tensor]] = deque(maxlen=scans)

    @torch.no_grad()
    def step(self, locator: Locator, case: TrainingCase) -> None:
        """Count a training step, and look through ``case`` if that is due."""
        self._steps += 1
        if self._steps % self.interval:
            return
        with eight_bit_convolutions():
            coarse = CoarseMap.of(case.image, locator.eval())
        wrong = [torch.zeros(0, 3)]
        for organ in case.labelled.nonzero()[:, 0].tolist():
            chances = coarse.probability(organ).values
            voxels = (chances > torch.rand_like(chances).clamp_(min=FAINT_PROBABILITY)).nonzero().float()
            points = apply_affine(coarse.grid.voxel_to_world, voxels)
            distance = case.distances.get(organ)
            wrong.append((points if distance is None else points[distance.sample(points) < -_CLEAR_MM]).cpu())
        self._found.append((case, torch.cat(wrong)))

    def draw(self) -> tuple[TrainingCase, Tensor] | None:
        """Return a case and a (3,) world point of a false find in it, if any is known."""
        counts = torch.tensor([len(points) for _, points in self._found], dtype=torch.float32)
        if not counts.any():
            return None
        case, points = self._found[int(counts.sqrt().multinomial(1))]
        return case, points[int(uniform(0, len(points)))]
