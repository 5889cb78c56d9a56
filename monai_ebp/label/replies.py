"""Masks in the form that viewers read."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ebp.data.itk_files import write_itk_file
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError

__all__ = ["make_reply"]

_CHOICES = {"result_extension": (".nii.gz", ".nii", ".nrrd", ".mha"), "result_dtype": ("uint8", "uint16")}


def make_reply(item: Mapping[str, Any], request: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Write a post-processed item's mask to a temporary file, and return that path and the report.

    Viewers match the n-th name to the value n, so the structures are numbered from 1 in the order of their values.
    The report gains these numbers as ``"label_names"``.
    """
    extension, dtype = (_choice(request, key) for key in _CHOICES)
    structures = dict(sorted(item["result"]["structures"].items(), key=lambda pair: pair[1]["label"]))
    numbers = {name: number for number, name in enumerate(structures, 1)}
    mask = _renumber(item["pred"], [entry["label"] for entry in structures.values()], dtype)
    with tempfile.NamedTemporaryFile(suffix=extension, delete=False) as file:  # the server deletes it once it is sent
        path = Path(file.name)
    if extension.startswith(".nii"):
        write_files({path: mask})
    else:
        write_itk_file(mask, path, bool(request.get("result_compress", True)))
    renumbered = {name: {**entry, "label": numbers[name]} for name, entry in structures.items()}
    return str(path), {**item["result"], "structures": renumbered, "label_names": numbers}


def _choice(request: Mapping[str, Any], key: str) -> str:
    value = request.get(key) or _CHOICES[key][0]
    if value not in _CHOICES[key]:
        raise InputError(f"{key} {value!r} is none of {', '.join(_CHOICES[key])}")
    return value


def _renumber(mask: MetaTensor, values: Sequence[int], dtype: str) -> MetaTensor:
    voxels = mask.as_tensor().cpu().numpy()
    for number, value in enumerate(values, 1):  # in rising order, no new number meets a value that is still to come
        if number != value:
            voxels = voxels - (voxels == value) * np.uint8(value - number)
    return MetaTensor(torch.from_numpy(voxels.astype(dtype, copy=False)), meta=mask.meta)
