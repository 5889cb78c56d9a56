"""Writing each case's output files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import IterationEvents

from monai_ebp.data.writing import write_files
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError

__all__ = ["CaseWriter"]


class CaseWriter:
    """Writes ``<case>_<ending>`` for each entry of `files`: all of a case's files or none, and never over an input.

    Args:
        output_dir: the folder; None writes nothing.
        files: for each ending, the item's key to write, or a function of the item. A value of None is left out.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None, files: Mapping[str, str | Callable[[dict[str, Any]], Any]]
    ) -> None:
        self.output_dir = output_dir
        self.files = files
        self._inputs: set[Path] = set()

    def attach(self, engine: CaseEvaluator) -> None:
        """Write each case that `engine` finishes."""
        engine.add_event_handler(Events.STARTED, self._note_inputs)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, lambda: self.write(engine.state.output))

    def write(self, item: dict[str, Any]) -> list[Path]:
        """Write one post-processed item, and return the paths."""
        if self.output_dir is None:
            return []
        contents = {}
        for ending, source in self.files.items():
            path = Path(str(self.output_dir), f"{item['case']}_{ending}")
            if path.resolve() in self._inputs:
                raise InputError(f"{path} is an input and would be overwritten; choose another output_dir")
            content = item[source] if isinstance(source, str) else source(item)
            if isinstance(content, dict) and "input_id" in item:  # lets a later run tell whose results these are
                content = {**content, "input_id": item["input_id"]}
            if content is not None:
                contents[path] = content
        write_files(contents)
        return list(contents)

    def _note_inputs(self, engine: CaseEvaluator) -> None:
        sources = [item.get(key) for item in engine.dataset.data for key in ("image", "label")]
        self._inputs = {Path(source).resolve() for source in sources if isinstance(source, (str, PathLike))}
