"""Validating during training."""

from __future__ import annotations

from ignite.engine import Events
from monai.handlers import ValidationHandler

from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.engines.trainer import ObjectiveTrainer, require_count

__all__ = ["Validation"]


class Validation(ValidationHandler):
    """MONAI's handler, which here also validates the last epoch, and does nothing if no case is held out.

    The results join the trainer's ``state.metrics``, with ``val_`` before their names.
    """

    validator: CaseEvaluator

    def __init__(self, interval: int, validator: CaseEvaluator) -> None:
        require_count("val_interval", interval)
        super().__init__(interval, validator)

    def attach(self, engine: ObjectiveTrainer) -> None:  # type: ignore[override]
        """Follow `engine`."""
        if len(self.validator.dataset):
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate_if_due)

    def _validate_if_due(self, engine: ObjectiveTrainer) -> None:
        if engine.progress >= 1 or engine.state.epoch % self.interval == 0:
            self(engine)
            engine.state.metrics |= {f"val_{name}": value for name, value in self.validator.state.metrics.items()}
