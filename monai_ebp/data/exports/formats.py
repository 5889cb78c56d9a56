"""The formats that a mask can be exported in. Each one's library is imported only when it is asked for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from monai.data import MetaTensor

from monai_ebp.data.exports.segment import Segment
from monai_ebp.data.sources import Selection, source_path
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from monai_ebp.errors import InputError

__all__ = ["FORMATS", "Segment", "check_source", "choose_formats", "export"]

FORMATS = ("dicom-seg", "rtstruct", "seg.nrrd", "stl")
_OF_DICOM = ("dicom-seg", "rtstruct")


def choose_formats(formats: str | Sequence[str] | None) -> list[str]:
    """The distinct `FORMATS` in a list, or in one text that joins them with commas or spaces."""
    text = " ".join(map(str, formats)) if isinstance(formats, list | tuple) else str(formats or "")
    names = re.findall(r"[^\s,\[\]'\"]+", text.lower().replace("_", "-"))
    for name in names:
        if name not in FORMATS:
            raise InputError(f"unknown format {name!r}; choose from: {', '.join(FORMATS)}")
    if "dicom-seg" in names and version("pydicom").startswith("2."):  # as in MONAI Label's environment
        raise InputError("dicom-seg needs pydicom 3 and highdicom 0.23 or later; use rtstruct, or another environment")
    return [name for name in FORMATS if name in names]


def check_source(formats: Sequence[str], source: Any, is_film: bool = False) -> None:
    """Refuse, before any work is done, a format that refers to a DICOM CT series if `source` is none."""
    path = source_path(source)
    not_dicom = path is None or is_film or suffix_of(path, (*VOLUME_SUFFIXES, *PICTURE_SUFFIXES))
    for name in formats:
        if name in _OF_DICOM and (not_dicom or (isinstance(source, Selection) and not source.key)):
            raise InputError(f"{path or 'the image'}: is no DICOM CT series, to which {name} must refer; use seg.nrrd")


def export(name: str, mask: MetaTensor, segments: Sequence[Segment], source: Any) -> dict[str, bytes]:
    """Return ``{ending: file}`` for a (1, X, Y, Z) mask of the scan `source`. With no `segments` there is no file."""
    if not segments:
        return {}
    if name == "seg.nrrd":
        from monai_ebp.data.exports.slicer import encode_seg_nrrd

        return {"seg.nrrd": encode_seg_nrrd(mask, segments)}
    if name == "stl":
        from monai_ebp.data.exports.stl import encode_stls

        return encode_stls(mask, segments)

    from monai_ebp.data.exports.dicom_source import source_frames

    frames = source_frames(source, mask)
    if name == "rtstruct":
        from monai_ebp.data.exports.rtstruct import encode_rtstruct

        return {"rtstruct.dcm": encode_rtstruct(mask, segments, frames)}

    from monai_ebp.data.exports.dicom_seg import encode_dicom_seg

    return {"seg.dcm": encode_dicom_seg(mask, segments, frames)}
