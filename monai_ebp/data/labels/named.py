"""Choose the reader for a label whose structures have names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from monai_ebp.data.dicom.files import is_dicom
from monai_ebp.data.formats import open_volume
from monai_ebp.data.itk_files import itk_voxel_to_world, open_itk_file, text_header
from monai_ebp.data.labels.dicom import dicom_structures
from monai_ebp.data.labels.maps import gather_labels, on_grid
from monai_ebp.data.labels.names import structure_key
from monai_ebp.data.labels.structure import Structure
from monai_ebp.data.stored import LPS_TO_RAS
from monai_ebp.data.suffixes import VOLUME_SUFFIXES, case_stem, suffix_of, visible_entries
from monai_ebp.errors import InputError

__all__ = ["named_structures"]


def named_structures(source: Any, like: MetaTensor, wanted: Iterable[str] | None = None) -> list[Structure] | None:
    """The structures of a label, on the grid of the image `like`; None if `source` is a plain label map.

    It may be a DICOM SEG or RTSTRUCT, a folder with one of those, a folder with a mask for each structure, or a
    `.seg.nrrd` of 3D Slicer. The last is a plain map too if it has one layer and none of the `wanted` names.
    """
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is None or not path.exists():
        return None
    try:
        files = [each for each in visible_entries(path) if each.is_file()] if path.is_dir() else [path]
        masks = [each for each in files if suffix_of(each, VOLUME_SUFFIXES)]
        if masks and path.is_dir():
            return [
                Structure([case_stem(each)], number, partial(_mask, each, like)) for number, each in enumerate(masks, 1)
            ]
        if masks:
            return _slicer_segments(path, like, wanted or ()) if suffix_of(path, (".nrrd",)) else None
        return _from_dicom(path, [each for each in files if is_dicom(each)], like)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from error


def _from_dicom(path: Path, files: Sequence[Path], like: MetaTensor) -> list[Structure] | None:
    voxel_to_lps = LPS_TO_RAS @ like.affine.cpu().numpy()
    found = {each.name: dicom_structures(each, like.shape[-3:], voxel_to_lps) for each in files}
    names = [name for name, structures in found.items() if structures is not None]
    if len(names) > 1:
        raise InputError(f"{path}: holds several DICOM labels; name one of {', '.join(names)}")
    return found[names[0]] if names else None


def _mask(path: Path, like: MetaTensor) -> np.ndarray:
    with open_volume(path) as stored:
        values = gather_labels(stored)
    if (highest := values.max()) > 1 and np.count_nonzero(values == highest) != np.count_nonzero(values):
        raise InputError(f"{path}: holds several values, but a file in a folder of masks is one structure")
    return on_grid(values, stored, like) > 0


def _slicer_segments(path: Path, like: MetaTensor, wanted: Iterable[str]) -> list[Structure] | None:
    """Slicer renumbers segments as they are edited, and moves those that overlap to further layers."""
    fields = text_header(path)[0]
    prefixes = [key.removesuffix("Name") for key in fields if re.fullmatch(r"Segment\d+_Name", key)]
    if not prefixes:
        return None
    stored, names = open_itk_file(path), {structure_key(fields[f"{prefix}Name"]) for prefix in prefixes}
    if stored.channels == 1 and names.isdisjoint(map(structure_key, wanted)):
        return None
    replace(stored, channels=1).check_volume()
    layers = cache(lambda: gather_labels(stored).reshape(-1, *stored.shape))
    as_slicer_sees = MetaTensor(
        like.as_tensor(), meta={**like.meta, "affine": like.affine.new_tensor(itk_voxel_to_world(like))}
    )

    def read(layer: int, value: int) -> np.ndarray:
        return on_grid(layers()[layer] == value, stored, as_slicer_sees)

    structures = []
    for index, prefix in enumerate(prefixes):  # before Slicer 4.11 each segment had a layer of its own
        layer, value = int(fields.get(f"{prefix}Layer", index)), int(fields.get(f"{prefix}LabelValue", 1))
        structures.append(
            Structure(
                [fields[f"{prefix}Name"]], index + 1 if stored.channels > 1 else value, partial(read, layer, value)
            )
        )
    return structures
