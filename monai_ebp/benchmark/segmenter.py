"""Timing and scoring one method on one case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from monai_ebp.data.volumes import read_label
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.engines.failures import plain_errors
from monai_ebp.inferers.memory import forget_scene
from monai_ebp.transforms.prompts import AttachTrueBoxesd

__all__ = ["Segmenter"]

Item = dict[Any, Any]


@dataclass(frozen=True)
class Segmenter:
    """A method's parts, as ``inference.json`` and ``evaluate.json`` name them.

    Args:
        organs: what it looks for, with their values in its masks.
        preprocessing: reads a scan.
        evaluator: infers and post-processes it.
        scoring: adds an item's ``"scores"``.
    """

    organs: Mapping[str, int]
    preprocessing: Callable[[Item], Item]
    evaluator: CaseEvaluator
    scoring: Callable[[Item], Item]

    def score(self, case: Item, prompt: str, finder: Segmenter | None = None) -> list[dict[str, Any]]:
        """Return a row for each organ. Its ``seconds`` run from the scan's file to the mask of all organs.

        Args:
            case: as `task_cases` gives it.
            prompt: "none", "true box", or "found box" for the box round `finder`'s mask.
            finder: a model with the same organs.
        """
        forget_scene()  # an earlier prompt on this case must not shorten the time
        started = perf_counter()
        with plain_errors():
            item = self.preprocessing({"image": case["image"]})
        seconds = perf_counter() - started
        truth = {**case, "image": item["image"], "label": read_label(case["label"], item["image"], case.get("labels"))}
        boxes = AttachTrueBoxesd(self.organs)
        if prompt == "true box":
            item["image"] = boxes(truth)["image"]
        started = perf_counter()
        if prompt == "found box" and finder is not None:
            item["image"] = boxes({**item, "label": finder.evaluator.process(item)["pred"]})["image"]
        item = self.evaluator.process(item)
        seconds += perf_counter() - started
        if prompt == "found box":
            del item["result"]  # it leaves out an organ for which no box was found, and that is a miss
        return [{**row, "seconds": round(seconds, 3)} for row in self.scoring(truth | item)["scores"]]
