"""What a model was measured to do on scans that it did not learn from, and what organs are usually like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from monai_ebp.geometry.grid import VoxelGrid

__all__ = ["Calibration", "doubts"]

_DEFAULT_SHELL_SHARE = 0.8
_DEFAULT_LOCATOR_SHARE = 0.3
_MISPLACED_MM = 45.0


def _soft_error(first: Tensor, second: Tensor) -> float:
    return 1 - float(2 * (first * second).sum() / (first.sum() + second.sum()).clamp(min=1e-6))


def doubts(result: Tensor, first: Tensor, second: Tensor) -> tuple[float, float]:
    """Return two Dice errors that need no label, from probabilities on one grid.

    One is what the ``result`` expects of its own mask. The other is between the masks of two networks.
    """
    return _soft_error((result > 0.5).float(), result), _soft_error((first > 0.5).float(), (second > 0.5).float())


@dataclass(frozen=True)
class Calibration:
    """A checkpoint's ``calibration`` setting. The defaults serve weights that have none.

    Args:
        error_weights: the expected Dice error is the first of these, plus the others times the two `doubts`.
        organs: those that lie in one place, each with any of ``usual_ml`` (least and greatest), ``place_mm`` (its
            centre against the other organs'), ``one_piece`` (it is thick, and no scan cuts it in two),
            ``locator_share`` (the weight of the locator's logits beside the detail network's) and ``shell_share``
            (how far shells move its surface; at 0, none run).
    """

    error_weights: Sequence[float] = (0.0, 1.0, 0.5)
    organs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, setting: Mapping[str, Any] | None) -> Calibration:
        """Read a checkpoint's setting."""
        return cls(**(setting or {}))

    def confidence(self, measures: Sequence[float]) -> float:
        """Return the expected Dice of a mask with these `doubts`."""
        return max(1 - sum(weight * each for weight, each in zip(self.error_weights, (1, *measures), strict=True)), 0.0)

    def least_piece(self, name: str) -> float:
        """Return the share of an organ's largest piece that another must have to be kept."""
        return 1.0 if self.organs.get(name, {}).get("one_piece") else 0.1

    def locator_share(self, name: str) -> float:
        """Return the weight of the locator's logits for an organ."""
        return float(self.organs.get(name, {}).get("locator_share", _DEFAULT_LOCATOR_SHARE))

    def shell_share(self, name: str) -> float:
        """Return how far shells should move an organ's surface."""
        return float(self.organs.get(name, {}).get("shell_share", _DEFAULT_SHELL_SHARE))

    def usual_ml(self, name: str) -> tuple[float, float] | None:
        """Return the range of an organ's volume, if it is known."""
        return tuple(self.organs.get(name, {}).get("usual_ml", ())) or None

    def misplacement(
        self, name: str, extent_world: Tensor, centres_world: Mapping[str, Tensor | None], scan: VoxelGrid
    ) -> tuple[str, ...]:
        """Return a reason for review if an organ's (2, 3) extent is far from where the other organs' centres put it."""
        places = {organ: torch.tensor(entry["place_mm"]) for organ, entry in self.organs.items() if "place_mm" in entry}
        origins = [
            centre - places[other]
            for other, centre in centres_world.items()
            if centre is not None and other != name and other in places
        ]
        if name not in places:
            return ()
        if not origins:
            return ("no other organ is in sight",)
        expected = torch.stack(origins).quantile(0.5, dim=0) + places[name]
        expected = expected.clamp(*scan.corners_world().aminmax(dim=0))
        gap_mm = float((expected - expected.clamp(extent_world[0], extent_world[1])).norm())
        return (f"it lies {gap_mm:.0f} mm from its usual place",) if gap_mm > _MISPLACED_MM else ()
