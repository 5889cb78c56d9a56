"""Inference and evaluation, one case at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator, IterationEvents
from torch import nn
from tqdm import tqdm

from monai_ebp.data.ranks import gather, rank, world_size
from monai_ebp.engines.failures import find_input_error, plain_errors
from monai_ebp.errors import InputError

__all__ = ["CaseEvaluator"]

Case = dict[str, Any]


class CaseEvaluator(Evaluator):
    """Loads, infers and post-processes each case of a data set, keeping one in memory at a time.

    Under `torchrun` each case goes to exactly one rank. Handlers that attach to ``IterationEvents.MODEL_COMPLETED``
    find the finished case in ``engine.state.output``. A case that fails does not stop the rest: it is noted in
    `failures`, and `run` ends by raising an `InputError` that lists them all.

    Args:
        device: where the network runs.
        dataset: items with an ``"image"``, and a ``"case"`` name for messages and outputs.
        network: run in eval mode, without gradients.
        inferer: called as ``inferer(image[None], network)``; its one result becomes the item's ``"pred"``.
        postprocessing: a dictionary transform for the item.
        val_handlers: such as `CaseWriter` and `ScoreWriter`.
    """

    def __init__(
        self,
        device: torch.device | str,
        dataset: Dataset,
        network: nn.Module,
        inferer: Callable[..., Any],
        postprocessing: Callable[[Case], Case] | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        indices = range(len(dataset))
        # Every rank takes the same number of turns, so all reach the gathering at the end; None is an idle turn.
        turns = [index for index, _ in zip_longest(indices[rank() :: world_size()], indices[:: world_size()])]
        self.dataset = dataset
        self.network = network.to(device)
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.failures: list[str] = []
        """One line for each case of this rank that failed in the last run."""
        self._first_error: Exception | None = None
        super().__init__(device, turns, val_handlers=val_handlers, decollate=False)
        self.logger.disabled = True  # Ignite would print every error a second time

    def process(self, item: Case) -> Case:
        """Infer and post-process one loaded item. No handler runs."""
        with plain_errors(), self.mode(self.network):
            item = {**item, "pred": self.inferer(item["image"][None].to(self.state.device), self.network)[0]}
            return item if self.postprocessing is None else self.postprocessing(item)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Run every case. `global_epoch` is the trainer's epoch, when validating."""
        if len(self.dataset) == 0:
            raise InputError("there are no cases to run on")
        self.failures, self._first_error = [], None
        hidden = rank() > 0 or len(self.dataset) == 1
        with tqdm(total=self.state.epoch_length, unit="case", leave=False, disable=hidden or None) as self._bar:
            super().run(global_epoch)
        failures = sorted(gather(self.failures))
        if len(failures) == len(self.dataset) and self._first_error is not None:
            raise self._first_error  # nothing worked, and not for a reason in the input: show the whole error
        if len(self.dataset) == 1 and failures:
            raise InputError(failures[0])
        if failures:
            heading = f"{len(failures)} of {len(self.dataset)} cases failed:"
            raise InputError("\n  ".join([heading, *failures])) from self._first_error

    def _iteration(self, engine: Any, index: Any) -> Case:
        engine.state.output = {}
        try:
            if index is not None:
                engine.state.output = self.process(self.dataset[index])
                engine.fire_event(IterationEvents.MODEL_COMPLETED)
        except Exception as error:
            self._note_failure(str(self.dataset.data[index].get("case", index)), error)
        self._bar.update()
        output: Case = engine.state.output
        return output

    def _note_failure(self, case: str, error: Exception) -> None:
        cause: BaseException | None = find_input_error(error)
        message = str(cause)
        if cause is None:
            self._first_error = self._first_error or error
            cause = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            message = " ".join(f"{type(cause).__name__}: {cause}".split())
        self.failures.append(message if case in message.partition(": ")[0] else f"{case}: {message}")
