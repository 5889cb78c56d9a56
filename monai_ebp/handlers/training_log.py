"""Showing and recording the progress of training."""

from __future__ import annotations

from os import PathLike

from ignite.engine import Events
from tqdm import tqdm

from monai_ebp.data.ranks import announce, rank
from monai_ebp.engines.trainer import ObjectiveTrainer

__all__ = ["TrainingLog"]


class TrainingLog:
    """On rank 0: a progress bar on a terminal, and a line and TensorBoard scalars for each epoch.

    Args:
        output_dir: where the TensorBoard event files go.
    """

    def __init__(self, output_dir: str | PathLike[str]) -> None:
        self.output_dir = str(output_dir)

    def attach(self, engine: ObjectiveTrainer) -> None:
        """Follow `engine`."""
        if rank() == 0:
            engine.add_event_handler(Events.STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._record)
            engine.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, engine: ObjectiveTrainer) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and inference has no use for it

        self._writer = SummaryWriter(self.output_dir)
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
        self._bar = tqdm(total=1.0, initial=engine.progress, bar_format=layout, leave=False, disable=None)

    def _advance(self, engine: ObjectiveTrainer) -> None:
        self._bar.update(engine.progress - self._bar.n)

    def _record(self, engine: ObjectiveTrainer) -> None:
        state = engine.state
        for name, value in {**state.metrics, "learning_rate": engine.optimizer.param_groups[0]["lr"]}.items():
            self._writer.add_scalar(name, value, state.iteration)
        self._writer.flush()
        values = ", ".join(f"{name} {value:.4g}" for name, value in state.metrics.items())
        where = f"{engine.progress:.0%}, step {state.iteration}, {engine.seconds / 60:.1f} min"
        announce(f"Epoch {state.epoch} ({where}): {values}")

    def _close(self) -> None:
        self._bar.close()
        self._writer.close()
