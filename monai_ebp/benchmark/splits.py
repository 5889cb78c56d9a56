"""Dividing a task's labelled cases into those that train and those that are scored."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from monai_ebp.data.tasks import held_out
from monai_ebp.errors import InputError

__all__ = ["SPLITS", "Fold", "make_folds"]

SPLITS = ("paper", "zoo", "folds", "test")
Case = dict[str, Any]


@dataclass(frozen=True)
class Fold:
    """Cases to train on, and other cases to score."""

    training: list[Case]
    scored: list[Case]

    def reduced(self, count: int, seed: int) -> Fold:
        """Keep `count` training cases, drawn so that each smaller set is part of every larger one."""
        if not 0 < count <= len(self.training):
            raise InputError(f"cannot train on {count} cases: this split has {len(self.training)}")
        return Fold(random.Random(seed).sample(self.training, len(self.training))[:count], self.scored)


def _by_number(case: Case) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", case["case"])]


def make_folds(cases: Sequence[Case], split: str, folds: int = 5, test_cases: Sequence[Case] = ()) -> list[Fold]:
    """Split cases by their names. A task of another size than MSD spleen's 41 is split in the same proportions.

    Args:
        cases: as `task_cases` gives them.
        split: "paper" scores the first 20 by case number and trains on the last 21, as the EBP authors' release does.
            "zoo" scores the last 9 in text order, as the model zoo's bundle does. "folds" are training's.
            "test" trains on all and scores `test_cases`.
        folds: how many, for "folds".
        test_cases: the task's labelled test cases.
    """
    if split not in SPLITS:
        raise InputError(f"unknown split {split!r}: choose from {', '.join(SPLITS)}")
    numbered = sorted(cases, key=_by_number)
    if split == "test":
        if not test_cases:
            raise InputError("the test split needs imagesTs with labelsTs, and this task has none")
        return [Fold(numbered, sorted(test_cases, key=_by_number))]
    if len(cases) < 2 or (split == "folds" and not 2 <= folds <= len(cases)):
        raise InputError(f"{len(cases)} labelled cases cannot be split into {folds if split == 'folds' else 2} parts")
    if split == "paper":
        groups = [numbered[: len(cases) // 2]]
    elif split == "zoo":
        groups = [sorted(cases, key=lambda case: case["case"])[-max(round(len(cases) * 9 / 41), 1) :]]
    else:
        groups = [list(compress(numbered, held_out(numbered, fold, folds))) for fold in range(folds)]
    return [Fold([case for case in numbered if case not in scored], scored) for scored in groups]
