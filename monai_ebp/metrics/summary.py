"""Statistics over rows of scores."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

__all__ = ["format_summary", "summarise_scores"]


def summarise_scores(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Summarise rows that hold ``"case"``, ``"structure"``, ``"dice"`` and any further columns.

    For each structure, a column of numbers gives its mean, std, min and max, and how many rows leave it
    ``undefined``. A column of booleans, such as ``empty_prediction``, gives the number of rows where it is true.
    """
    structures = {}
    for name in dict.fromkeys(row["structure"] for row in rows):
        own = [row for row in rows if row["structure"] == name]
        names = dict.fromkeys(column for row in own for column in row)
        columns = {column: _statistics([row.get(column) for row in own]) for column in names}
        structures[str(name)] = {
            "cases": len(own),
            **{key: value for key, value in columns.items() if value is not None},
        }
    return {
        "format_version": 1,
        "mean_dice": float(np.mean([row["dice"] for row in rows])),
        "cases": len({row["case"] for row in rows}),
        "structures": structures,
    }


def format_summary(summary: Mapping[str, Any]) -> str:
    """The Dice scores of a `summarise_scores` result, and its empty masks, as lines of text."""
    lines = [f"Mean Dice {summary['mean_dice']:.4f} on {summary['cases']} cases"]
    for name, structure in summary["structures"].items():
        dice = structure["dice"]
        parts = [f"Dice {dice['mean']:.4f} +- {dice['std']:.4f} ({dice['min']:.4f} to {dice['max']:.4f})"]
        parts += [
            f"{key} {value['mean']:.4f}"
            for key, value in structure.items()
            if "dice" in key and key != "dice" and isinstance(value, dict)
        ]
        parts += [
            f"{key} {structure[key]}" for key in ("cases", "empty_label", "empty_prediction") if structure.get(key)
        ]
        lines.append(f"  {name}: {', '.join(parts)}")
    return "\n".join(lines)


def _statistics(column: list[Any]) -> dict[str, float] | int | None:
    given = [value for value in column if value is not None]
    if given and all(isinstance(value, bool) for value in given):
        return sum(given)
    numbers = np.array([value for value in given if isinstance(value, Real) and math.isfinite(value)], dtype=float)
    if len(numbers) == 0:
        return None
    statistics = {"mean": numbers.mean(), "std": numbers.std(), "min": numbers.min(), "max": numbers.max()}
    return {**{name: float(value) for name, value in statistics.items()}, "undefined": len(column) - len(numbers)}
