"""Learning from the training labels which organs come in one piece."""

from __future__ import annotations

from typing import Any

from ignite.engine import Events

from monai_ebp.engines.trainer import ObjectiveTrainer
from monai_ebp.geometry.field import Field
from monai_ebp.shells.case import TrainingCase
from monai_ebp.surface.pieces import falls_apart, stays_whole

__all__ = ["PieceCounter"]

_MOST_CASES = 30


def _mask(case: TrainingCase, organ: int) -> Field:
    """The labels are used since their third axis is axial, whatever the file's order."""
    near = case.labels[case.labels.grid.window(case.distances[organ].grid.corners_world())][::2, ::2, :]
    return near.holding(near.values.cpu() == organ + 1)


class PieceCounter:
    """Enters in a model's ``calibration`` each organ that no training label has in two pieces.

    Inference then looks for it in one place only, which a briefly trained locator needs. A label for a pair of organs
    or for lesions gets no entry, and keeps all its large pieces.

    Args:
        key: where each case holds its ``TrainingCase``.
    """

    def __init__(self, key: str = "training_case") -> None:
        self.key, self._counted = key, False

    def attach(self, engine: ObjectiveTrainer) -> None:
        """Follow `engine`, if its network has a calibration."""
        if "calibration" in getattr(engine.network, "settings", {}):
            engine.add_event_handler(Events.EPOCH_STARTED, self._count)

    def _count(self, engine: ObjectiveTrainer) -> None:
        if self._counted:
            return
        self._counted = True
        settings: Any = engine.network.settings
        calibration = dict(settings["calibration"] or {})
        organs, cases = dict(calibration.get("organs", {})), [c[self.key] for c in engine.stream.cached[:_MOST_CASES]]
        for index, name in enumerate(settings["organs"]):
            masks = [_mask(case, index) for case in cases if index in case.distances and name not in organs]
            masks = [mask for mask in masks if mask.values.any()]
            if masks and not any(falls_apart(mask.values.numpy()) for mask in masks):
                organs[name] = {"one_piece": stays_whole(masks)}
        if organs:
            settings["calibration"] = calibration | {"organs": organs}
