"""Telling the console how a run goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import IterationEvents

from monai_ebp.data.ranks import announce, gather, say
from monai_ebp.engines.evaluator import CaseEvaluator, CaseEvents

__all__ = ["CasePrinter"]

_MOST_NAMED = 10


class CasePrinter:
    """Prints each case's figures as it ends, and at last how many were done, skipped, passed over and failed.

    It is silent when a function returns the result, and leaves cases with a ``"label"`` to the table of scores.

    Args:
        output_dir: where the `CaseWriter` before it writes.
        picture: the ending of the file to look at.
    """

    def __init__(self, output_dir: str | PathLike[str] | None, picture: str = "preview.png") -> None:
        self.output_dir, self.picture = output_dir, picture
        self._outcomes: dict[int, str] = {}

    def attach(self, engine: CaseEvaluator) -> None:
        """Follow the cases of `engine`."""
        engine.add_event_handler(Events.STARTED, lambda: self._outcomes.clear())
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._show, "done")
        engine.add_event_handler(CaseEvents.CASE_SKIPPED, self._show, "skipped")
        engine.add_event_handler(CaseEvents.CASE_FAILED, self._show, "failed")
        engine.add_event_handler(Events.COMPLETED, self._sum_up)

    def _show(self, engine: CaseEvaluator, outcome: str) -> None:
        self._outcomes[engine.state.iteration] = outcome  # a later handler may yet fail a case that was done
        item, alone = engine.state.output or engine.state.batch, len(engine.dataset) == 1
        if engine.for_caller or "label" in item or (alone and outcome == "failed"):
            return
        report = item.get("result", {})
        heading = f"{item['case']}" if alone else f"[{len(self._outcomes)}/{engine.state.epoch_length}] {item['case']}"
        if outcome != "done":
            changed = "; its mask was changed, and is kept" if report.get("changed") else ""
            heading += ": failed" if outcome == "failed" else f": skipped, as it is done{changed}"
        lines = []
        if outcome == "done" or alone:
            lines = [(name, _describe(entry)) for name, entry in report.get("structures", {}).items()]
            lines += [("note", note) for note in report.get("notes", ())]
            if self.output_dir is not None:
                lines.append(("picture", f"{Path(str(self.output_dir), item['case'])}_{self.picture}"))
        width = max([14, *(len(name) for name, _ in lines)])
        say("\n".join([heading, *(f"  {name:<{width}} {text}" for name, text in lines)]))

    def _sum_up(self, engine: CaseEvaluator) -> None:
        counts = Counter(gather(list(self._outcomes.values())))
        passed_over = getattr(engine.dataset.data, "passed_over", [])
        if engine.for_caller or (counts["failed"] == len(engine.dataset) == 1 and not passed_over):
            return
        lines = [f"passed over: {entry}" for entry in passed_over[:_MOST_NAMED]]
        if len(passed_over) > _MOST_NAMED:
            lines.append(f"passed over: {len(passed_over) - _MOST_NAMED} more")
        if self.output_dir is not None and self.picture == "preview.png":
            lines.append(
                "Results: {} and {}".format(
                    *(Path(str(self.output_dir), name) for name in ("results.csv", "index.html"))
                )
            )
        counts["passed over"] = len(passed_over)
        lines.append(", ".join(f"{counts[word]} {word}" for word in ("done", "skipped", "passed over", "failed")))
        announce("\n".join(lines))


def _describe(structure: Mapping[str, Any]) -> str:
    review = f"; review: {'; '.join(structure['review'])}" if structure.get("review") else ""
    if not structure["found"]:
        return f"not found{review}"
    if structure["volume_ml"] is None:
        return f"volume unknown{review}"
    parts = [f"{structure['volume_ml']:,.{0 if structure['volume_ml'] >= 10 else 1}f} ml"]
    if structure.get("interval_ml"):
        parts.append("90% interval {:,.0f} to {:,.0f} ml".format(*structure["interval_ml"]))
    if structure.get("right_volume_ml") is not None:
        parts.append("right {right_volume_ml:,.0f} ml, left {left_volume_ml:,.0f} ml".format(**structure))
    if structure.get("mean_hu") is not None:
        parts.append(f"{structure['mean_hu']:.0f} HU")
    if structure.get("confidence") is not None:
        parts.append(f"confidence {structure['confidence']:.2f}")
    if structure["cut_off"] and "cut off" not in review:
        parts.append("cut off by the edge of the image")
    return ", ".join(parts) + review
