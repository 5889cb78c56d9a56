"""The folder that a training run writes, and resumes from."""

from __future__ import annotations

import shutil
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import describe_network, load_stored, save_network, save_stored

__all__ = ["TrainingFolder"]


class TrainingFolder:
    """Holds ``model.pt``, the latest weights, and ``training_state.pt``, from which training resumes.

    It refuses to write over weights that another run made, a bundle's own among them.

    Args:
        path: the folder.
        network: the network in training.
        cases: names of the training cases.
        start: the checkpoint that training starts from, if any.
    """

    def __init__(
        self, path: str | PathLike[str], network: nn.Module, cases: list[str], start: str | PathLike[str] | None
    ) -> None:
        self.path = Path(str(path))
        self.model_path = self.path / "model.pt"
        self.state_path = self.path / "training_state.pt"
        self.network = network
        self._run = {**describe_network(network), "start": None if start is None else str(Path(start).resolve())}
        self._cases = cases
        folder = self.path.resolve()
        if folder.name == "models" and (folder.parent / "configs" / "metadata.json").exists():
            raise InputError(f"{path}: this folder holds a bundle's own weights; choose another output_dir")
        if self.model_path.exists() and not self.state_path.exists():
            raise InputError(f"{self.model_path}: training would overwrite these weights; choose another output_dir")
        if any(parent.is_file() for parent in (folder, *folder.parents)):
            raise InputError(f"{path}: output_dir must be a folder, not a file")

    @staticmethod
    def stored_network(path: Path) -> dict[str, Any] | None:
        """The class and settings of the network whose run lies in the folder `path`; None if there is no run."""
        state_path = path / "training_state.pt"
        return load_stored(state_path, {"run"})["run"] if state_path.exists() else None

    def load(self) -> dict[str, Any] | None:
        """The state that `save` last wrote, or None in a new folder. Cases may have been removed since, not added."""
        if not self.state_path.exists():
            return None
        stored = load_stored(self.state_path, {"run", "cases", "state"})
        names = {"network": "network", "settings": "organs or network settings", "start": "starting checkpoint"}
        changed = [name for key, name in names.items() if stored["run"][key] != self._run[key]]
        if not set(self._cases) <= set(stored["cases"]):
            changed.append("training cases")
        if changed:
            raise InputError(
                f"{self.path}: holds a training run that differs in its {' and '.join(changed)}; "
                f"choose another output_dir, with --checkpoint {self.model_path} to start from its weights"
            )
        state: dict[str, Any] = stored["state"]
        return state

    def save(self, state: dict[str, Any]) -> None:
        """Write both files. The state goes first, so a run killed in between still resumes."""
        save_stored({"run": self._run, "cases": self._cases, "state": state}, self.state_path)
        save_network(self.network, self.model_path)
        for path in (self.state_path, self.model_path):
            for leftover in list(self.path.glob(f".partial-*/{path.name}")):  # from a run that was killed as it wrote
                shutil.rmtree(leftover.parent)
