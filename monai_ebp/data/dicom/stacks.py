"""Sorting DICOM slices into the volumes that they make. File names do not matter: only headers do."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from monai_ebp.data.dicom.slices import Slice
from monai_ebp.errors import InputError

__all__ = ["Stack", "find_stacks", "series_key"]

_POSITION_TOLERANCE = 0.1  # of the distance between slices
_SAME_POSITION_MM = 1e-3


def series_key(uid: str) -> str:
    """Stands for a series' UID, which could lead back to the patient."""
    return hashlib.sha256(uid.encode()).hexdigest()[:16]


@dataclass
class Stack:
    """The slices of one acquisition, which it sorts along their normal.

    Attributes:
        uid: of its series.
        acquisition: its number; empty if the series has no other.
    """

    slices: list[Slice]
    uid: str
    acquisition: str = ""

    def __post_init__(self) -> None:
        normal = _normal(self.slices[0])
        self.slices = sorted(self.slices, key=lambda each: float(normal @ each.position))

    @property
    def key(self) -> str:
        """Tells it from any other stack."""
        return f"{series_key(self.uid)}:{self.acquisition}"

    def answers_to(self, series: str | int | None) -> bool:
        """Whether `series` is None, or the series' UID, number or description, perhaps followed by ``:acquisition``."""
        names = self.slices[0].series
        return series is None or str(series) in (*names, *(f"{name}:{self.acquisition}" for name in names))

    def voxel_to_lps(self, name: str) -> np.ndarray:
        """The stack's affine, which gantry tilt shears.

        Raises:
            InputError: the slices are not one even grid.
        """
        first = self.slices[0]
        planes = np.array([(*each.size, *each.orientation, *each.pixel_mm) for each in self.slices])
        for odd in np.flatnonzero(np.abs(planes - planes[0]).max(1) > 1e-3):
            raise InputError(
                f"{name}: {self.slices[odd].path.name} and {first.path.name} differ in size or orientation"
            )
        affine = np.eye(4)
        affine[:3, :2] = np.reshape(first.orientation, (2, 3)).T * first.pixel_mm[::-1]
        affine[:3, 2], affine[:3, 3] = _step_and_start(name, np.array([each.position for each in self.slices]))
        return affine

    def is_even(self) -> bool:
        """Whether `voxel_to_lps` has an answer."""
        try:
            self.voxel_to_lps("")
        except InputError:
            return False
        return True


def find_stacks(slices: Iterable[Slice]) -> list[Stack]:
    """Every stack of two slices or more, CT or not, in order of series."""
    by_series: dict[tuple[str, str], list[Slice]] = defaultdict(list)
    for each in {(each.instance, each.position, each.acquired): each for each in slices}.values():  # a copy counts once
        by_series[each.series[0], each.unusable].append(each)
    for (uid, unusable), group in list(by_series.items()):
        if len(group) == 1:  # some anonymisers give every slice a series of its own
            (lone,) = by_series.pop((uid, unusable))
            by_series[ascii((lone.study, lone.series[1:], lone.size, lone.pixel_mm)), unusable].append(lone)
    stacks = []
    for (uid, _), group in by_series.items():
        if group := _without_key_images(group):
            stacks += _acquisitions(Stack(group, uid))
    return sorted(stacks, key=lambda stack: (stack.slices[0].series[1].zfill(12), stack.uid))


def _normal(plane: Slice) -> np.ndarray:
    return np.cross(*np.reshape(plane.orientation, (2, 3)))


def _without_key_images(slices: list[Slice]) -> list[Slice]:
    """Drop the lone overview picture, in another plane, that scanners put into a reformatted series."""
    planes = [tuple(round(cosine, 1) for cosine in each.orientation) for each in slices]
    counts = Counter(planes)
    return [each for each, plane in zip(slices, planes, strict=True) if counts[plane] > 1]


def _acquisitions(whole: Stack) -> list[Stack]:
    """Part a series wherever the scanner goes back over ground that it has covered.

    A new acquisition number alone is no new volume: many scanners count every rotation or table position.
    """
    normal = _normal(whole.slices[0])
    in_time = sorted(whole.slices, key=lambda each: each.acquired)
    runs: list[list[Slice]] = []
    low = high = 0.0
    for _, same in itertools.groupby(in_time, key=lambda each: each.acquired):
        part = list(same)
        levels = [float(normal @ each.position) for each in part]
        if runs and (min(levels) > high + _SAME_POSITION_MM or max(levels) < low - _SAME_POSITION_MM):
            runs[-1] += part
            low, high = min(low, *levels), max(high, *levels)
        else:
            runs.append(part)
            low, high = min(levels), max(levels)
    if len(runs) == 1 or min(map(len, runs)) < 2:
        return [whole]
    numbers: Sequence[int] = [run[0].acquired[0] for run in runs]
    numbers = numbers if len(set(numbers)) == len(runs) else range(1, len(runs) + 1)
    parts = [Stack(run, whole.uid, str(number)) for run, number in zip(runs, numbers, strict=True)]
    return [whole] if whole.is_even() and not all(part.is_even() for part in parts) else parts


def _step_and_start(name: str, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The line through the slices' positions, which may be off it by as much as their last decimal explains."""
    gaps_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps_mm.min() < _SAME_POSITION_MM:
        raise InputError(f"{name}: has several slices at one position, as a time series does; give one phase")
    step, start = np.polyfit(np.arange(len(positions)), positions, 1).round(9)
    drift_mm = np.linalg.norm(positions - start - np.arange(len(positions))[:, None] * step, axis=1)
    levels = positions[:, np.abs(step).argmax()]
    rounding_mm = next((unit for unit in (1, 0.1) if np.abs(levels / unit - np.rint(levels / unit)).max() < 1e-4), 0)
    tolerance_mm = max(_POSITION_TOLERANCE * float(np.linalg.norm(step)), 0.75 * rounding_mm)
    if drift_mm.max() > tolerance_mm or gaps_mm.max() > 1.6 * gaps_mm.min():
        raise InputError(
            f"{name}: has missing slices or uneven spacing: slices are {gaps_mm.min():.3g} mm apart, "
            f"but {gaps_mm.max():.3g} mm after slice {gaps_mm.argmax() + 1} of {len(positions)}"
        )
    return step, start
