"""Showing the progress of training."""

from __future__ import annotations

from ignite.engine import Events
from tqdm import tqdm

from monai_ebp.data.ranks import announce, rank
from monai_ebp.engines.trainer import ObjectiveTrainer

__all__ = ["TrainingLog"]


class TrainingLog:
    """On rank 0: a line for each epoch and, on a terminal, a bar that follows the steps or the minutes."""

    def attach(self, engine: ObjectiveTrainer) -> None:
        """Follow `engine`."""
        if rank() == 0:
            engine.add_event_handler(Events.STARTED, self._open)
            engine.add_event_handler(
                Events.ITERATION_COMPLETED, lambda: self._bar.update(engine.progress - self._bar.n)
            )
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._record)
            engine.add_event_handler(Events.COMPLETED, lambda: self._bar.close())

    def _open(self, engine: ObjectiveTrainer) -> None:
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
        self._bar = tqdm(total=1.0, initial=engine.progress, bar_format=layout, leave=False, disable=None)

    def _record(self, engine: ObjectiveTrainer) -> None:
        values = ", ".join(f"{name} {value:.4g}" for name, value in engine.state.metrics.items())
        where = f"{engine.progress:.0%}, step {engine.steps}, {engine.seconds / 60:.1f} min"
        announce(f"Epoch {engine.state.epoch} ({where}): {values}")
