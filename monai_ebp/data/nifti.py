"""NIfTI, slice by slice: nibabel parses the header and ISA-L does the gzip.

Where qform and sform disagree, the sform places the anatomy. A result is written with both forms and the spatial
unit of its input, so it lies on the input whichever form a viewer prefers.
"""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from monai_ebp.data.stored import StoredVolume, volume_shape
from monai_ebp.errors import InputError

__all__ = ["GEOMETRY_KEY", "encode_nifti", "open_nifti", "unit_mm"]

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


def open_nifti(path: Path) -> StoredVolume:
    """Check the header of a NIfTI-1 or NIfTI-2 file."""
    try:
        header = _read_header(path)
        shape = volume_shape(str(path), header.get_data_shape())
        slope, intercept = header.get_slope_inter()
        voxel_to_world = _voxel_to_world(header)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: is cut short or damaged") from error
    except (HeaderDataError, ValueError) as error:
        raise InputError(f"{path}: has a damaged NIfTI header ({error})") from error
    if header["qform_code"] == 0 and header["sform_code"] == 0:
        raise InputError(f"{path}: has neither qform nor sform, so left and right are unknown; set its orientation")
    kind = header.get_data_dtype().kind
    if kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex voxels, not one number a voxel")

    slope, intercept = float(slope or 1), float(intercept or 0)
    whole = kind != "f" and slope.is_integer() and intercept.is_integer()
    slices = _read_slices(path, header, shape)
    if (slope, intercept) != (1, 0):
        slices = (stored * np.float32(slope) + np.float32(intercept) for stored in slices)
    geometry = Nifti1Header()
    for name in _GEOMETRY_FIELDS:
        geometry[name] = header[name]
    return StoredVolume(str(path), shape, voxel_to_world, whole, slices, {GEOMETRY_KEY: geometry.binaryblock})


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
    raise InputError(f"{path}: is cut short, or is not a NIfTI file")


def _voxel_to_world(header: Nifti1Header) -> np.ndarray:
    scale = unit_mm(int(header["xyzt_units"]))
    return np.diag([scale, scale, scale, 1.0]) @ header.get_best_affine()


def _read_slices(path: Path, header: Nifti1Header, shape: tuple[int, int, int]) -> Iterator[np.ndarray]:
    plane = np.empty((shape[1], shape[0]), header.get_data_dtype())
    try:
        with _open(path) as stream:
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            for index in range(shape[2]):
                if stream.readinto(plane.view(np.uint8).data.cast("B")) < plane.nbytes:
                    raise InputError(f"{path}: is cut short after {index} of {shape[2]} slices")
                yield plane
            stream.read(1)  # gzip checks its CRC at the end of the stream
    except _DAMAGE as error:
        raise InputError(f"{path}: is cut short or damaged") from error
