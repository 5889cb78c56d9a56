"""The processes that `torchrun` starts, and the data they share. Without it there is one process, of rank 0."""

from __future__ import annotations

import os
import sys
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from tqdm import tqdm

__all__ = ["announce", "gather", "join_ranks", "leave_ranks", "rank", "say", "world_size"]

T = TypeVar("T")


def join_ranks(device: torch.device | str | None = None) -> None:
    """Under `torchrun`, open the process group and make this process's own GPU the one that ``"cuda"`` means.

    A run whose `device` is the CPU uses gloo alone, and leaves the GPUs untouched. The default is any GPU.
    """
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        return
    on_gpu = torch.cuda.is_available() and (device is None or torch.device(device).type == "cuda")
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")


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
    """`say` something once, on rank 0."""
    if rank() == 0:
        say(message)


def say(message: str) -> None:
    """Print a line clear of any progress bar, and at once even into a pipe. What the console cannot show is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    tqdm.write(message.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
