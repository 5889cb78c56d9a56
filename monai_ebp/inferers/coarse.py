"""What the locator makes of a whole scan."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ebp.geometry.distance import bounding_window, distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import pool
from monai_ebp.networks.locator import Locator
from monai_ebp.shells.organ import Prompt
from monai_ebp.surface.pieces import main_pieces

__all__ = ["CoarseMap", "start_surface"]

_START_BAND_MM = 8.0
_SMALLEST_ML = 1.0


def start_surface(mask: Field, clicks_world: Tensor | None = None) -> Field | None:
    """Return the signed distance to the main pieces of a boolean field, or None if it has none."""
    window = bounding_window(mask.values, (4, 4, 4))
    if window is None:
        return None
    return distance_field(mask[window].holding(main_pieces(mask[window], clicks_world)), _START_BAND_MM)


@dataclass(frozen=True, eq=False)
class CoarseMap:
    """The locator's (1 + organs, X, Y, Z) ``probabilities``, and the likeliest class in ``labels``."""

    probabilities: Tensor
    labels: Field

    @classmethod
    def of(cls, image: Field, locator: Locator) -> CoarseMap:
        """Run the locator over the part of a windowed scan that is not air."""
        coarse = pool(image, locator.spacing_mm)
        body = bounding_window(coarse.values > -0.6, (2, 2, 2)) or (slice(1),) * 3
        grid = VoxelGrid.covering(coarse.grid[body].corners_world(), locator.spacing_mm, locator.multiple)
        inputs = Locator.view(coarse, grid.points_world(coarse.values.device))
        logits = locator(inputs[None].contiguous(memory_format=torch.channels_last_3d))[0]
        probabilities = logits.contiguous().softmax(0) * inputs[1]
        return cls(probabilities, Field(probabilities.max(0).indices, grid.voxel_to_world))

    def surface(self, organ: int, prompt: Prompt, scan: VoxelGrid) -> Field | None:
        """Return the signed distance to an organ's coarse mask, within the prompt's box and at its clicks."""
        window = bounding_window(self.labels.values == organ + 1, (4, 4, 4))
        if window is None:
            return None
        part = self.labels[window]
        mask, points = part.values == organ + 1, part.grid.points_world(part.values.device)
        if prompt.box is not None:
            mask &= prompt.box.contains(points)
        if int(mask.sum()) * part.grid.voxel_ml < _SMALLEST_ML:
            return None
        # The locator's grid overhangs the scan. Cutting it back lets an organ that the scan cuts off stay open.
        inside = part.grid.window(scan.corners_world(), -part.grid.spacing_mm[0] / 2)
        return start_surface(part.holding(mask)[inside], prompt.foreground_world)

    def is_alone(self, organ: int) -> bool:
        """Tell whether there are other organs to find, and none was found."""
        counts = self.labels.values.flatten().bincount(minlength=len(self.probabilities))[1:].tolist()
        others = counts[:organ] + counts[organ + 1 :]
        return bool(others) and max(others) * self.labels.grid.voxel_ml < _SMALLEST_ML

    def rival(self, organ: int, points_world: Tensor) -> int | None:
        """Return another organ that surely holds all (M, 3) points, 8 mm deep, if ``organ`` was found elsewhere."""
        if not (self.labels.values == organ + 1).any():
            return None
        around = points_world[:, None] + 8 * torch.cat([torch.eye(3), -torch.eye(3)]).to(points_world)
        sure = [self.labels.holding(each).sample(around).min() > 0.95 for each in self.probabilities[1:]]
        return next((other for other, holds in enumerate(sure) if holds and other != organ), None)

    def likeliest_organ(self, prompt: Prompt) -> int:
        """Return the organ that best fits the clicks or, with none, the box."""
        organs = self.probabilities[1:]
        if len(prompt.foreground_world) or prompt.box is None:
            fits = [self.labels.holding(organ).sample(prompt.foreground_world).sum() for organ in organs]
            return int(torch.stack(fits).argmax())
        boxed = organs[(slice(None), *self.labels.grid.window(prompt.box.corners_world()))].sum((1, 2, 3))
        return int((boxed.square() / organs.sum((1, 2, 3)).clamp(min=1e-6)).argmax())
