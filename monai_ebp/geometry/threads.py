"""Independent jobs on a CPU, side by side.

torch shares out each operation among its threads, which gains little on the small tensors of one organ.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import torch

__all__ = ["side_by_side"]

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 4
"""More would wait for the interpreter, and each holds an organ's tensors."""
_setting_threads = threading.Lock()


def _take_threads(own: int, usual: int) -> None:
    """Give this thread its own count. torch also takes it as the default of new threads, so another restores that."""
    with _setting_threads:
        torch.get_num_threads()  # a thread's first use of torch would overwrite the count
        torch.set_num_threads(own)
        restorer = threading.Thread(target=torch.set_num_threads, args=(usual,))
        restorer.start()
        restorer.join()


def side_by_side(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``job`` of each item, without gradients. They share torch's threads."""
    items, threads = list(items), torch.get_num_threads()
    workers, job = min(threads, len(items), _MOST_WORKERS), torch.no_grad()(job)
    if workers < 2 or torch.cuda.is_initialized():
        return [job(item) for item in items]
    job = torch.inference_mode(torch.is_inference_mode_enabled())(job)
    with ThreadPoolExecutor(workers, initializer=_take_threads, initargs=(threads // workers, threads)) as pool:
        return [done.result() for done in [pool.submit(copy_context().run, job, item) for item in items]]
