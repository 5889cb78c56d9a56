"""Find the images under a path."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from monai_ebp.data.archives import is_zip, unpacked
from monai_ebp.data.dicom.files import is_dicom
from monai_ebp.data.dicom.survey import Survey, survey_files, survey_siblings
from monai_ebp.data.fingerprints import digest, stamp
from monai_ebp.data.results.index import Index
from monai_ebp.data.sources import Selection, companions
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES, case_stem, suffix_of, visible_entries
from monai_ebp.errors import InputError

__all__ = ["SUFFIXES", "Kind", "Search"]

Kind = Literal["ct", "xray"]
SUFFIXES = {"ct": VOLUME_SUFFIXES, "xray": (*PICTURE_SUFFIXES, *VOLUME_SUFFIXES)}
_RESULT = re.compile(
    r"(.+)_(seg\.(nii\.gz|nrrd|dcm)|rtstruct\.dcm|prob\.nii\.gz|preview\.png|projection\.png|report\.json)"
)
_DRR = re.compile(r"(.+)_drr\.(nii\.gz|png|json)")


class Search:
    """Searches folders to any depth, and zip archives. Hidden files and the results of earlier runs are left out.

    Args:
        kind: for "ct" each acquisition in DICOM files is an image. For "xray" each DICOM file is, and pictures count.
        series: take only the DICOM series that answers to this.
        index: remembers what DICOM folders and archives hold, for as long as their files stay the same.

    Attributes:
        passed_over: a line for each file or series that is no such image.
    """

    def __init__(self, kind: Kind = "ct", series: str | int | None = None, index: Index | None = None) -> None:
        self.kind, self.series, self.index = kind, series, index
        self.passed_over: list[str] = []
        self._unused: list[Path] = []

    def images(self, path: Path) -> list[Path | Selection]:
        """The images in a file or folder, in order.

        Whatever cannot be searched is listed as an image, so that reading it fails with the cause. So is the first
        DICOM folder or archive, if there is nothing else.
        """
        self._unused, noted = [], len(self.passed_over)
        found = self._search(path)
        if not found and (self._unused or path.is_file()):
            del self.passed_over[noted:]
            return [*self._unused, path][:1]  # type: ignore[return-value]
        return sorted(found, key=lambda image: (image.path if isinstance(image, Selection) else image).parts)

    def _search(self, path: Path) -> list[Path | Selection]:
        found: list[Path | Selection] = []
        loose: dict[Path, list[Path]] = {}
        if path.is_dir():
            self._walk(path, found, loose, set())
        elif is_zip(path):
            found += self._in_archive(path)
        elif self.kind == "xray" or suffix_of(path, SUFFIXES["xray"]):
            found.append(path)
        else:
            loose[path] = [path]
        for folders, survey in survey_siblings(loose, self._survey):
            found += self._scans(folders, [file for folder in folders for file in loose[folder]], survey)
        return found

    def _walk(
        self, folder: Path, found: list[Path | Selection], loose: dict[Path, list[Path]], seen: set[Path]
    ) -> None:
        if folder.resolve() in seen:
            return
        seen.add(folder.resolve())
        try:
            entries = visible_entries(folder)
        except OSError:
            found.append(folder)
            return
        names = {path.name for path in entries}
        parts = {part for path in entries for part in companions(path)}
        for path in entries:
            if path.is_dir():
                self._walk(path, found, loose, seen)
            elif self._is_result(path, names) or path.name.upper() == "DICOMDIR":
                continue
            elif suffix_of(path, SUFFIXES[self.kind]):
                found.append(path)
            elif is_zip(path):
                found += self._in_archive(path)
            elif path in parts:
                continue
            elif self.kind == "ct" and path.is_file():
                loose.setdefault(folder, []).append(path)
            elif path.is_file() and (not os.access(path, os.R_OK) or is_dicom(path)):
                found.append(path)
            else:
                self.passed_over.append(f"{path}: is not an image")

    def _is_result(self, path: Path, names: set[str]) -> bool:
        if path.name in ("results.csv", "index.html"):
            return Index(path.parent).path.exists()
        if path.suffix == ".stl":
            return any(f"{path.name[: cut.start()]}_report.json" in names for cut in re.finditer("_", path.name))
        if (drr := _DRR.fullmatch(path.name)) and (self.kind == "ct" or drr[2] == "json"):
            return f"{drr[1]}_drr.json" in names
        return bool((result := _RESULT.fullmatch(path.name)) and f"{result[1]}_report.json" in names)

    def _survey(self, files: Sequence[Path]) -> Survey:
        survey: Survey = self._recalled(files, lambda: survey_files(files, self.series))
        return survey

    def _recalled(self, files: Sequence[Path], work: Callable[[], Any]) -> Any:
        if self.index is None:
            return work()
        key = digest(ascii(("search", self.kind, self.series, stamp(files))).encode())
        answer = self.index.recall(key) if self.index.path.exists() else None
        if answer is None:
            answer = work()
            if answer["scans"] or answer["passed_over"]:
                self.index.remember(key, answer)
        return answer

    def _scans(self, folders: list[Path], files: list[Path], survey: Survey) -> list[Path | Selection]:
        if survey["broken"]:
            return [*folders]
        self.passed_over += [f"{files[index]}: is not a scan" for index in survey["others"]]
        self.passed_over += [f"{folders[0]}: {reason}" for reason in survey["passed_over"]]
        if survey["passed_over"] and not survey["scans"]:
            self._unused.append(folders[0])
        scans: list[Path | Selection] = []
        for scan in survey["scans"]:
            own = [folders[index] for index in scan["folders"]]
            path, members = (own[0], (".",)) if len(own) == 1 else (own[0].parent, tuple(each.name for each in own))
            scans.append(Selection(path, members, scan["key"], scan["label"]))
        return scans

    def _in_archive(self, path: Path) -> list[Path | Selection]:
        try:
            held = self._recalled([path], lambda: self._survey_archive(path))
        except InputError:
            return [path]
        self.passed_over += [f"{path}{line}" for line in held["passed_over"]]
        self._unused += [path] * (not held["scans"])
        return [Selection(path, tuple(members), key, label) for members, key, label in held["scans"]]

    def _survey_archive(self, path: Path) -> dict[str, Any]:
        inner = _SearchInArchive(self.kind, self.series)
        with unpacked(path) as root:
            found = [each if isinstance(each, Selection) else Selection(each) for each in inner._search(root)]
            found.sort(key=lambda each: each.path.parts)
            shared = Path(os.path.commonpath([each.path for each in found] or [root]))
            scans = []
            for each in found:
                words = [
                    *each.path.relative_to(shared).parts[:-1],
                    case_stem(each.path) * (each.path != shared),
                    each.label,
                ]
                members = [(each.path / member).relative_to(root).as_posix() for member in each.members]
                scans.append([members, each.key, "_".join(filter(None, words))])
            return {"scans": scans, "passed_over": [line.removeprefix(str(root)) for line in inner.passed_over]}


class _SearchInArchive(Search):
    def _in_archive(self, path: Path) -> list[Path | Selection]:
        self.passed_over.append(f"{path}: is a zip within a zip")
        return []
