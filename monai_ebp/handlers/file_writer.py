"""Writing further files beside each case's results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from monai.engines import IterationEvents

from monai_ebp.data.writing import write_files
from monai_ebp.engines.evaluator import Case, CaseEvaluator

__all__ = ["FileWriter"]


class FileWriter:
    """Writes ``<case>_<ending>`` for each case that is computed. List it after the `CaseWriter`, which names the case.

    Args:
        output_dir: the folder.
        files: for each ending, the item's key to write, or a function of the item. A value of None is left out.
    """

    def __init__(self, output_dir: str | PathLike[str], files: Mapping[str, str | Callable[[Case], Any]]) -> None:
        self.output_dir, self.files = output_dir, files

    def attach(self, engine: CaseEvaluator) -> None:
        """Write for each case that `engine` finishes."""
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, lambda: self._write(engine.state.output))

    def _write(self, item: Case) -> None:
        start = Path(str(self.output_dir), str(item["case"])).expanduser()
        contents = {ending: item[key] if isinstance(key, str) else key(item) for ending, key in self.files.items()}
        write_files({f"{start}_{ending}": content for ending, content in contents.items() if content is not None})
