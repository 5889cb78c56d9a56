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
from monai_ebp.inferers.prompted import PROMPTS_KEY
from monai_ebp.networks.baselines import VoxelNet
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.cases import augment, crop
from monai_ebp.surface.pieces import main_pieces
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["VoxelInferer", "VoxelObjective"]

_BOX_MARGIN_MM = 11.0  # round the pivots, which lie 2 mm or more inside: about the 8 mm of the boxes that are scored
_SPARE = 1.35  # a crop is this much wider than its patch, which it must still fill once it is turned and shrunk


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

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the loss of one step."""
        patches, rows, channels, targets = [], [], [], []
        for row, item in enumerate(list(cases) * self.patches_per_case):
            case, corners_world, organs = self._draw(item["training_case"])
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

    def _draw(self, case: TrainingCase) -> tuple[TrainingCase, Tensor, list[int]]:
        """Return an augmented crop of a case, the (2, 3) corners of a patch in it, and the organs to learn there."""
        network, present = self.network, list(case.pivots_world)
        organ = present[int(uniform(0, len(present)))] if present and (network.needs_box or chance(0.5)) else None
        low, high = _box(case, organ)
        if network.spacing_mm is None:
            case = augment(_crop_round(case, (low + high) / 2, (high - low) / 2), keep=organ)
            return case, torch.stack(_box(case, organ)), [] if organ is None else [organ]
        half = torch.tensor(network.patch) * torch.tensor(network.spacing_mm) / 2
        slack = ((high - low) / 2 - half).clamp(min=0) if network.needs_box else (high - low) / 2
        case = augment(_crop_round(case, (low + high) / 2 + slack * (2 * torch.rand(3) - 1), half))
        centre = case.image.grid.corners_world().float().mean(0)
        return case, torch.stack([centre - half, centre + half]), case.labelled.nonzero()[:, 0].tolist()


def _box(case: TrainingCase, organ: int | None) -> tuple[Tensor, Tensor]:
    """The two corners of a loose box round an organ, or of the whole scan."""
    low, high = case.image.grid.corners_world().float().aminmax(dim=0)
    if organ is None:
        return low, high
    first, last = case.pivots_world[organ].aminmax(dim=0)
    margins = _BOX_MARGIN_MM + 2 * torch.randn(2, 3).clamp(-2, 2)
    return (first - margins[0]).maximum(low), (last + margins[1]).minimum(high)


def _crop_round(case: TrainingCase, centre: Tensor, half: Tensor) -> TrainingCase:
    """Augmenting a whole scan would cost more than a step does."""
    return crop(case, case.image.grid.window(torch.stack([centre - _SPARE * half, centre + _SPARE * half])))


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
