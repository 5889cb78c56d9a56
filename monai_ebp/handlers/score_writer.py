"""Collecting the scores of an evaluation."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import IterationEvents

from monai_ebp.data.ranks import announce, gather, rank
from monai_ebp.data.writing import write_files
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.metrics.summary import format_summary, summarise_scores

__all__ = ["ScoreWriter"]


class ScoreWriter:
    """Gathers each item's ``"scores"`` over all ranks, and gives the engine its ``mean_dice``.

    The scores are rows with ``"structure"``, ``"dice"`` and any further columns. After a run they are in `rows`, and
    their `summarise_scores` in `summary`.

    Args:
        output_dir: if given, rank 0 writes ``cases.csv`` and ``summary.json`` there, and prints a table.
        scoring: a transform that adds the scores, such as `ScoreOrgansd`, if post-processing has not.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, scoring: Callable[[dict], dict] | None = None
    ) -> None:
        self.output_dir, self.scoring = output_dir, scoring
        self.rows: list[dict[str, Any]] = []
        self.summary: dict[str, Any] = {}

    def attach(self, engine: CaseEvaluator) -> None:
        """Collect the scores of each case that `engine` finishes."""
        engine.add_event_handler(Events.STARTED, self._reset)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._collect)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._finish)

    def _reset(self) -> None:
        self.rows, self.summary = [], {}

    def _collect(self, engine: CaseEvaluator) -> None:
        item = engine.state.output if self.scoring is None else self.scoring(engine.state.output)
        self.rows += [{"case": str(item["case"]), **row} for row in item["scores"]]

    def _finish(self, engine: CaseEvaluator) -> None:
        rows = sorted(gather(self.rows), key=lambda row: row["case"])
        failures = sorted(gather(engine.failures))
        if not rows:
            if self.output_dir is not None and not failures:
                raise InputError("nothing to score: no case has a label for the chosen structures")
            return
        self.rows = rows
        self.summary = {**summarise_scores(self.rows), "failures": failures}
        engine.state.metrics["mean_dice"] = self.summary["mean_dice"]
        for name, structure in self.summary["structures"].items():
            engine.state.metrics[f"dice/{name}"] = structure["dice"]["mean"]
        if self.output_dir is not None and rank() == 0:
            folder = Path(str(self.output_dir)).expanduser()
            write_files({folder / "cases.csv": self.rows, folder / "summary.json": self.summary})
            announce(f"{format_summary(self.summary)}\nScores: {folder / 'cases.csv'}")
