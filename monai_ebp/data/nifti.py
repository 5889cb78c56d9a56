"""NIfTI, slice by slice: nibabel parses the header and ISA-L does the gzip.

Where qform and sform disagree, the sform places the anatomy. A result is written with both forms and the spatial
unit of its input, so it lies on the input whichever form a viewer prefers.
"""

from __future__ import annotations

import io
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.analyze import AnalyzeHeader
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from monai_ebp.data.stored import StoredImage
from monai_ebp.errors import InputError

__all__ = ["GEOMETRY_KEY", "encode_nifti", "has_conflict", "header_geometry", "open_nifti", "unit_mm", "voxel_file"]

GEOMETRY_KEY = "nifti_geometry"
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_DAMAGE: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error)
_HEADER_REPAIRS = logging.getLogger(__name__)
_HEADER_REPAIRS.disabled = True  # nibabel logs what it then repairs or raises


def unit_mm(xyzt_units: int) -> float:
    """Millimetres in the spatial unit that a NIfTI header names. No unit means millimetres."""
    return {1: 1000.0, 3: 0.001}.get(xyzt_units & 7, 1.0)


def open_nifti(path: Path) -> StoredImage:
    """Read the header of a NIfTI-1 or NIfTI-2 file, or of a pair of `.hdr` and `.img`."""
    try:
        header = _read_header(path)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        voxel_to_world, meta = header_geometry(header, header.get_best_affine())
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: is cut short or damaged") from error
    except (HeaderDataError, ValueError) as error:
        raise InputError(f"{path}: has a damaged NIfTI header ({error})") from error
    if dtype.kind not in "iuf" and not dtype.names:
        raise InputError(f"{path}: holds complex voxels, not one number a voxel")

    slope, intercept = float(slope or 1), float(intercept or 0)
    whole = dtype.kind != "f" and slope.is_integer() and intercept.is_integer()
    slices = _read_slices(path, header)
    if (slope, intercept) != (1, 0):
        slices = (stored * np.float32(slope) + np.float32(intercept) for stored in slices)
    unoriented = meta.pop("unoriented", "")
    return StoredImage(str(path), shape, voxel_to_world, whole, slices, meta, len(dtype.names or "1"), unoriented)


def header_geometry(header: Any, affine: np.ndarray | None) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a nibabel image's `affine` in millimetres, and the meta that puts a result on the same grid.

    If the image has no orientation, the meta's ``"unoriented"`` says so.
    """
    if not isinstance(header, Nifti1Header):
        lost = {"unoriented": "is in Analyze format"} if isinstance(header, AnalyzeHeader) else {}
        return np.array(affine, float), lost
    scale = np.diag([unit_mm(int(header["xyzt_units"]))] * 3 + [1.0])
    stated = header.get_best_affine()
    if header["qform_code"] == 0 and header["sform_code"] == 0 and (affine is None or np.allclose(affine, stated)):
        return scale @ np.abs(stated), {"unoriented": "has neither qform nor sform"}  # nibabel's stand-in mirrors
    geometry = Nifti1Header()
    for name in _GEOMETRY_FIELDS:
        geometry[name] = header[name]
    return scale @ (stated if affine is None else affine), {GEOMETRY_KEY: geometry.binaryblock}


def has_conflict(voxel_to_world: np.ndarray, meta: Mapping[str, Any]) -> bool:
    """Whether an image lies on the grid of a NIfTI file that has both a qform and an sform, which differ."""
    header = Nifti1Header(meta.get(GEOMETRY_KEY))
    both = (
        header["qform_code"]
        and header["sform_code"]
        and np.allclose(_voxel_to_world(header), voxel_to_world, atol=1e-4)
    )
    return bool(both) and not np.allclose(header.get_qform(), header.get_sform(), rtol=1e-5, atol=1e-7)


def voxel_file(path: Path) -> Path:
    """The `.img` of a pair's `.hdr`. Any other NIfTI file holds its own voxels."""
    stem, found, _ = path.name.lower().rpartition(".hdr")
    if not found or path.name.lower().endswith((".nii", ".nii.gz")):
        return path
    choices = [path.with_name(path.name[: len(stem)] + ending) for ending in (".img", ".img.gz", ".IMG", ".IMG.GZ")]
    return next(filter(Path.exists, choices), choices[0])


def encode_nifti(values: np.ndarray, voxel_to_world: np.ndarray, meta: Mapping[str, Any], compress: bool) -> bytes:
    """Return the file for (X, Y, Z) `values`. Fortran-ordered values are the fastest.

    The input's own geometry fields in `meta` are kept while they still describe `voxel_to_world`.
    """
    header = Nifti1Header(meta.get(GEOMETRY_KEY))
    if GEOMETRY_KEY not in meta or not np.allclose(_voxel_to_world(header), voxel_to_world, atol=1e-4):
        header = Nifti1Header()
        header.set_xyzt_units("mm")
        header.set_qform(voxel_to_world, code="scanner")
        header.set_sform(voxel_to_world, code="scanner")
    header.set_data_shape(values.shape)
    header.set_data_dtype(values.dtype)
    header.set_slope_inter(1, 0)
    buffer = io.BytesIO()
    stream = igzip.IGzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) if compress else buffer
    header.write_to(stream)
    for plane in values.T:
        stream.write(np.ascontiguousarray(plane).data.cast("B"))
    if compress:
        stream.close()
    return buffer.getvalue()


def _open(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"  # browsers and renaming make the extension unreliable
    return igzip.IGzipFile(path, "rb") if gzipped else path.open("rb")


def _read_header(path: Path) -> Nifti1Header:
    with _open(path) as stream:
        block = stream.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            header.check_fix(logger=_HEADER_REPAIRS)
            return header
    if voxel_file(path) != path and AnalyzeHeader.may_contain_header(block):
        raise InputError(f"{path}: is in Analyze format, so left and right are unknown; convert it to NIfTI")
    raise InputError(f"{path}: is cut short, or is not a NIfTI file")


def _voxel_to_world(header: Nifti1Header) -> np.ndarray:
    scale = unit_mm(int(header["xyzt_units"]))
    return np.diag([scale, scale, scale, 1.0]) @ header.get_best_affine()


def _read_slices(path: Path, header: Nifti1Header) -> Iterator[np.ndarray]:
    (columns, rows, *others), dtype, holder = header.get_data_shape(), header.get_data_dtype(), voxel_file(path)
    plane = np.empty((rows, columns, len(dtype.names)), np.uint8) if dtype.names else np.empty((rows, columns), dtype)
    try:
        with _open(holder) as stream:
            stream.seek(max(header.get_data_offset(), header.single_vox_offset * (holder == path)))
            for index in range(math.prod(others)):
                if stream.readinto(plane.view(np.uint8).data.cast("B")) < plane.nbytes:
                    raise InputError(f"{holder}: is cut short after {index} of {math.prod(others)} slices")
                yield plane
            stream.read(1)  # gzip checks its CRC at the end of the stream
    except _DAMAGE as error:
        raise InputError(f"{holder}: is cut short or damaged") from error
