"""Training the served weights further, with the bundle's own ``train.json``."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.bundle import create_workflow

from monai_ebp.data.writing import atomic_path, write_files
from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.label.models import OrganModel
from monai_ebp.label.submissions import Submission, write_task

__all__ = ["FineTuning"]


class FineTuning:
    """Trains on all submissions, in a new folder each time, and puts the result in service only if it finishes.

    Args:
        model: the weights to start from.
        trained: where the result goes; `model` must look there first. Its folder also holds the runs.
    """

    defaults: Mapping[str, Any] = {"max_epochs": 10, "epoch_length": 50, "minutes": 10.0, "learning_rate": 0.002}
    """The settings that a request may change. Training ends after `max_epochs` or `minutes`, whichever is first."""

    def __init__(self, model: OrganModel, trained: Path) -> None:
        self.model = model
        self.trained = trained
        self._status_path = trained.with_name("status.json")

    def status(self) -> dict[str, Any]:
        """The progress or the error of the latest run, which may be in another process."""
        return json.loads(self._status_path.read_bytes()) if self._status_path.exists() else {}

    def run(self, submissions: Sequence[Submission], offered: Mapping[str, int], request: Mapping[str, Any]) -> None:
        """Train once. See `write_task` for `submissions` and `offered`."""
        self._report(epoch=0, total_epochs=1)
        try:
            with plain_errors():
                self._train(
                    submissions, offered, {key: request.get(key, value) for key, value in self.defaults.items()}
                )
        except InputError as error:
            self._report(error=str(error))
            raise

    def _train(self, submissions: Sequence[Submission], offered: Mapping[str, int], settings: dict[str, Any]) -> None:
        for key, value in settings.items():
            if not isinstance(value, int | float):  # text would be read by MONAI as an expression
                raise InputError(f"{key} must be a number, not {value!r}")
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("run_%Y%m%d_%H%M%S_"), dir=self.trained.parent))
        write_task(folder / "data", submissions, self.model, offered)
        workflow = create_workflow(
            config_file=str(self.model.root / "configs" / "train.json"),
            bundle_root=self.model.root,
            logging_file=False,  # the bundle's own would replace the server's logging
            dataset_dir=folder / "data",
            output_dir=folder,
            checkpoint=self.model.checkpoint,
            epochs=settings.pop("max_epochs"),
            **settings,
            fold="$None",
        )
        trainer = workflow.trainer

        def report_progress(**more: Any) -> None:
            epoch = trainer.state.epoch
            self._report(epoch=epoch, total_epochs=round(epoch / trainer.progress), **trainer.state.metrics, **more)

        trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: report_progress())
        workflow.run()
        with atomic_path(self.trained) as partial:
            partial.write_bytes((folder / "model.pt").read_bytes())
        (folder / "training_state.pt").unlink()
        report_progress(total_time=round(trainer.seconds, 1), cases=len(submissions), folder=str(folder))

    def _report(self, **status: Any) -> None:
        write_files({self._status_path: {"format_version": 1, **status}})
