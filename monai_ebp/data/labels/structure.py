"""Named structures, and the label map that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monai_ebp.data.labels.names import structure_key
from monai_ebp.errors import InputError

__all__ = ["Structure", "paint_structures"]


@dataclass(frozen=True)
class Structure:
    """One structure of a label file.

    Attributes:
        names: its own name, then any other that the file gives it.
        number: its value if no names are asked for.
        read: returns its boolean (X, Y, Z) mask on the image's grid.
    """

    names: Sequence[str]
    number: int
    read: Callable[[], np.ndarray]


def paint_structures(
    name: str, structures: Sequence[Structure], shape: Sequence[int], values: Mapping[str, int] | None
) -> np.ndarray:
    """Return the uint8 label map. Where structures overlap the smaller wins, as a tumour does in its organ.

    Args:
        name: what error messages call the file.
        structures: all that it holds.
        shape: the image's.
        values: for each name to take, its value. Other structures are left out. By default all keep their numbers.
    """
    chosen = [(each, value) for each in structures if (value := _value(each, values))]
    if structures and not chosen:
        held = ", ".join(each.names[0] for each in structures[:20]) + ", ..." * (len(structures) > 20)
        raise InputError(f"{name}: holds none of {', '.join(values or ())}; it has {held}")
    labels, sizes = np.zeros(shape, np.uint8, order="F"), np.full(256, np.inf)
    for structure, value in chosen:
        if value > 255:
            raise InputError(f"{name}: labels are whole numbers from 0 to 255, not {value}")
        inside = np.flatnonzero(structure.read().T)
        flat = labels.T.reshape(-1)
        flat[inside[sizes[flat[inside]] >= len(inside)]] = value
        sizes[value] = len(inside) + (sizes[value] if np.isfinite(sizes[value]) else 0)
    return labels


def _value(structure: Structure, values: Mapping[str, int] | None) -> int:
    if values is None:
        return structure.number
    by_key = {structure_key(name): value for name, value in values.items()}
    found = (values.get(name) or by_key.get(structure_key(name)) for name in structure.names)
    return next(filter(None, found), 0)
