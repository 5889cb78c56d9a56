"""What can stand for one image, and which files hold it."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from monai_ebp.data.archives import is_zip
from monai_ebp.data.fingerprints import fingerprint
from monai_ebp.data.itk_files import data_files
from monai_ebp.data.nifti import voxel_file
from monai_ebp.data.suffixes import suffix_of, visible_entries

__all__ = ["Selection", "Source", "companions", "place_id", "source_files", "source_path"]


@dataclass(frozen=True)
class Selection:
    """An image that no path names alone: one of several in a folder, one spread over folders, or one in a zip.

    Attributes:
        path: the folder, file or zip archive.
        members: the folders or the file within `path` that hold it; "." is `path` itself.
        key: its `Stack.key`, if it is DICOM.
        label: tells it from the others in `path`, as part of a file name; empty if there are none.
    """

    path: Path
    members: tuple[str, ...] = (".",)
    key: str = ""
    label: str = ""

    def __str__(self) -> str:
        return f"{self.path} ({self.label})" if self.label else str(self.path)


#: Where an image is taken, an `itk`, SimpleITK or nibabel image is taken too.
Source = str | os.PathLike[str] | MetaTensor | Selection


def source_path(source: Any) -> Path | None:
    """The path that names an image; for one in memory, the path that it was read from, if that is known."""
    if isinstance(source, Selection):
        return source.path
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    name = getattr(source, "meta", {}).get("filename_or_obj")
    return Path(name) if isinstance(name, str) and os.path.exists(name) else None


def companions(path: Path) -> list[Path]:
    """The files that hold the voxels of a detached header."""
    try:
        if suffix_of(path, (".hdr", ".hdr.gz")):
            return [voxel_file(path)]
        return data_files(path) if suffix_of(path, (".nhdr", ".mhd")) else []
    except OSError:
        return []  # reading it fails with the cause


def source_files(source: Any) -> list[Path]:
    """Every file that reading `source` may open; none for an image in memory."""
    if not isinstance(source, Selection | str | os.PathLike):
        return []
    chosen = source if isinstance(source, Selection) else Selection(Path(source).expanduser())
    if is_zip(chosen.path) or not chosen.path.is_dir():
        return [chosen.path, *companions(chosen.path)]
    try:
        return [path for member in chosen.members for path in visible_entries(chosen.path / member) if path.is_file()]
    except OSError:
        return []


def place_id(source: Any) -> str:
    """Tells inputs apart without showing their paths, which may name a patient.

    The first 16 characters stand for the path, as in release 0.1.0. The rest tell a DICOM series from any other that
    lies there, now or later.
    """
    path = source_path(source)
    if path is None:
        return fingerprint(source)[:16]
    within = (source.key or source.members[0]) if isinstance(source, Selection) else ""
    return _hashed(path.resolve() / "None") + (_hashed(within) if within else "")


def _hashed(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
