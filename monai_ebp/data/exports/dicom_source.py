"""The headers of the series that a DICOM export refers to, with the patient's details that it must repeat."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from monai.data import MetaTensor
from pydicom.uid import generate_uid

from monai_ebp.data.dicom.files import read_header, refusing_damage
from monai_ebp.data.formats import find_stack, on_disk
from monai_ebp.data.sources import Selection, source_path
from monai_ebp.data.stored import LPS_TO_RAS
from monai_ebp.errors import InputError

__all__ = ["PATIENT_AND_STUDY", "SERIES_NUMBER", "Frame", "headers_by_series", "source_frames"]

#: What an object must repeat from its study. Each may be empty, and anonymisers drop them.
PATIENT_AND_STUDY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
SERIES_NUMBER = 900  # viewers list it after the scanner's own


class Frame(NamedTuple):
    """The header of a slice's file, without its pixels, and the slice's index in that file."""

    header: Any
    number: int


def source_frames(source: Any, mask: MetaTensor) -> list[Frame]:
    """The frame of `source` that each slice of `mask` lies on."""
    with on_disk(source if isinstance(source, Selection) else str(source_path(source)), "ct") as part:
        stack = find_stack(part)
        same_shape = mask.shape[1:] == (*stack.slices[0].size, len(stack.slices))
        if not same_shape or not np.allclose(LPS_TO_RAS @ stack.voxel_to_lps(str(part)), mask.affine, atol=0.01):
            raise InputError(f"{part}: the scan in memory has left this series' grid; give the series' path")
        headers = {}
        for path in dict.fromkeys(each.path for each in stack.slices):
            with refusing_damage(path):
                headers[path] = _completed(read_header(path), stack.uid, float(mask.pixdim[2]))
    return [Frame(headers[each.path], each.frame) for each in stack.slices]


def headers_by_series(frames: Sequence[Frame]) -> dict[str, list[Any]]:
    """Each file's header once, under its series' UID. An anonymiser may have given every slice its own."""
    series = defaultdict(list)
    for header in {id(frame.header): frame.header for frame in frames}.values():
        series[header.SeriesInstanceUID].append(header)
    return series


def _completed(header: Any, series: str, spacing_mm: float) -> Any:
    del header.PixelData
    header.remove_private_tags()
    header.decode()  # reads what was deferred, while an unpacked file is still there
    for key in PATIENT_AND_STUDY:
        header.setdefault(key, None)
    for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        if not header.get(key):
            setattr(header, key, generate_uid(entropy_srcs=[key, series]))
    header.SliceThickness = header.get("SliceThickness") or round(spacing_mm, 4)
    return header
