"""An endless supply of prepared training cases, in bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from tqdm import tqdm

from monai_ebp.data.ranks import rank
from monai_ebp.errors import InputError

__all__ = ["CaseStream"]

Case = dict[str, Any]


class CaseStream:
    """Yields lists of prepared cases for ever, drawn in proportion to each item's ``"weight"`` (1 if it has none).

    Cases are prepared in threads and kept on `device`; nothing is stored on disk. If they do not all fit in
    `cache_mb`, the oldest make way for the next in turn. The draws depend only on `seed`, the rank and `step`.

    Args:
        dataset: its transform prepares one case. The result is cached, so augmentation belongs in the objective.
        cases_per_step: length of each list. A case may appear in it twice.
        device: where top-level values that have ``.to`` are moved.
        cache_mb: bound on the summed ``.nbytes`` of the cached cases' values. One case is always kept.
        seed: for the draws and the order of rotation.
        steps_per_swap: steps between two new cases, when not all fit.
        workers: cases prepared at once, beside the cache; by default one for two cores, and 8 at most.
    """

    def __init__(
        self,
        dataset: Dataset,
        cases_per_step: int = 1,
        device: torch.device | str = "cpu",
        cache_mb: float = 2048,
        seed: int = 0,
        steps_per_swap: int = 10,
        workers: int | None = None,
    ) -> None:
        if len(dataset) == 0:
            raise InputError("there are no training cases")
        self.dataset = dataset
        self.cases_per_step = cases_per_step
        self.device = torch.device(device)
        self.cache_bytes = cache_mb * 2**20
        self.seed = seed
        self.steps_per_swap = steps_per_swap
        self.workers = workers or min(8, max(1, (os.cpu_count() or 1) // 2))
        self.step = 0
        """Lists yielded so far. A resumed training run sets it before the first draw."""
        self._cache: deque[tuple[int, Case]] = deque()
        self._waiting: deque[int] = deque()
        self._loading: deque[tuple[int, Future[Case]]] = deque()
        self._pool = ThreadPoolExecutor(self.workers)

    @property
    def names(self) -> list[str]:
        """The name of each case."""
        return [str(item.get("case", item.get("image"))) for item in self.dataset.data]

    @property
    def cached(self) -> list[Case]:
        """The cases that are prepared at present."""
        return [case for _, case in self._cache]

    def fill(self) -> None:
        """Prepare cases until all are cached or the cache is full. The first draw does this if nobody has."""
        if self._cache:
            return
        self._waiting.extend(self._generator().permutation(len(self.dataset)).tolist())
        for _ in tqdm(range(len(self.dataset)), "Preparing cases", leave=False, disable=rank() > 0 or None):
            if self._admit_next():
                break

    def __iter__(self) -> Iterator[list[Case]]:
        self.fill()
        while True:
            self.step += 1
            if len(self._cache) < len(self.dataset) and self.step % self.steps_per_swap == 0:
                self._admit_next()
            yield self._draw()

    def _draw(self) -> list[Case]:
        cached = dict(self._cache)
        indices = sorted(cached)  # the order of loading differs in a resumed run
        weights = np.array([self.dataset.data[index].get("weight", 1.0) for index in indices], dtype=float)
        drawn = self._generator().choice(indices, self.cases_per_step, p=weights / weights.sum())
        return [cached[index] for index in drawn]

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, rank(), self.step])

    def _admit_next(self) -> bool:
        """Cache the next case in turn, and say whether older ones had to leave."""
        self._start_loading()
        index, future = self._loading.popleft()
        case = {key: value.to(self.device) if hasattr(value, "to") else value for key, value in future.result().items()}
        self._cache.append((index, case))
        evicted = False
        while len(self._cache) > 1 and self._cached_bytes() > self.cache_bytes:
            self._waiting.append(self._cache.popleft()[0])
            evicted = True
        self._start_loading()
        return evicted

    def _start_loading(self) -> None:
        while self._waiting and len(self._loading) < self.workers:
            index = self._waiting.popleft()
            self._loading.append((index, self._pool.submit(self.dataset.__getitem__, index)))

    def _cached_bytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for _, case in self._cache for value in case.values())
