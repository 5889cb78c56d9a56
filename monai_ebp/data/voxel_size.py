"""The one voxel size from which the paper's EBP takes all its lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from monai_ebp.data.volumes import read_ct
from monai_ebp.errors import InputError

__all__ = ["mean_voxel_mm"]

_MOST_CASES = 16


def mean_voxel_mm(cases: Sequence[Mapping[str, Any]]) -> float:
    """Return the mean edge of a voxel, to 0.1 mm, over the ``"image"`` of up to 16 cases spread through a data set."""
    if not cases:
        raise InputError("there are no training cases")
    images = (read_ct(case["image"]) for case in cases[:: -(-len(cases) // _MOST_CASES)])
    return max(round(fmean(float(image.affine[:3, :3].norm(dim=0).mean()) for image in images), 1), 0.1)
