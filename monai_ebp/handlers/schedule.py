"""A learning rate that follows a run's progress, since torch's schedulers count steps and a run may end on time."""

from __future__ import annotations

import math
from collections.abc import Callable

from ignite.engine import Events

from monai_ebp.engines.trainer import ObjectiveTrainer
from monai_ebp.errors import InputError

__all__ = ["SCHEDULES", "ProgressSchedule"]

SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda progress: min(1.0, 0.05 + progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2,
    "halving": lambda progress: 0.5 ** min(int(5 * progress), 4),
    "constant": lambda progress: 1.0,
}
"""The learning rate's factor at a progress of 0 to 1. Cosine warms up over 3%; halving is EBP's five stages."""


class ProgressSchedule:
    """Scales the optimiser's rates before each step by `schedule`: one of `SCHEDULES`, or a function like them."""

    def __init__(self, schedule: str | Callable[[float], float] = "cosine") -> None:
        if not callable(schedule) and schedule not in SCHEDULES:
            raise InputError(f"unknown schedule {schedule!r}: choose from {', '.join(SCHEDULES)}")
        self.factor = schedule if callable(schedule) else SCHEDULES[schedule]

    def attach(self, engine: ObjectiveTrainer) -> None:
        """Follow `engine`. Its optimiser's rates at this moment are the peaks."""
        engine.add_event_handler(
            Events.ITERATION_STARTED, self._scale, [g["lr"] for g in engine.optimizer.param_groups]
        )

    def _scale(self, engine: ObjectiveTrainer, peaks: list[float]) -> None:
        for group, peak in zip(engine.optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * self.factor(engine.progress)
