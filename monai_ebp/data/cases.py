"""List the inputs of a run, each with a case name that no other input shares."""

from __future__ import annotations

import glob
import hashlib
import itertools
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from monai_ebp.data.dicom import is_dicom
from monai_ebp.data.formats import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of, visible_entries
from monai_ebp.errors import InputError

__all__ = ["Folders", "as_paths", "case_stem", "find_cases", "find_images", "name_cases", "name_inputs"]

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_SUFFIXES = {"ct": VOLUME_SUFFIXES, "xray": (*PICTURE_SUFFIXES, *VOLUME_SUFFIXES)}
_RESULT = re.compile(r"(.+)_(seg\.nii\.gz|prob\.nii\.gz|preview\.png|projection\.png)", re.IGNORECASE)
_DRR = re.compile(r"(.+)_drr\.(nii\.gz|png)", re.IGNORECASE)


def find_cases(
    dataset_dir: Folders,
    kind: Literal["ct", "xray"] = "ct",
    output_dir: str | os.PathLike[str] | None = None,
    series: str | int | None = None,
) -> list[dict[str, str]]:
    """Return `[{"image": path, "case": name}]` for a file, a DICOM series, a folder of either, or a list of those.

    Folders are searched to any depth, passing over hidden files and the results of earlier runs. An MSD or nnU-Net root
    gives its `imagesTs` or, if that is empty, its `imagesTr`.

    Args:
        dataset_dir: where to look.
        kind: for "ct" a folder of DICOM files is one case. For "xray" each DICOM file is, and pictures count too.
        output_dir: where results will go. Cases are named so that no result replaces an input, a mask from
            elsewhere, or the result that an earlier run made from another input of the same name.
        series: the DICOM series chosen, since two series of one folder are two inputs.
    """
    images: list[Path] = []
    for path in as_paths(dataset_dir):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        path = path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path
        found = [path]
        if (path / "imagesTr").is_dir() or (path / "imagesTs").is_dir():
            found = find_images(path / "imagesTs", kind) or find_images(path / "imagesTr", kind)
        elif path.is_dir():
            found = find_images(path, kind)
        if not found:
            raise InputError(f"{path}: holds no DICOM files and none ending in {', '.join(_SUFFIXES[kind])}")
        images += found
    return name_inputs(list(dict.fromkeys(images)), output_dir, series)


def name_inputs(
    images: Sequence[Path], output_dir: str | os.PathLike[str] | None, series: str | int | None = None
) -> list[dict[str, str]]:
    """Make the items of `find_cases`. With an `output_dir` each has an `"input_id"`, which its report must record."""
    if output_dir is None:
        return [{"image": str(image), "case": name} for image, name in zip(images, name_cases(images), strict=True)]
    target = as_paths(output_dir)[0].resolve()
    places = [place for image in images for place in (image.parent.resolve() / image.name, image.resolve())]
    matches = [_RESULT.fullmatch(path.name) or _DRR.fullmatch(path.name) for path in places if path.parent == target]
    inputs = {_folded(match[1]) for match in matches if match}

    def is_free(name: str, image: Path) -> bool:
        owners = {_recorded_input(target / f"{name}_{ending}") for ending in ("report.json", "drr.json")}
        foreign = (target / f"{name}_seg.nii.gz").exists() and not (target / f"{name}_report.json").exists()
        return _folded(name) not in inputs and not foreign and owners <= {None, _input_id(image, series)}

    names = zip(images, name_cases(images, is_free), strict=True)
    return [{"image": str(image), "case": name, "input_id": _input_id(image, series)} for image, name in names]


def as_paths(folders: Folders) -> list[Path]:
    """One path or several, as a list. The command line hands over a folder called 2024 as a number."""
    if folders is None:
        raise InputError("dataset_dir is not set; give the folder that holds the data")
    several = folders if isinstance(folders, list | tuple) else [folders]
    return [Path(str(folder)).expanduser() for folder in several]


def find_images(folder: Path, kind: Literal["ct", "xray"] = "ct") -> list[Path]:
    """The images under `folder`, in order; none if it does not exist."""
    return list(_walk(folder, kind, set())) if folder.is_dir() else []


def case_stem(image: Path) -> str:
    """A file's name without its format's extension, and without the channel number in an nnU-Net data set."""
    name = Path(os.path.abspath(image)).name
    stem = name[: len(name) - len(suffix_of(image, (*_SUFFIXES["xray"], ".dcm", ".dicom", ".ima")))]
    in_task = image.parent.name in ("imagesTr", "imagesTs")
    has_channel = (
        in_task and stem.endswith("_0000") and not any(image.parent.parent.glob(f"labelsT?/{glob.escape(stem)}.*"))
    )
    return stem.removesuffix("_0000") if has_channel else stem


def name_cases(images: Sequence[Path], is_free: Callable[[str, Path], bool] = lambda name, image: True) -> list[str]:
    """Name each image by its stem, adding its folders, then its extension, then a number while names clash."""
    stems = [case_stem(image) for image in images]
    folders = [Path(os.path.abspath(image)).parent.parts for image in images]
    shared = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, strict=False))))
    placed = ["_".join([*folder[shared:], stem]) for folder, stem in zip(folders, stems, strict=True)]
    typed = [
        name + suffix_of(image, _SUFFIXES["xray"]).replace(".", "_") for name, image in zip(placed, images, strict=True)
    ]
    names = stems
    for longer in (placed, typed):
        counts = Counter(map(_folded, names))
        names = [name if counts[_folded(name)] == 1 else other for name, other in zip(names, longer, strict=True)]

    taken: set[str] = set()
    unique = []
    for name, image in zip(names, images, strict=True):
        tries = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        unique.append(next(each for each in tries if _folded(each) not in taken and is_free(each, image)))
        taken.add(_folded(unique[-1]))
    return unique


def _folded(name: str) -> str:
    """The form in which macOS and Windows compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


def _input_id(image: Path, series: str | int | None) -> str:
    """Tells inputs apart without showing their paths, which may name a patient."""
    return hashlib.sha256(os.fsencode(image.resolve() / str(series))).hexdigest()[:16]


def _recorded_input(report: Path) -> str | None:
    try:
        return str(json.loads(report.read_bytes())["input_id"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _walk(folder: Path, kind: Literal["ct", "xray"], seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    try:
        entries = visible_entries(folder)
    except OSError:
        yield folder  # reading it fails with the cause, and the other cases go on
        return
    series_listed = False
    for path in entries:
        if path.is_dir():
            yield from _walk(path, kind, seen)
        elif suffix_of(path, _SUFFIXES[kind]):
            result = _RESULT.fullmatch(path.name)
            if not (result and path.with_name(f"{result[1]}_report.json").exists()):
                yield path
        elif not series_listed and path.is_file() and os.access(path, os.R_OK) and is_dicom(path):
            series_listed = kind == "ct"
            yield folder if series_listed else path
