"""A CT from DICOM files. Nothing from their headers but the geometry is kept with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from monai_ebp.data.dicom.files import read_header, refusing_damage, stored_pixels
from monai_ebp.data.dicom.slices import Slice, read_slices
from monai_ebp.data.dicom.stacks import Stack, find_stacks
from monai_ebp.data.stored import LOWEST_HU, LPS_TO_RAS, StoredImage
from monai_ebp.errors import InputError

__all__ = ["choose_stack", "open_stack"]

_BODY_HU = (-900, 3000)


def choose_stack(name: str, files: Sequence[Path], series: str | int | None = None, key: str = "") -> Stack:
    """Find the one CT in `files`, passing over scouts, reports, screenshots and other modalities.

    Args:
        name: what error messages call the files.
        files: DICOM files in any order.
        series: which to take, if there are several; see `Stack.answers_to`.
        key: the `Stack.key` to take, in place of `series`.
    """
    stacks = find_stacks(each for path in files for each in read_slices(path))
    if not stacks:
        raise InputError(f"{name}: holds a 2D image, scout or report, not a 3D volume; give a CT series' folder")
    scans = [stack for stack in stacks if not stack.slices[0].unusable]
    chosen = [stack for stack in scans if (stack.key == key if key else stack.answers_to(series))]
    if len(chosen) == 1:
        return chosen[0]
    named = [stack for stack in stacks if not scans or (not key and stack.answers_to(series))]
    if not chosen and named:
        raise InputError(f"{name}: is {named[0].slices[0].unusable}")
    labels = [(*stack.slices[0].series[:2], f":{stack.acquisition}".rstrip(":")) for stack in scans]
    numbered = len({number + part for _, number, part in labels} - {""}) == len(scans)
    choices = ", ".join(
        f"{number if numbered else uid}{part} ({len(stack.slices)} slices)"
        for (uid, number, part), stack in zip(labels, scans, strict=True)
    )
    if not chosen:
        raise InputError(f"{name}: has no series {series or 'that it had when the run began'}; it has {choices}")
    raise InputError(f"{name}: holds several series or acquisitions; choose one with the `series` option: {choices}")


def open_stack(name: str, stack: Stack) -> StoredImage:
    """Check that a stack is whole and even."""
    shape = (*stack.slices[0].size, len(stack.slices))
    whole = all(number.is_integer() for each in stack.slices for number in each.rescale)
    return StoredImage(name, shape, LPS_TO_RAS @ stack.voxel_to_lps(name), whole, _decode(stack.slices))


def _decode(slices: Sequence[Slice]) -> Iterator[np.ndarray]:
    @lru_cache(maxsize=1)
    def frames(path: Path) -> tuple[np.ndarray, list[int]]:
        with refusing_damage(path):
            header = read_header(path)
            pixels = stored_pixels(header)
            return pixels, _padding_range(header, pixels.dtype.kind == "i")

    for each in slices:
        pixels, padding = frames(each.path)
        stored, (slope, intercept) = pixels[each.frame], each.rescale
        hu = stored * np.float32(slope) + np.float32(intercept)
        if padding:
            padded = (stored >= padding[0]) & (stored <= padding[-1])
            low, high = sorted(slope * value + intercept for value in (padding[0], padding[-1]))
            hu[_at_border(padded) if high > _BODY_HU[0] and low < _BODY_HU[1] else padded] = LOWEST_HU
        yield hu


def _padding_range(header: Any, signed: bool) -> list[int]:
    """Writers mistake the sign of these tags, so they are read by their bits, as the pixels are."""
    given = [header.get(key) for key in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    numbers = [
        int.from_bytes(each, "little") if isinstance(each, bytes) else each for each in given if each is not None
    ]
    span = 1 << int(header.BitsStored)
    lowest = -span // 2 if signed else 0
    return sorted((number - lowest) % span + lowest for number in numbers)


def _at_border(padded: np.ndarray) -> np.ndarray:
    """A padding value that tissue can have too is padding only in regions that hold a corner."""
    regions = ndimage.label(padded)[0]
    return padded & np.isin(regions, regions[[0, 0, -1, -1], [0, -1, 0, -1]])
