"""Training and running the baseline networks, with EBP's own augmentation and clean-up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer, sliding_window_inference
from monai.losses import DiceCELoss
from torch import Tensor, nn

from monai_ebp.geometry.draws import chance, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.inferers.boundary import PROMPTS_KEY
from monai_ebp.networks.baselines import VoxelNet
from monai_ebp.shells.augmentation import augment
from monai_ebp.shells.case import TrainingCase
from monai_ebp.surface.pieces import main_pieces
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["VoxelInferer", "VoxelObjective"]

_BOX_MARGIN_MM = 11.0  # round the pivots, which lie 2 mm or more inside: about the 8 mm of the boxes that are scored
_STEPS_PER_SCENE = 4  # augmenting a scan costs more than a step does, so, as in EBP's training, it serves for several


class VoxelObjective(nn.Module):
    """Dice and cross-entropy on patches of augmented cases, for the organs that each case labels.

    Args:
        network: the model.
        patches_per_case: patches drawn from each case of a step.
    """

    def __init__(self, network: VoxelNet, patches_per_case: int = 1) -> None:
        super().__init__()
        self.network, self.patches_per_case = network, patches_per_case
        self.loss = DiceCELoss(sigmoid=True, batch=network.spacing_mm is not None)
        self._scenes: dict[int, TrainingCase] = {}
        self._step = 0

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step."""
        self._step += 1
        for slot, item in enumerate(cases):
            if slot not in self._scenes or (self._step + slot) % _STEPS_PER_SCENE == 0:
                self._scenes[slot] = augment(item["training_case"])
        patches, rows, channels, targets = [], [], [], []
        for row, case in enumerate(list(self._scenes.values()) * self.patches_per_case):
            corners_world, organs = self._draw(case)
            patch = self.network.look(case.image, corners_world)
            points = patch.grid.points_world(patch.values.device)
            patches.append(patch.values)
            for organ in organs:
                rows.append(row)
                channels.append(organ)
                present = organ in case.distances
                targets.append(case.distances[organ].sample(points) > 0 if present else torch.zeros_like(patch.values))
        logits = self.network(torch.stack(patches)[:, None])
        if not targets:
            return {"segmentation": 0 * logits.sum()}
        truth = torch.stack([target.float() for target in targets])
        return {"segmentation": self.loss(logits[rows, channels][:, None], truth[:, None])}

    def _draw(self, case: TrainingCase) -> tuple[Tensor, list[int]]:
        """Return a patch's (2, 3) corners, and the organs to learn from it."""
        network, present = self.network, list(case.pivots_world)
        low, high = case.image.grid.corners_world().float().aminmax(dim=0)
        organs = []
        if present and (network.needs_box or chance(0.5)):
            organs = [present[int(uniform(0, len(present)))]]
            first, last = case.pivots_world[organs[0]].aminmax(dim=0)
            margins = _BOX_MARGIN_MM + 2 * torch.randn(2, 3).clamp(-2, 2)
            low, high = (first - margins[0]).maximum(low), (last + margins[1]).minimum(high)
        if network.spacing_mm is None:
            return torch.stack([low, high]), organs
        half = torch.tensor(network.patch) * torch.tensor(network.spacing_mm) / 2
        slack = ((high - low) / 2 - half).clamp(min=0) if network.needs_box else (high - low) / 2
        centre = (low + high) / 2 + slack * (2 * torch.rand(3) - 1)
        return torch.stack([centre - half, centre + half]), case.labelled.nonzero()[:, 0].tolist()


class VoxelInferer(Inferer):
    """Slides a baseline network over each prompted box, or over the whole scan if the network needs none."""

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: VoxelNet, *args: Any, **kwargs: Any) -> list[MetaTensor]:  # type: ignore[override]
        """Return the (1, X, Y, Z) label map of one (1, 1, X, Y, Z) scan in HU."""
        scan, affine = inputs.as_tensor()[0, 0], inputs.affine.view(4, 4)
        image, names = network.view(scan, affine), list(network.organs)
        regions = [(image.grid, names)]
        if network.needs_box:
            regions = [(prompt.box, [prompt.organ]) for prompt in inputs.meta[PROMPTS_KEY]]
        surfaces = []
        for region, organs in regions:
            seen = network.look(image, region.corners_world())
            logits = sliding_window_inference(
                seen.values[None, None], network.patch, 2, network, overlap=0.5, padding_mode="replicate"
            )
            for name in organs:
                depth = logits[0][names.index(name)]
                kept = main_pieces(seen.holding(depth > 0))
                surfaces.append((network.organs[name], seen.holding(torch.where(kept, depth, -depth.abs())), region))
        labels = Field(torch.zeros_like(scan, dtype=torch.uint8, device="cpu"), affine)
        paint_surfaces(labels, surfaces)
        return [MetaTensor(labels.values[None], affine=affine)]
