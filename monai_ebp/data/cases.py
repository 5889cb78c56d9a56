"""List the inputs of a run, each with a case name that no other input shares."""

from __future__ import annotations

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from monai_ebp.data.images import from_library
from monai_ebp.data.results.index import Index
from monai_ebp.data.search import SUFFIXES, Kind, Search
from monai_ebp.data.sources import Selection, place_id, source_path
from monai_ebp.data.suffixes import case_stem, suffix_of
from monai_ebp.errors import InputError

__all__ = ["Cases", "Folders", "as_paths", "case_in_memory", "find_cases", "find_images", "folded", "name_cases"]

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Cases(list[dict[str, Any]]):
    """The items of a data set.

    Attributes:
        searched: the paths that were given.
        passed_over: a line for each file or series in them that is no case.
    """

    searched: Sequence[Path] = ()
    passed_over: Sequence[str] = ()


def find_cases(
    dataset_dir: Folders,
    kind: Kind = "ct",
    output_dir: str | os.PathLike[str] | None = None,
    series: str | int | None = None,
) -> Cases:
    """Return `[{"image": source, "case": name}]` for a file, a DICOM series, a zip, a folder of those, or a list.

    Folders are searched to any depth; see `Search`. An MSD or nnU-Net root gives its `imagesTs` or, if that is empty,
    its `imagesTr`. A source is a path where one is enough, and otherwise a `Selection`.

    Args:
        dataset_dir: where to look.
        kind: for "ct" each DICOM acquisition is a case. For "xray" each DICOM file is, and pictures count too.
        output_dir: where results will go. It remembers what DICOM folders hold, and each item gains an
            ``"input_id"``, which its report records.
        series: take only the DICOM series of this number, UID or description.
    """
    images: list[Path | Selection] = []
    with ExitStack() as stack:
        index = None if output_dir is None else stack.enter_context(closing(Index(as_paths(output_dir)[0])))
        search = Search(kind, series, index)
        for path in as_paths(dataset_dir):
            images += _search_root(search, path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path)
    images = list(dict.fromkeys(images))
    cases = Cases()
    for image, name in zip(images, name_cases([_named_path(image) for image in images]), strict=True):
        plain = isinstance(image, Path) or (image.members == (".",) and not image.label and image.path.is_dir())
        cases.append({"image": str(image) if plain else image, "case": name})
        if output_dir is not None:
            cases[-1]["input_id"] = place_id(image)
    cases.searched, cases.passed_over = as_paths(dataset_dir), list(dict.fromkeys(search.passed_over))
    return cases


def case_in_memory(image: Any) -> dict[str, Any]:
    """The item for a tensor, or an `itk`, SimpleITK or nibabel image. It is named after its file, or else "scan"."""
    image = from_library(image)
    if not hasattr(image, "is_floating_point"):
        kinds = "a path, a MetaTensor, or an itk, SimpleITK or nibabel image"
        raise InputError(f"an image must be {kinds}, not {type(image).__name__}")
    path = source_path(image)
    return {"image": image, "case": "scan" if path is None else case_stem(path)}


def as_paths(folders: Folders) -> list[Path]:
    """One path or several, as a list. The command line hands over a folder called 2024 as a number."""
    if folders is None:
        raise InputError("dataset_dir is not set; give the folder that holds the data")
    several = folders if isinstance(folders, list | tuple) else [folders]
    return [Path(str(folder)).expanduser() for folder in several]


def find_images(folder: Path, kind: Kind = "ct") -> list[Path]:
    """The files and DICOM folders under `folder` that hold images, in order; none if it does not exist."""
    found = Search(kind).images(folder) if folder.is_dir() else []
    return list(dict.fromkeys(image.path if isinstance(image, Selection) else image for image in found))


def name_cases(images: Sequence[Path]) -> list[str]:
    """Name each image by its stem, adding its folders, then its extension, then a number while names clash."""
    stems = [case_stem(image) for image in images]
    folders = [Path(os.path.abspath(image)).parent.parts for image in images]
    shared = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, strict=False))))
    placed = ["_".join([*folder[shared:], stem]) for folder, stem in zip(folders, stems, strict=True)]
    endings = [suffix_of(image, (*SUFFIXES["xray"], ".zip")).replace(".", "_") for image in images]
    names = stems
    for longer in (placed, [name + ending for name, ending in zip(placed, endings, strict=True)]):
        counts = Counter(map(folded, names))
        names = [name if counts[folded(name)] == 1 else other for name, other in zip(names, longer, strict=True)]

    taken: set[str] = set()
    unique = []
    for name in names:
        tries = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        unique.append(next(each for each in tries if folded(each) not in taken))
        taken.add(folded(unique[-1]))
    return unique


def folded(name: str) -> str:
    """The form in which macOS and Windows compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


def _search_root(search: Search, path: Path) -> list[Path | Selection]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    splits = [folder for folder in (path / "imagesTs", path / "imagesTr") if folder.is_dir()]
    found = next(filter(None, map(search.images, splits or [path])), None)
    if not found:
        raise InputError(f"{path}: holds no DICOM files and none ending in {', '.join(SUFFIXES[search.kind])}, .zip")
    return found


def _named_path(image: Path | Selection) -> Path:
    if isinstance(image, Path):
        return image
    return (
        Path(os.path.abspath(image.path)).parent / f"{case_stem(image.path)}_{image.label}"
        if image.label
        else image.path
    )
