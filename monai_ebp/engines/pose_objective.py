"""What one training step of the pose network does. It needs no labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ebp.geometry.draws import chance, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.pooling import pool
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.locator import Locator
from monai_ebp.networks.pose import HEADINGS, PoseNet
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.patients import draw_motion, retone, warped_points

__all__ = ["PoseObjective"]


class PoseObjective(nn.Module):
    """Shows the pose network whole scans and slabs of them under wrong headers, and asks what is wrong.

    Args:
        network: the model.
        cubes: views in a step.
        key: where each item holds its ``TrainingCase``.
    """

    def __init__(self, network: BoundaryNet, cubes: int = 12, key: str = "training_case") -> None:
        super().__init__()
        self.network, self.cubes, self.key = network, cubes, key
        self._pooled: WeakKeyDictionary[TrainingCase, Field] = WeakKeyDictionary()

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the losses of one step, ``progress`` (0 to 1) of the way through training."""
        pose = self.network.pose
        if pose is None:
            return {}
        drawn = [self._draw(cases[index % len(cases)][self.key]) for index in range(self.cubes)]
        inputs, turns, sizes = (torch.stack(part).to(drawn[0][0]) for part in zip(*drawn, strict=True))
        settle_norms(pose, progress)
        front, head, mirrored, log_size = pose(inputs.contiguous(memory_format=torch.channels_last_3d))
        _, true_front, true_head = (HEADINGS.to(turns) @ turns).argmax(1).unbind(1)
        headings = functional.cross_entropy(torch.cat([front, head]), torch.cat([true_front, true_head]))
        mirroring = functional.binary_cross_entropy_with_logits(
            mirrored, (turns[:, 0, 0] < 0).float(), reduction="none"
        )
        upright = (true_front == 1) & (true_head == 2)
        return {
            "pose": headings + 2 * (mirroring * upright).mean(),
            "size": 2 * functional.smooth_l1_loss(log_size, sizes.log(), beta=0.1),
        }

    def _draw(self, case: TrainingCase) -> tuple[Tensor, Tensor, Tensor]:
        """Return a view, the (3, 3) exchange of axes in its header, and the true size of its voxels."""
        if case not in self._pooled:
            self._pooled[case] = pool(case.image, 5.0)
        image = self._pooled[case]
        if chance(0.6):
            slices = image.grid.shape[2]
            kept = min(int(uniform(70, 400) / image.grid.spacing_mm[2]) + 2, slices)
            first = int(uniform(0, slices - kept + 1))
            image = image[:, :, first : first + kept]
        turn = torch.diag(torch.tensor([-1.0 if chance(0.5) else 1.0, 1, 1, 1]).double())
        if chance(0.5):
            turn[:3, :3] = (torch.eye(3) * (2 * torch.randint(2, (3,)) - 1))[
                torch.randperm(3) if chance(0.6) else [0, 1, 2]
            ]
        thinning = torch.diag(torch.tensor([1, 1, 1 / uniform(0.7, 5) if chance(0.25) else 1, 1]).double())
        header = turn @ thinning @ draw_motion()
        cube = PoseNet.cube(Field(image.values, header @ image.voxel_to_world))
        size_mm = torch.linalg.solve(header, cube.voxel_to_world)[:3, :3].norm(dim=0)
        points = warped_points(cube, header, uniform(0, 9), image.values.device) + 15 * torch.randn(3).to(image.values)
        seen = Locator.view(image, points, float(size_mm.min()))
        seen[0] = (retone(seen[0] - 1).clamp_(-1, 1) + 1) * seen[1]
        return seen, turn[:3, :3], size_mm
