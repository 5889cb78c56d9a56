"""What the locator makes of a whole scan."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.networks.locator import Locator, body_grid
from monai_ebp.shells.organ import Prompt
from monai_ebp.surface.pieces import main_pieces

__all__ = ["CoarseMap"]

LEAST_PROBABILITY = 0.25
FAINT_PROBABILITY = 0.03
_SMALLEST_ML = 0.4
_LEAST_BOXED = 0.7
_TABLE_MM = 12.0
_HOPELESS_LOGIT = -5.0


def _extent(mask: Field) -> Tensor:
    """Return the (2, 3) lowest and highest world coordinates of a boolean field that is not empty."""
    return torch.stack(mask.grid[bounding_window(mask.values) or ()].corners_world().aminmax(dim=0))


@dataclass(frozen=True, eq=False)
class CoarseMap:
    """The locator's (X, Y, Z, 1 + organs) ``probabilities`` on a ``grid`` that ends with the organs or the scan."""

    probabilities: Tensor
    grid: VoxelGrid

    @classmethod
    def of(cls, image: Field, locator: Locator, within_world: Tensor | None = None) -> CoarseMap:
        """Run a locator on a windowed scan: round (M, 3) points, or else over the whole body."""
        within_world = body_grid(image, _TABLE_MM).corners_world() if within_world is None else within_world
        grid = VoxelGrid.covering(within_world, locator.spacing_mm, locator.multiple)
        inputs = Locator.view(image, grid, locator.spacing_mm)
        logits = locator(inputs[None].contiguous(memory_format=torch.channels_last_3d))[0].movedim(0, -1)
        logits[..., 0].add_(1 - inputs[1], alpha=100)
        # The grid overhangs the scan. Cutting it back lets an organ that the scan cuts off stay open.
        window = grid.window(image.grid.corners_world(), -min(locator.spacing_mm) / 2)
        logits, grid = logits[window], grid[window]
        sparse = logits[::2, ::2, ::2]
        near = bounding_window(sparse[..., 1:].amax(-1) - sparse[..., 0] > _HOPELESS_LOGIT, (2, 2, 2))
        window = tuple(slice(2 * side.start, 2 * side.stop) for side in near or (slice(0, 1),) * 3)
        logits = logits[window]
        odds = (
            logits.sub_(logits[..., :1].clone()).clamp_(-30, 80).exp_()
        )  # torch's softmax is slow over so few classes
        return cls(odds.div_(odds.sum(-1, keepdim=True)), grid[window])

    @cached_property
    def _candidates(self) -> Tensor:
        """The (M, 3) voxels that may belong to some organ."""
        return (self.probabilities[..., 0] < 1 - FAINT_PROBABILITY).nonzero()

    @cached_property
    def _candidate_probabilities(self) -> Tensor:
        return self.probabilities[self._candidates.unbind(1)][:, 1:]

    @cached_property
    def evidence(self) -> float:
        """About the number of organs that the locator is sure of."""
        seen = self._candidate_probabilities
        seen = seen[seen.sum(1) > LEAST_PROBABILITY]
        return float((seen.pow(3).sum(0) / (seen.sum(0) + 2 / self.grid.voxel_ml)).sum())

    def probability(self, organ: int, grid: VoxelGrid | None = None) -> Field:
        """Return one organ's probabilities, on the map's own grid or on another."""
        own = Field(self.probabilities[..., organ + 1], self.grid.voxel_to_world)
        return own if grid is None else own.on(grid)

    def find(self, organ: int, box: VoxelGrid | None = None, single: bool = False, faint: bool = False) -> Field | None:
        """Return an organ's probabilities near its main pieces within ``box``, or None if it has none.

        Pieces that lie close together count as one, and ``single`` keeps only the surest such group.
        With ``faint``, a mere hint of the organ counts.
        """
        voxels = self._candidates[
            self._candidate_probabilities[:, organ] > (FAINT_PROBABILITY if faint else LEAST_PROBABILITY)
        ]
        if box is not None:
            voxels = voxels[box.contains(apply_affine(self.grid.voxel_to_world, voxels.float()))]
        if len(voxels) * self.grid.voxel_ml < _SMALLEST_ML:
            return None
        first = (voxels.amin(0) - 3).clamp(min=0)
        part = self.probability(organ)[
            [slice(a, b + 4) for a, b in zip(first.tolist(), voxels.amax(0).tolist(), strict=True)]
        ]
        near = torch.zeros_like(part.values).index_put_((voxels - first).unbind(1), part.values.new_ones(()))
        for kernel in ((5, 1, 1), (1, 5, 1), (1, 1, 5)):
            near = functional.max_pool3d(near[None], kernel, 1, [size // 2 for size in kernel])[0]
        kept = main_pieces(part.holding(near > 0), 1.0 if single else 0.3, part.values.square())
        return part.holding(part.values * kept)[bounding_window(kept, (1, 1, 1)) or ()]

    def left_out(self, organ: int, found: Field) -> float:
        """Return the share of what is surely an organ that is not in what was ``found`` of it."""
        seen = int((self._candidate_probabilities[:, organ] > 0.5).count_nonzero())
        return 1 - int((found.values > 0.5).count_nonzero()) / seen if seen else 0.0

    @cached_property
    def centres_world(self) -> list[Tensor | None]:
        """The (3,) middle of each organ that was found."""
        sure = [self._candidates[each > 0.5] for each in self._candidate_probabilities.T]
        return [
            apply_affine(self.grid.voxel_to_world, voxels.cpu().median(0).values.double()) if len(voxels) > 15 else None
            for voxels in sure
        ]

    def organ_at(self, points_world: Tensor, least_probability: float = 0.15) -> int | None:
        """Return the organ that holds (M, 3) points, if one does."""
        voxels = apply_affine(torch.linalg.inv(self.grid.voxel_to_world), points_world).round().long()
        voxels = voxels.clamp(min=0).minimum(torch.tensor(self.grid.shape) - 1)
        means = self.probabilities[voxels.unbind(1)][:, 1:].mean(0)
        return int(means.argmax()) if means.max() > least_probability else None

    def organ_in(self, prompt: Prompt, least_overlap: float) -> int | None:
        """Return the organ that best matches the prompt's mask or box, if it overlaps it at least so far.

        Overlap is the intersection over the union of the two masks, or of the box and the organ's own box, if
        most of the organ lies in the box.
        """
        overlaps = [0.0] * (self.probabilities.shape[-1] - 1)
        for organ in range(len(overlaps)):
            if (found := self.find(organ, single=True)) is None:
                continue
            own = found.holding(found.values > LEAST_PROBABILITY)
            points = apply_affine(own.voxel_to_world, own.values.nonzero().float()).cpu()
            if prompt.mask is not None:
                points = points[prompt.mask.grid.contains(points)]
                voxels = apply_affine(torch.linalg.inv(prompt.mask.voxel_to_world), points).round().long()
                voxels = voxels.clamp(min=0).minimum(torch.tensor(prompt.mask.grid.shape) - 1)
                shared = int(prompt.mask.values[voxels.unbind(1)].sum()) * own.grid.voxel_ml
                both = sum(int(mask.values.count_nonzero()) * mask.grid.voxel_ml for mask in (own, prompt.mask))
            else:
                assert prompt.box is not None
                boxes = torch.stack([_extent(own), torch.stack(prompt.box.corners_world().aminmax(dim=0))])
                shared = float((boxes[:, 1].amin(0) - boxes[:, 0].amax(0)).clamp(min=0).prod())
                both = float((boxes[:, 1] - boxes[:, 0]).prod(1).sum())
                if prompt.box.contains(points).float().mean() < _LEAST_BOXED or not own.grid.contains(boxes[1].mean(0)):
                    continue
            overlaps[organ] = shared / (both - shared)
        best = max(range(len(overlaps)), key=overlaps.__getitem__)
        return best if overlaps[best] >= least_overlap else None
