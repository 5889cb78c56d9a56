"""List the X-rays of a run, each frontal one with its lateral view and its pixel size."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from monai_ebp.data.cases import Cases, Folders, find_cases
from monai_ebp.data.dicom.files import is_dicom, read_header, refusing_damage
from monai_ebp.data.dicom.views import read_view
from monai_ebp.data.formats import on_disk
from monai_ebp.data.pixel_sizes import PixelSizes
from monai_ebp.data.sources import Selection, Source, source_path
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from monai_ebp.errors import InputError

__all__ = ["find_xrays"]

_ORDER_TAGS = ("AcquisitionDate", "AcquisitionTime", "ContentTime", "SeriesTime")


def find_xrays(
    dataset_dir: Folders,
    output_dir: str | os.PathLike[str] | None = None,
    lateral: Source | None = None,
    pixel_sizes: str | os.PathLike[str] | None = None,
) -> Cases:
    """`find_cases` for X-rays. A frontal DICOM file gains the last ``"lateral"`` one of its study.

    Args:
        dataset_dir: where to look.
        output_dir: see `find_cases`.
        lateral: the lateral view that the caller has chosen. There must then be one case, which is not paired here.
        pixel_sizes: a CSV for `PixelSizes`, from which items gain ``"pixel_mm"`` and ``"lateral_pixel_mm"``.
    """
    cases = find_cases(dataset_dir, "xray", output_dir)
    if lateral is None:
        _pair_by_study(cases)
    else:
        chosen = source_path(lateral)
        cases[:] = [case for case in cases if not chosen or _named(case["image"]).resolve() != chosen.resolve()]
        if len(cases) != 1:
            problem = f"{len(cases)} frontal X-rays" if cases else "the same file"
            raise InputError(f"lateral goes with one frontal X-ray, not with {problem}")
    if pixel_sizes is not None:
        table = PixelSizes(pixel_sizes)
        for case in cases:
            for key, source in {"pixel_mm": case["image"], "lateral_pixel_mm": case.get("lateral", lateral)}.items():
                if source_path(source) and (size := table.of(_named(source))):
                    case[key] = size
        if not any("pixel_mm" in case for case in cases):
            raise InputError(f"{table.path}: names none of the X-rays, such as {_named(cases[0]['image']).name}")
    return cases


def _named(source: Any) -> Path:
    return source.path / source.members[0] if isinstance(source, Selection) else source_path(source) or Path()


def _pair_by_study(cases: Cases) -> None:
    """A lateral view whose study has no frontal one stays a case, which fails with that cause."""
    studies: dict[Any, dict[str | None, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for case in cases if len(cases) > 1 else ():
        if facts := _study_and_view(case["image"]):
            study, view, moment = facts
            studies[study]["PA" if view == "AP" else view].append((moment, case))
    taken = set()
    for views in studies.values():
        frontal = views["PA"] or views[None]
        laterals = [case["image"] for _, case in sorted(views["lateral"], key=lambda pair: pair[0])]
        if frontal and laterals:
            taken |= set(laterals)
            cases.passed_over = [
                *cases.passed_over,
                *(f"{each}: its study has a later lateral view" for each in laterals[:-1]),
            ]
            for _, case in frontal:
                case["lateral"] = Path(laterals[-1]) if isinstance(laterals[-1], str) else laterals[-1]
    cases[:] = [case for case in cases if case["image"] not in taken]


def _study_and_view(source: Any) -> tuple[Any, str | None, list[str]] | None:
    if suffix_of(_named(source), (*PICTURE_SUFFIXES, *VOLUME_SUFFIXES)):
        return None
    try:
        with on_disk(source, "xray") as part, refusing_damage(part.path):
            header = read_header(part.path) if is_dicom(part.path) else {}
            if not header.get("StudyInstanceUID"):
                return None
            study = (str(header.get("StudyInstanceUID")), str(header.get("PatientID")))
            return study, read_view(header), [str(header.get(tag) or "") for tag in _ORDER_TAGS]
    except InputError:  # reading it fails with the cause
        return None
