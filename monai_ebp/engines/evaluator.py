"""Inference and evaluation, one case at a time."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import zip_longest
from typing import Any

import torch
from ignite.engine import EventEnum
from monai.data import Dataset
from monai.engines import Evaluator, IterationEvents
from torch import nn
from tqdm import tqdm

from monai_ebp.data.ranks import gather, rank, world_size
from monai_ebp.engines.failures import find_input_error, plain_errors
from monai_ebp.errors import InputError

__all__ = ["Case", "CaseEvaluator", "CaseEvents"]

Case = dict[str, Any]


class CaseEvents(EventEnum):
    """What a `CaseEvaluator` fires beside Ignite's events and ``IterationEvents.MODEL_COMPLETED``.

    The item is ``engine.state.batch``: as listed at `CASE_STARTED`, and loaded at `CASE_LOADED`. A handler that sets
    ``engine.state.output`` at either has the case skipped. `RUN_ENDED` is fired even if the run is interrupted.
    """

    CASE_STARTED = "case_started"
    CASE_LOADED = "case_loaded"
    CASE_SKIPPED = "case_skipped"
    CASE_FAILED = "case_failed"
    RUN_ENDED = "run_ended"


class CaseEvaluator(Evaluator):
    """Loads, infers and post-processes each case of a data set, keeping one or two in memory at a time.

    Under `torchrun` each case goes to exactly one rank. Handlers that attach to ``IterationEvents.MODEL_COMPLETED``
    find the finished case in ``engine.state.output``. A case that fails, or runs out of memory, does not stop the
    rest: it is noted in `failures`, and `run` ends by raising an `InputError` that lists them all.

    Args:
        device: where the network runs.
        dataset: items with an ``"image"``, and a ``"case"`` name for messages and outputs.
        network: run in eval mode, without gradients.
        inferer: called as ``inferer(image[None], network)``; its one result becomes the item's ``"pred"``.
        postprocessing: a dictionary transform for the item.
        val_handlers: such as `CaseWriter` and `ScoreWriter`.
        forward_handlers: change the inferer's result at ``IterationEvents.FORWARD_COMPLETED``, before post-processing.
        read_ahead: load the next case in a thread, while this one is worked on.

    Attributes:
        failures: one line for each case of this rank that failed in the last run.
        last_failure: the cause of the latest, without its case's name.
        for_caller: the run is `run_one`'s, so handlers print nothing and a skipped case needs its tensors.
    """

    def __init__(
        self,
        device: torch.device | str,
        dataset: Dataset,
        network: nn.Module,
        inferer: Callable[..., Any],
        postprocessing: Callable[[Case], Case] | None = None,
        val_handlers: Sequence[Any] | None = None,
        forward_handlers: Sequence[Any] = (),
        read_ahead: bool = False,
    ) -> None:
        indices = range(len(dataset))
        # Every rank takes the same number of turns, so all reach the gathering at the end; None is an idle turn.
        turns = [index for index, _ in zip_longest(indices[rank() :: world_size()], indices[:: world_size()])]
        self.dataset = dataset
        self.network = network.to(device)
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.handlers = list(val_handlers or ())
        self.failures: list[str] = []
        self.last_failure = ""
        self.for_caller, self.read_ahead = False, read_ahead
        self._ahead: dict[int, Future[Case]] = {}
        self._first_error: Exception | None = None
        super().__init__(device, turns, decollate=False, event_names=[CaseEvents])
        self.logger.disabled = True  # Ignite would print every error a second time
        self.forward_handlers = forward_handlers
        for handler in (*forward_handlers, *self.handlers):
            handler.attach(self)

    def process(self, item: Case) -> Case:
        """Infer and post-process one loaded item. Only `forward_handlers` run."""
        with plain_errors(), self.mode(self.network):
            item = {**item, "pred": self.inferer(item["image"][None].to(self.state.device), self.network)[0]}
            if self.forward_handlers:
                self.state.output = item
                self.fire_event(IterationEvents.FORWARD_COMPLETED)
                item = self.state.output
            return item if self.postprocessing is None else self.postprocessing(item)

    def run_one(self) -> Case:
        """Run the data set's only case in this process, handlers included, and return its item."""
        self.for_caller, self.data_loader, self.state.epoch_length = True, [0], 1
        self._run_cases(1)
        if self.failures:
            raise self._first_error or InputError(self.last_failure)
        item: Case = self.state.output
        self.state.output = None  # an engine is freed only by the cycle collector, and would hold the scan until then
        return item

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Run every case. `global_epoch` is the trainer's epoch, when validating."""
        if len(self.dataset) == 0:
            raise InputError("there are no cases to run on")
        self._run_cases(global_epoch)
        failures = sorted(gather(self.failures))
        if len(failures) == len(self.dataset) and self._first_error is not None:
            raise self._first_error  # nothing worked, and not for a reason in the input: show the whole error
        if len(self.dataset) == 1 and failures:
            raise InputError(failures[0])
        if failures:
            heading = f"{len(failures)} of {len(self.dataset)} cases failed:"
            raise InputError("\n  ".join([heading, *failures])) from self._first_error

    def _run_cases(self, global_epoch: int) -> None:
        self.failures, self._first_error = [], None
        hidden = rank() > 0 or len(self.dataset) == 1
        with tqdm(total=self.state.epoch_length, unit="case", leave=False, disable=hidden or None) as self._bar:
            try:
                with ThreadPoolExecutor(1) as self._reader:
                    super().run(global_epoch)
            finally:
                self._ahead.clear()
                self.fire_event(CaseEvents.RUN_ENDED)

    def _iteration(self, engine: Any, index: Any) -> Case:
        self.state.output = {}
        if index is not None:
            try:
                self._run_case(index)
            except Exception as error:
                self.state.batch, self.state.output = self.dataset.data[index], {}
                self._note_failure(str(self.state.batch.get("case", index)), error)
                self.fire_event(CaseEvents.CASE_FAILED)
        self.state.batch = index
        self._bar.update()
        output: Case = self.state.output
        return output

    def _run_case(self, index: int) -> None:
        self.state.batch, ahead = self.dataset.data[index], self._ahead.pop(index, None)
        self.fire_event(CaseEvents.CASE_STARTED)
        if not self.state.output:
            self.state.batch = self.dataset[index] if ahead is None else ahead.result()
            self.fire_event(CaseEvents.CASE_LOADED)
        if self.state.output:
            self.fire_event(CaseEvents.CASE_SKIPPED)
        else:
            if self.read_ahead and (following := index + world_size()) < len(self.dataset):
                self._ahead[following] = self._reader.submit(self.dataset.__getitem__, following)
            self.state.output = self.process(self.state.batch)
            wait(self._ahead.values())  # readers and writers both silence warnings, which only one thread may do
            self.fire_event(IterationEvents.MODEL_COMPLETED)

    def _note_failure(self, case: str, error: Exception) -> None:
        causes = list(_causes(error))
        if any(map(_is_out_of_memory, causes)):
            message = f"ran out of memory on {self.state.device}; crop the scan, or free some memory"
        elif refusal := find_input_error(error):
            message = str(refusal)
        else:
            self._first_error = self._first_error or error
            message = " ".join(f"{type(causes[-1]).__name__}: {causes[-1]}".split())
        for cause in causes:
            traceback.clear_frames(cause.__traceback__)  # their variables hold the case's tensors
        self.last_failure = message
        self.failures.append(
            message if case in message.partition(": ")[0] and ": " in message else f"{case}: {message}"
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_out_of_memory(error: BaseException) -> bool:
    """On the CPU, torch raises a plain `RuntimeError`."""
    said = any(words in str(error) for words in ("allocate memory", "not enough memory", "bad_alloc", "out of memory"))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError | OSError) and said
    )
