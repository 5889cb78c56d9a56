"""The processes that `torchrun` starts, and the data they share. Without it there is one process, of rank 0."""

from __future__ import annotations

import os
import sys
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from tqdm import tqdm

__all__ = ["announce", "gather", "join_ranks", "leave_ranks", "rank", "world_size"]

T = TypeVar("T")


def join_ranks() -> None:
    """Under `torchrun`, open the process group and make this process's own GPU the one that ``"cuda"`` means."""
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")


def leave_ranks() -> None:
    """Close the process group, if one is open."""
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(values: list[T]) -> list[T]:
    """Every rank's `values`, joined in rank order. All ranks must call it."""
    if world_size() == 1:
        return values
    parts: list[Any] = [None] * world_size()
    dist.all_gather_object(parts, values)
    return [value for part in parts for value in part]


def announce(message: str) -> None:
    """Print a line once, on rank 0, clear of any progress bar and at once even into a pipe."""
    if rank() == 0:
        tqdm.write(message)
        sys.stdout.flush()
