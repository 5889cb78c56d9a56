"""Choose the reader for a path or a tensor."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ebp.data.dicom import is_dicom, open_dicom
from monai_ebp.data.itk_files import open_itk_file
from monai_ebp.data.nifti import GEOMETRY_KEY, open_nifti, unit_mm
from monai_ebp.data.stored import LPS_TO_RAS, VOXEL_MM_RANGE, StoredVolume, volume_shape
from monai_ebp.errors import InputError

__all__ = ["PICTURE_SUFFIXES", "VOLUME_SUFFIXES", "Source", "open_volume", "suffix_of", "visible_entries"]

Source = str | os.PathLike[str] | MetaTensor

_IMAGE_IO = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
VOLUME_SUFFIXES = (".nii.gz", ".nii", *_IMAGE_IO)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")


def suffix_of(path: Path, suffixes: Sequence[str]) -> str:
    """The one of the lower-case `suffixes` that the name ends with, in any case, or an empty string."""
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden ones and the litter of macOS archives."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def open_volume(source: Source, series: str | int | None = None) -> StoredVolume:
    """Check the header of a volume file, a DICOM folder or a `MetaTensor`."""
    if isinstance(source, MetaTensor):
        return _open_tensor(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a volume must be a path or a MetaTensor with an affine, not {type(source).__name__}")
    path = Path(source).expanduser()
    if path.is_dir():
        files = [each for each in visible_entries(path) if each.is_file() and is_dicom(each)]
        if not files:
            raise InputError(f"{path}: is a folder with no DICOM files in it")
        return open_dicom(str(path), files, series)
    if not path.stat().st_size:
        raise InputError(f"{path}: is an empty file")
    suffix = suffix_of(path, VOLUME_SUFFIXES)
    if suffix in _IMAGE_IO:
        return open_itk_file(path, _IMAGE_IO[suffix])
    if suffix:
        return open_nifti(path)
    if suffix_of(path, PICTURE_SUFFIXES):
        raise InputError(f"{path}: is a 2D image, not a 3D volume")
    if is_dicom(path):
        return open_dicom(str(path), [path], series)
    raise InputError(f"{path}: is not DICOM, and its name ends in none of {', '.join(VOLUME_SUFFIXES)}")


def _open_tensor(tensor: MetaTensor) -> StoredVolume:
    name = str(tensor.meta.get("filename_or_obj", "the MetaTensor"))
    values = tensor.as_tensor().detach().cpu()
    while values.ndim > 3 and values.shape[0] == 1:
        values = values[0]
    shape = volume_shape(name, values.shape)
    if values.dtype in (torch.bfloat16, torch.float16):
        values = values.float()

    voxel_to_world = tensor.affine.detach().cpu().double().numpy()
    voxel_to_world = voxel_to_world[0] if voxel_to_world.ndim == 3 else voxel_to_world
    voxel_to_world = voxel_to_world[np.ix_([0, 1, 2, -1], [0, 1, 2, -1])]  # trailing axes add rows and columns
    if tensor.meta.get("space") == "LPS":
        voxel_to_world = LPS_TO_RAS @ voxel_to_world
    smallest = np.linalg.norm(voxel_to_world[:3, :3], axis=0).min()
    if not VOXEL_MM_RANGE[0] <= smallest <= VOXEL_MM_RANGE[1]:  # MONAI's readers leave the affine in the file's unit
        voxel_to_world[:3] *= unit_mm(int(tensor.meta.get("xyzt_units", 0)))
    meta = {GEOMETRY_KEY: tensor.meta[GEOMETRY_KEY]} if isinstance(tensor.meta.get(GEOMETRY_KEY), bytes) else {}
    return StoredVolume(
        name, shape, voxel_to_world, not values.is_floating_point(), values.numpy().reshape(shape).T, meta
    )
