"""NRRD and MetaImage files, read by ITK."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from monai_ebp.data.stored import LPS_TO_RAS, StoredVolume, volume_shape
from monai_ebp.errors import InputError

__all__ = ["itk_planes", "itk_reader", "open_itk_file"]

_STDERR_LOCK = threading.Lock()
_UNRAISED_DAMAGE = re.compile(rb"Uncompress failed|Corrupt JPEG")


def itk_reader(path: Path, image_io: str) -> Any:
    """Return a SimpleITK reader that has read the header of `path`, and no voxels yet."""
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    with _refusing_damage(f"{path}: is cut short, or its header is damaged"):
        reader.ReadImageInformation()
    return reader


def itk_planes(reader: Any) -> Iterator[np.ndarray]:
    """Decode the file of an `itk_reader`, and yield its (Y, X) planes."""
    import SimpleITK

    with _refusing_damage(f"{reader.GetFileName()}: its voxels are cut short, damaged or missing"):
        image = reader.Execute()
    for plane in SimpleITK.GetArrayViewFromImage(image).reshape(-1, image.GetHeight(), image.GetWidth()):
        yield plane.copy()  # a view would not keep `image` alive


def open_itk_file(path: Path, image_io: str) -> StoredVolume:
    """Check the header of a file that ITK's `image_io` reads."""
    import SimpleITK

    reader = itk_reader(path, image_io)
    channels = [reader.GetNumberOfComponents()] if reader.GetNumberOfComponents() > 1 else []
    size = [*reader.GetSize(), 1][: max(3, reader.GetDimension())]
    shape = volume_shape(str(path), [*size, *channels])
    scale = _nrrd_unit_mm(path) if image_io == "NrrdImageIO" else 1.0
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    voxel_to_lps = np.eye(4)
    voxel_to_lps[:3, :3] = directions[:3, :3] * reader.GetSpacing()[:3]
    voxel_to_lps[:3, 3] = reader.GetOrigin()[:3]
    voxel_to_lps[:3] *= scale
    whole = "integer" in SimpleITK.GetPixelIDValueAsString(reader.GetPixelID())
    return StoredVolume(str(path), shape, LPS_TO_RAS @ voxel_to_lps, whole, itk_planes(reader))


def _nrrd_unit_mm(path: Path) -> float:
    """ITK takes any NRRD to be in millimetres, and one that names no space to be in LPS."""
    with path.open("rb") as file:
        header = b"".join(itertools.takewhile(lambda line: line not in (b"\n", b"\r\n"), file)).decode("latin-1")
    if not re.search(r"^space:", header, re.MULTILINE):
        raise InputError(f"{path}: its header names no space, so left and right are unknown; set its orientation")
    unit = re.search(r'^space units: *"(m|cm|um)"', header, re.MULTILINE)
    return {"m": 1000.0, "cm": 10.0, "um": 0.001}[unit[1]] if unit else 1.0


@contextmanager
def _refusing_damage(message: str) -> Iterator[None]:
    """ITK's decoders write straight to standard error, and for some damage they do that instead of failing."""
    with _STDERR_LOCK, tempfile.TemporaryFile() as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            raise InputError(message) from error
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        printed.seek(0)
        if _UNRAISED_DAMAGE.search(printed.read()):
            raise InputError(message)
