"""What a file's name says of its format."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path

__all__ = ["DICOM_SUFFIXES", "PICTURE_SUFFIXES", "VOLUME_SUFFIXES", "case_stem", "suffix_of", "visible_entries"]

VOLUME_SUFFIXES = (".nii.gz", ".nii", ".hdr", ".hdr.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")


def suffix_of(path: Path, suffixes: Sequence[str]) -> str:
    """The one of the lower-case `suffixes` that the name ends with, in any case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in suffixes if name.endswith(suffix)), "")


def case_stem(image: Path) -> str:
    """A file's name without its format's extension, and without the channel number in an nnU-Net data set."""
    name = os.path.basename(os.path.abspath(image))
    stem = name[: len(name) - len(suffix_of(image, (*VOLUME_SUFFIXES, *PICTURE_SUFFIXES, *DICOM_SUFFIXES, ".zip")))]
    in_task = stem.endswith("_0000") and image.parent.name in ("imagesTr", "imagesTs")
    has_channel = in_task and not any(image.parent.parent.glob(f"labelsT?/{glob.escape(stem)}.*"))
    return stem.removesuffix("_0000") if has_channel else stem


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden ones and the litter of macOS archives."""
    entries = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    return sorted(entries, key=lambda path: path.name)
