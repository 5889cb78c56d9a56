"""Choosing organs by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.errors import InputError

__all__ = ["choose_organs", "organ_names"]


def organ_names(organs: str | Sequence[str] | None) -> list[str]:
    """Return the distinct names in a list, or in one text that joins them with commas."""
    listed = organs if isinstance(organs, list | tuple) else [] if organs is None else str(organs).split(",")
    return list(dict.fromkeys(str(name).strip() for name in listed))


def choose_organs(known: Mapping[str, int], organs: str | Sequence[str] | None = None) -> dict[str, int]:
    """Return the entries of ``known`` that ``organs`` names, or all. Case and ``_`` for a space do not matter."""
    wanted = {organ_key(name): name for name in organ_names(organs)}
    for key, name in wanted.items():
        if key not in map(organ_key, known):
            raise InputError(f"unknown organ {name!r}; choose from: {', '.join(known)}")
    return {name: value for name, value in known.items() if not wanted or organ_key(name) in wanted}
