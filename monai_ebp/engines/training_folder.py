"""The folder that a training run writes, and resumes from."""

from __future__ import annotations

import shutil
from os import PathLike
from pathlib import Path
from typing import Any

from ignite.engine import Events

from monai_ebp.data.ranks import announce, gather, rank
from monai_ebp.engines.trainer import ObjectiveTrainer
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import describe_network, load_matching, load_stored, save_network, save_stored

__all__ = ["TrainingFolder"]

_STATE_FILE = "training_state.pt"


class TrainingFolder:
    """A handler that resumes or starts a run, and after each epoch saves ``model.pt`` and ``training_state.pt``.

    MONAI's `CheckpointSaver` and `CheckpointLoader` would neither store the network's settings nor refuse to write
    over weights that another run made, a bundle's own among them. Only rank 0 reads and writes the folder.

    Args:
        output_dir: the folder.
        checkpoint: weights that a new run starts from, as far as they fit. Those of further organs learn faster.
    """

    def __init__(self, output_dir: str | PathLike[str], checkpoint: str | PathLike[str] | None = None) -> None:
        self.path, self.checkpoint = Path(str(output_dir)), checkpoint
        self.model_path, self.state_path = self.path / "model.pt", self.path / _STATE_FILE
        folder = self.path.resolve()
        if folder.name == "models" and (folder.parent / "configs" / "metadata.json").exists():
            raise InputError(f"{self.path}: this folder holds a bundle's own weights; choose another output_dir")
        if self.model_path.exists() and not self.state_path.exists():
            raise InputError(f"{self.model_path}: training would overwrite these weights; choose another output_dir")
        if any(parent.is_file() for parent in (folder, *folder.parents)):
            raise InputError(f"{self.path}: output_dir must be a folder, not a file")

    @staticmethod
    def stored_network(output_dir: str | PathLike[str]) -> dict[str, Any] | None:
        """The class and settings of the network whose run lies in a folder; None if there is no run."""
        state_path = Path(str(output_dir)) / _STATE_FILE
        return load_stored(state_path, {"run"})["run"] if state_path.exists() else None

    def attach(self, engine: ObjectiveTrainer) -> None:
        """Follow `engine`."""
        engine.add_event_handler(Events.STARTED, self._restore)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._write)

    def _describe(self, engine: ObjectiveTrainer) -> dict[str, Any]:
        start = None if self.checkpoint is None else str(Path(self.checkpoint).resolve())
        return {**describe_network(engine.network), "start": start}

    def _restore(self, engine: ObjectiveTrainer) -> None:
        stored = self.state_path.exists() and rank() == 0 and load_stored(self.state_path, {"run", "cases", "state"})
        if stored := gather([stored])[0]:
            self._refuse_other_run(stored, engine)
            engine.resume(stored["state"])
            announce(f"Resuming {self.path} after step {engine.steps}.")
        elif self.checkpoint is not None:
            share, engine.new_entries = load_matching(engine.network, self.checkpoint)
            announce(f"Starting from {self.checkpoint}: {share:.1%} fits.")
        if engine.progress >= 1:
            self._write(engine)  # the last run may have been killed between its two files
            announce(f"{self.model_path} is already fully trained; raise epochs or minutes to go on.")
        else:
            engine.add_event_handler(Events.COMPLETED, self._announce)

    def _refuse_other_run(self, stored: dict[str, Any], engine: ObjectiveTrainer) -> None:
        """Cases may have been removed since, but not added. Settings that the class has gained since do not count."""
        then, now = stored["run"], self._describe(engine)
        same = {
            "network": then["network"] == now["network"],
            "organs or network settings": all(
                now["settings"].get(key) == then["settings"][key] for key in then["settings"]
            ),
            "starting checkpoint": then["start"] == now["start"],
            "optimizer": stored["state"]["optimizer_class"] == type(engine.optimizer).__name__,
            "training cases": set(engine.stream.names) <= set(stored["cases"]),
        }
        if changed := [name for name, equal in same.items() if not equal]:
            raise InputError(
                f"{self.path}: holds a training run that differs in its {' and '.join(changed)}; "
                f"choose another output_dir, with --checkpoint {self.model_path} to start from its weights"
            )

    def _announce(self, engine: ObjectiveTrainer) -> None:
        announce(f"Trained for {engine.steps} steps in {engine.seconds / 60:.1f} minutes: {self.model_path}")

    def _write(self, engine: ObjectiveTrainer) -> None:
        """The state goes first, so a run killed in between still resumes."""
        if rank() > 0:
            return
        run = {"run": self._describe(engine), "cases": engine.stream.names, "state": engine.training_state()}
        save_stored(run, self.state_path)
        save_network(engine.network, self.model_path)
        for path in (self.state_path, self.model_path):
            for leftover in list(self.path.glob(f".partial-*/{path.name}")):  # from a run that was killed as it wrote
                shutil.rmtree(leftover.parent)
