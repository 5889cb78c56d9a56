"""Zip archives, unpacked into a temporary folder within a size limit."""

from __future__ import annotations

import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from monai_ebp.errors import InputError

__all__ = ["MAX_ZIP_BYTES", "MAX_ZIP_FILES", "is_zip", "unpacked"]

MAX_ZIP_BYTES = 8_000_000_000
MAX_ZIP_FILES = 100_000


def is_zip(path: Path) -> bool:
    """Whether a path is a file named as a zip archive."""
    return path.suffix.lower() == ".zip" and path.is_file()


@contextmanager
def unpacked(path: Path, wanted: Callable[[PurePosixPath], bool] = lambda member: True) -> Iterator[Path]:
    """Yield a temporary folder with the `wanted` files of an archive. Errors in the block name the archive instead.

    No file lands outside that folder, none becomes a link, and none is read past the size that the archive states.
    """
    with tempfile.TemporaryDirectory(prefix="monai-ebp-") as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                _check(path, archive.infolist())
                for member in archive.infolist():
                    parts = member.filename.replace("\\", "/").split("/")
                    inside = PurePosixPath(*(part for part in parts if part not in ("", ".", "..")))
                    if parts[-1] and inside.parts and wanted(inside):
                        member.filename = str(inside)
                        archive.extract(member, folder)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path}: is cut short or damaged, or is not a zip archive") from error
        except (NotImplementedError, OSError) as error:
            raise InputError(f"{path}: cannot be unpacked: {getattr(error, 'strerror', None) or error}") from error
        try:
            yield Path(folder)
        except InputError as error:
            raise InputError(str(error).replace(folder, os.fspath(path))) from error.__cause__


def _check(path: Path, members: list[zipfile.ZipInfo]) -> None:
    size = sum(member.file_size for member in members)
    if size > MAX_ZIP_BYTES or len(members) > MAX_ZIP_FILES:
        raise InputError(
            f"{path}: holds {size / 1e9:,.1f} GB in {len(members):,} files, over the size limit of "
            f"{MAX_ZIP_BYTES / 1e9:g} GB or {MAX_ZIP_FILES:,} files for a zip; unpack it yourself"
        )
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path}: needs a password; unpack it yourself")
