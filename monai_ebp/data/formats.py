"""Choose the reader for a path, a part of a folder or archive, or an image in memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ebp.data.archives import is_zip, unpacked
from monai_ebp.data.dicom.files import is_dicom
from monai_ebp.data.dicom.series import choose_stack, open_stack
from monai_ebp.data.dicom.stacks import Stack
from monai_ebp.data.images import from_library
from monai_ebp.data.itk_files import ITK_SUFFIXES, open_itk_file
from monai_ebp.data.nifti import GEOMETRY_KEY, open_nifti, unit_mm
from monai_ebp.data.search import Kind, Search
from monai_ebp.data.sources import Selection, Source, source_files
from monai_ebp.data.stored import LPS_TO_RAS, VOXEL_MM_RANGE, StoredImage
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from monai_ebp.errors import InputError

__all__ = ["find_stack", "on_disk", "open_file", "open_volume", "tensor_affine"]


@contextmanager
def open_volume(source: Source, series: str | int | None = None) -> Iterator[StoredImage]:
    """Check the header of one 3D volume. Its slices can be read within the block."""
    source = from_library(source)
    if isinstance(source, MetaTensor):
        yield _open_tensor(source)
        return
    if not isinstance(source, str | os.PathLike | Selection):
        kinds = "a path or a MetaTensor with an affine, or an itk, SimpleITK or nibabel image"
        raise InputError(f"a volume must be {kinds}, not {type(source).__name__}")
    with on_disk(source, "ct", series) as part:
        if part.path.is_file() and suffix_of(part.path, VOLUME_SUFFIXES):
            stored = open_file(part.path)
        else:
            stored = open_stack(str(part), find_stack(part, series))
        stored.check_volume()
        yield stored
    stored.name = str(source if isinstance(source, Selection) else Path(source).expanduser())


def open_file(path: Path) -> StoredImage:
    """Read the header of a NIfTI, NRRD or MetaImage file, be it a volume or a film."""
    return open_itk_file(path) if suffix_of(path, ITK_SUFFIXES) else open_nifti(path)


@contextmanager
def on_disk(
    source: str | os.PathLike[str] | Selection, kind: Kind, series: str | int | None = None
) -> Iterator[Selection]:
    """Yield where one image's files are. Those in a zip archive are unpacked for the time of the block."""
    part = source if isinstance(source, Selection) else Selection(Path(source).expanduser())
    try:
        if not part.path.is_dir() and not part.path.stat().st_size:
            raise InputError(f"{part.path}: is an empty file")
        if not is_zip(part.path):
            yield (
                part
                if isinstance(source, Selection) or not part.path.is_dir()
                else _only_image(part.path, kind, series)
            )
        elif not isinstance(source, Selection):
            with unpacked(part.path) as root:
                yield _only_image(root, kind, series)
        else:
            members = [PurePosixPath(member) for member in part.members]
            with unpacked(part.path, lambda file: any(_belongs(file, member) for member in members)) as root:
                yield replace(part, path=root, label="") if part.key else Selection(root / part.members[0])
    except OSError as error:
        raise InputError(f"{error.filename or part.path}: cannot be read: {error.strerror or error}") from error


def find_stack(part: Selection, series: str | int | None = None) -> Stack:
    """The one DICOM acquisition that `on_disk` has located."""
    if part.path.is_dir():
        os.listdir(part.path)  # fails with the cause, if the folder is closed to this user
    elif suffix_of(part.path, PICTURE_SUFFIXES):
        raise InputError(f"{part.path}: is a 2D image, not a 3D volume")
    files = [path for path in source_files(part) if is_dicom(path)]
    if not files and part.path.is_dir():
        raise InputError(f"{part.path}: holds no DICOM files and none ending in {', '.join(VOLUME_SUFFIXES)}")
    if not files:
        raise InputError(f"{part.path}: is not DICOM, and its name ends in none of {', '.join(VOLUME_SUFFIXES)}")
    return choose_stack(str(part), files, series, part.key)


def tensor_affine(tensor: MetaTensor) -> np.ndarray:
    """A tensor's (4, 4) affine to RAS, whatever its batch, its count of axes and its space."""
    given = tensor.affine.detach().cpu().double().numpy()
    given = given[0] if given.ndim == 3 else given
    axes, affine = min(len(given) - 1, 3), np.eye(4)
    affine[:axes, :axes], affine[:axes, 3] = given[:axes, :axes], given[:axes, -1]
    return LPS_TO_RAS @ affine if tensor.meta.get("space") == "LPS" else affine


def _belongs(file: PurePosixPath, member: PurePosixPath) -> bool:
    """A detached header needs the files beside it."""
    detached = bool(suffix_of(Path(member), (".hdr", ".hdr.gz", ".mhd", ".nhdr")))
    return member in (file, file.parent) or (detached and file.parent == member.parent)


def _only_image(folder: Path, kind: Kind, series: str | int | None) -> Selection:
    """A folder's own DICOM files if it has any, and otherwise the one image under it."""
    if kind == "ct" and any(is_dicom(path) for path in source_files(folder)):
        return Selection(folder)
    found = [each if isinstance(each, Selection) else Selection(each) for each in Search(kind, series).images(folder)]
    if len(found) > 1:
        raise InputError(f"{folder}: holds {len(found)} cases; give one, or choose a DICOM series with `series`")
    return found[0] if found else Selection(folder)


def _open_tensor(tensor: MetaTensor) -> StoredImage:
    values = tensor.as_tensor().detach().cpu()
    while values.ndim > 3 and values.shape[0] == 1:
        values = values[0]
    if values.dtype in (torch.bfloat16, torch.float16):
        values = values.float()
    voxel_to_world = tensor_affine(tensor)
    smallest = np.linalg.norm(voxel_to_world[:3, :3], axis=0).min()
    if not VOXEL_MM_RANGE[0] <= smallest <= VOXEL_MM_RANGE[1]:  # MONAI's readers leave the affine in the file's unit
        voxel_to_world[:3] *= unit_mm(int(tensor.meta.get("xyzt_units", 0)))
    meta = {GEOMETRY_KEY: tensor.meta[GEOMETRY_KEY]} if isinstance(tensor.meta.get(GEOMETRY_KEY), bytes) else {}
    name = str(tensor.meta.get("filename_or_obj", "the MetaTensor"))
    stored = StoredImage(name, values.shape, voxel_to_world, not values.is_floating_point(), (), meta)
    stored.unoriented = tensor.meta.get("unoriented", "")
    stored.check_volume()
    stored.slices = values.numpy().reshape(stored.shape).T
    return stored
