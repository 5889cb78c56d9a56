"""What one training step of the zoom network does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ebp.geometry.draws import chance, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.losses.partial_labels import PartialLabelLoss
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.zoom import ANY, ZoomInput, ZoomNet
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.patients import cut_short, draw_motion, restain, warped_points
from monai_ebp.simulation.prompts import draw_click, loose_box, misplace_a_part, rough_mask
from monai_ebp.simulation.structures import draw_lump, draw_region, paste

__all__ = ["ZoomObjective"]


@dataclass(frozen=True, eq=False)
class _Pair:
    """One box with its soft ``truth``, and the labels of its neighbours at half the size."""

    given: ZoomInput
    truth: Tensor
    labels: Tensor
    labelled: Tensor

    def told(self, **prompts: Any) -> _Pair:
        return replace(self, given=replace(self.given, **prompts))

    def clicked(self, mask: Tensor) -> _Pair:
        """Add the click with which a user would correct ``mask``."""
        scanned = self.given.seen[1] > 0
        click = draw_click(mask & scanned, (self.truth > 0.5) & scanned)
        if click is None:
            return self
        kind = "foreground" if click[1] else "background"
        return self.told(**{kind: torch.cat([getattr(self.given, kind), click[0]])})


def _draw_frame(zoom: ZoomNet, inside_world: Tensor, partial: bool) -> VoxelGrid:
    """Return a grid round (M, 3) points, as wrong as the locator's boxes are, or round just one of the points."""
    if partial:
        half_mm = math.exp(uniform(math.log(28), math.log(85))) * (0.15 * torch.randn(2, 3)).exp()
        return zoom.frame(inside_world[torch.randint(len(inside_world), (1,))], half_mm)
    size_mm = inside_world.amax(0) - inside_world.amin(0)
    margins_mm = 2 + zoom.margin_mm(size_mm) + torch.randn(2, 3) * (2.5 + 0.035 * size_mm)
    return zoom.frame(
        inside_world, margins_mm + (torch.rand(2, 3) < 0.06) * torch.randn(2, 3).clamp(-1.5, 3) * 0.25 * size_mm
    )


class ZoomObjective(nn.Module):
    """Trains the zoom network on boxes round organs and made-up structures, with rough masks, boxes and clicks.

    A box with prompts often comes back in the next step with a further click in its largest error, so the network
    learns from its own mistakes at no extra pass. Organs that it outlines badly are drawn more often.

    Args:
        network: the model.
        boxes: boxes in a step.
        unnamed_share: the share of new boxes whose structure has no name. Those need the item's ``"wide"`` view.
        unusual_share: scales how often the anatomy is greatly enlarged.
        key: where each item holds its ``TrainingCase``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        boxes: int = 4,
        unnamed_share: float = 0.3,
        unusual_share: float = 0.15,
        key: str = "training_case",
    ) -> None:
        super().__init__()
        self.network, self.boxes, self.unnamed_share, self.key = network, boxes, unnamed_share, key
        self.unusual_share, self.neighbour_loss = unusual_share, PartialLabelLoss()
        self._errors = torch.full((len(network.organs),), 0.5)
        self._continued: list[_Pair] = []
        self._last_unclipped: dict[str, Any] | None = None

    def forward(self, cases: Sequence[dict[str, Any]], progress: float) -> dict[str, Tensor]:
        """Return the losses of one step, ``progress`` (0 to 1) of the way through training."""
        zoom = self.network.zoom
        if zoom is None:
            return {}
        pairs, self._continued = self._continued, []
        with torch.no_grad():
            pairs += [self._draw(zoom, cases[index % len(cases)]) for index in range(len(pairs), self.boxes)]
        settle_norms(zoom, progress)
        logits, neighbours = zoom([pair.given for pair in pairs])
        truth, scanned = torch.stack([p.truth for p in pairs]), torch.stack([p.given.seen[1] for p in pairs])
        weight = scanned * (1 + 3 * torch.stack([pair.given.channels()[-2:].sum(0) for pair in pairs]))
        cross_entropy = (functional.binary_cross_entropy_with_logits(logits, truth, reduction="none") * weight).mean()
        found, truth = logits.sigmoid() * scanned, truth * scanned
        errors = (found - truth).square().sum((1, 2, 3)) / ((found.square() + truth.square()).sum((1, 2, 3)) + 200)
        labels, labelled = torch.stack([p.labels for p in pairs]), torch.stack([p.labelled for p in pairs])
        self._follow_up(pairs, logits.detach() > 0, errors.tolist())
        return {
            "zoom": 2 * cross_entropy + errors.mean(),
            "neighbours": 0.25 * self.neighbour_loss(neighbours, labels, labelled, scanned[:, ::2, ::2, ::2]),
        }

    def _follow_up(self, pairs: Sequence[_Pair], masks: Tensor, errors: Sequence[float]) -> None:
        for pair, mask, error in zip(pairs, masks, errors, strict=True):
            organ = pair.given.organ
            if organ != ANY:
                self._errors[organ] += 0.02 * (error - self._errors[organ])
            if error > 0.04 and chance(0.42 if organ == ANY else 0.08):
                self._continued.append((pair.told(mask=mask) if chance(0.6) else pair).clicked(mask))

    def _draw(self, zoom: ZoomNet, item: dict[str, Any]) -> _Pair:
        if "wide" in item and item["wide"].values[::8, ::8, ::8].min() < -0.8:
            self._last_unclipped = item
        case: TrainingCase = item[self.key]
        if self.unnamed_share and chance(self.unnamed_share if case.pivots_world else 0.6):
            return self._draw_unnamed(zoom, item)
        if not case.pivots_world or chance(0.04):
            return self._draw_decoy(zoom, case)
        organs = list(case.pivots_world)
        organ = organs[int((self._errors[organs] + 0.03).sqrt().multinomial(1))]
        partial = chance(0.07)
        pair = self._look(zoom, case, case.distances[organ], case.pivots_world[organ], partial)[0].told(organ=organ)
        truth, image = pair.truth > 0.5, pair.given.seen[0]
        if chance(0.06):  # the user sees the organ otherwise than the network would, and must be obeyed
            return replace(pair.told(mask=truth), truth=misplace_a_part(truth, image).float()).clicked(truth)
        if chance(0.9 if partial else 0.6):
            pair = pair.told(mask=rough_mask(truth, image))
        if chance(0.6 if partial else 0.06):
            pair = pair.clicked(torch.zeros_like(truth) if pair.given.mask is None else pair.given.mask)
        return pair.told(box=loose_box(truth)) if not partial and chance(0.15) else pair

    def _draw_decoy(self, zoom: ZoomNet, case: TrainingCase) -> _Pair:
        """Ask for an organ at a place where the locator might wrongly see it."""
        units = (2 * torch.rand(64, 3) - 1) * torch.tensor([0.7, 0.6, 1.0])
        places = apply_affine(torch.linalg.inv(case.image.grid.world_to_unit), units)
        place = places[(case.image.sample(places) > -0.3).cpu().float().argmax()]
        if not case.labelled.any():
            return self._look(zoom, case, None, place[None], True)[0]
        organ = int(case.labelled.float().multinomial(1))
        return self._look(zoom, case, case.distances.get(organ), place[None], True)[0].told(organ=organ)

    def _draw_unnamed(self, zoom: ZoomNet, item: dict[str, Any]) -> _Pair:
        real, pasted, partial = bool(item[self.key].pivots_world) and chance(0.25), chance(0.36), chance(0.22)
        item = self._last_unclipped if self._last_unclipped and not real and chance(0.5 if pasted else 0.75) else item
        case: TrainingCase = item[self.key]
        if real:
            organ = list(case.pivots_world)[int(uniform(0, len(case.pivots_world)))]
            depth, inside = case.distances[organ], case.pivots_world[organ]
        else:
            organs = list(case.pivots_world.values())
            drawn = (draw_lump(item["wide"], organs) if pasted else draw_region(item["wide"]) for _ in range(8))
            soft = next((each for each in drawn if each is not None and (each.values > 0.5).any()), None)
            if soft is None:
                return self._draw_decoy(zoom, case)
            depth = soft.holding(functional.pad(soft.values[1:-1, 1:-1, 1:-1], (1,) * 6).sub_(0.5))
            depth.values.mul_(20 * soft.grid.voxel_ml ** (1 / 3) + 6)
            inside = apply_affine(soft.voxel_to_world, (soft.values > 0.5).nonzero().float().cpu())
        pair, grid = self._look(zoom, case, depth, inside, partial, item["wide"])
        if pasted and not real:
            pair = pair.told(seen=paste(pair.given.seen, pair.truth, grid))
        truth, start = pair.truth > 0.5, uniform(0, 1)
        if start < 0.55 and not partial:
            pair = pair.told(box=loose_box(truth))
        if start > 0.65 or chance(0.1):
            pair = pair.told(mask=rough_mask(truth, pair.given.seen[0]))
        if chance(0.35) or (pair.given.mask is None and pair.given.box is None):
            pair = pair.clicked(torch.zeros_like(truth) if pair.given.mask is None else pair.given.mask)
        return pair

    def _look(
        self,
        zoom: ZoomNet,
        case: TrainingCase,
        depth_mm: Field | None,
        inside_world: Tensor,
        partial: bool,
        wide: Field | None = None,
    ) -> tuple[_Pair, VoxelGrid]:
        """Return a varied view of the structure that is positive in ``depth_mm``, and the view's grid."""
        image, motion, device = case.image, draw_motion(), case.image.values.device
        if chance(0.18):
            image = cut_short(image, inside_world[int(uniform(0, len(inside_world)))], 25.0)
            kept = image.grid.contains(inside_world)
            inside_world = inside_world[kept] if kept.any() else inside_world
        if chance(0.4 * self.unusual_share):
            motion[:3] *= uniform(1.2, 1.8)
        if wide is not None and chance(0.5):
            motion[:, 0] *= -1
        grid = _draw_frame(zoom, apply_affine(motion, inside_world), partial)
        points = warped_points(grid, motion, uniform(0, 1.6) * min(sorted(grid.spacing_mm)[1] + 1, 4), device)
        pooled_mm = [
            max(mm, uniform(0, 3.5) if axis < 2 else uniform(0, 7)) if chance(0.3) else mm
            for axis, mm in enumerate(grid.spacing_mm)
        ]
        seen, labels = zoom.view(image, wide, points, pooled_mm), case.labels.sample(points, nearest=True)
        seen[0] = (restain(seen[0] - 1, labels, grid, len(case.labelled)) + 1) * seen[1]
        truth = torch.zeros_like(labels)
        if depth_mm is not None:
            truth = (depth_mm.sample(points) / min(min(grid.spacing_mm), 4) + 0.5).clamp_(0, 1) * seen[1]
        halved = case.labels.sample((points[::2, ::2, ::2] + points[1::2, 1::2, 1::2]) / 2, nearest=True)
        return _Pair(ZoomInput(seen, grid.spacing_mm), truth, halved, case.labelled), grid
