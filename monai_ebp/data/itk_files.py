"""NRRD and MetaImage files, read by ITK."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monai_ebp.data.stored import LPS_TO_RAS, StoredVolume, volume_shape
from monai_ebp.errors import InputError

__all__ = ["itk_planes", "itk_reader", "open_itk_file"]


def itk_reader(path: Path, image_io: str) -> Any:
    """Return a SimpleITK reader that has read the header of `path`, and no voxels yet."""
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise InputError(f"{path}: is cut short, or its header is damaged") from error
    return reader


def itk_planes(reader: Any) -> Iterator[np.ndarray]:
    """Decode the file of an `itk_reader`, and yield its (Y, X) planes."""
    import SimpleITK

    try:
        image = reader.Execute()
    except RuntimeError as error:
        raise InputError(f"{reader.GetFileName()}: its voxels are cut short, damaged or missing") from error
    for plane in SimpleITK.GetArrayViewFromImage(image).reshape(-1, image.GetHeight(), image.GetWidth()):
        yield plane.copy()  # a view would not keep `image` alive


def open_itk_file(path: Path, image_io: str) -> StoredVolume:
    """Check the header of a file that ITK's `image_io` reads."""
    import SimpleITK

    reader = itk_reader(path, image_io)
    channels = [reader.GetNumberOfComponents()] if reader.GetNumberOfComponents() > 1 else []
    size = [*reader.GetSize(), 1][: max(3, reader.GetDimension())]
    shape = volume_shape(str(path), [*size, *channels])
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    voxel_to_lps = np.eye(4)
    voxel_to_lps[:3, :3] = directions[:3, :3] * reader.GetSpacing()[:3]
    voxel_to_lps[:3, 3] = reader.GetOrigin()[:3]
    whole = "integer" in SimpleITK.GetPixelIDValueAsString(reader.GetPixelID())
    return StoredVolume(str(path), shape, LPS_TO_RAS @ voxel_to_lps, whole, itk_planes(reader))
