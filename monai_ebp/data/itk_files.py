"""NRRD and MetaImage files, read by ITK."""

from __future__ import annotations

import itertools
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from monai.data import MetaTensor

from monai_ebp.data.nifti import encode_nifti, has_conflict
from monai_ebp.data.stored import LPS_TO_RAS, StoredImage, itk_affine
from monai_ebp.errors import InputError

__all__ = ["ITK_SUFFIXES", "data_files", "itk_voxel_to_world", "open_itk_file", "text_header", "write_itk_file"]

ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
_ANATOMICAL_SPACE = re.compile(r"(ras|las|lps)t?|(right-anterior|left-anterior|left-posterior)-superior(-time)?")
_META_BYTES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8, "FLOAT": 4, "DOUBLE": 8}
_DAMAGE: tuple[Any, ...] = (RuntimeError, EOFError, FileNotFoundError, isal_zlib.error)
_MOST_HEADER_LINES = 100_000


def open_itk_file(path: Path) -> StoredImage:
    """Read the header of a NRRD or MetaImage file."""
    import SimpleITK

    fields, is_nrrd = text_header(path)[0], _is_nrrd(path)
    with _refusing(f"{path}: is cut short, or its header is damaged"):
        if not is_nrrd and not {"NDims", "DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
            raise EOFError  # ITK would print to the console first
        reader = _reader(path, "NrrdImageIO" if is_nrrd else "MetaImageIO")
    unit = re.match(r'"(m|cm|um)"', fields.get("space units", ""))  # ITK takes any NRRD to be in millimetres
    scale = {"m": 1000.0, "cm": 10.0, "um": 0.001}[unit[1]] if unit else 1.0
    voxel_to_lps = itk_affine(reader.GetDirection(), reader.GetSpacing(), reader.GetOrigin())
    return StoredImage(
        name=str(path),
        shape=reader.GetSize(),
        voxel_to_world=np.diag([scale, scale, scale, 1]) @ LPS_TO_RAS @ voxel_to_lps,
        whole="integer" in SimpleITK.GetPixelIDValueAsString(reader.GetPixelID()),
        slices=_planes(path, reader),
        channels=reader.GetNumberOfComponents(),
        unoriented=_why_nrrd_unoriented(fields) if is_nrrd else _why_meta_unoriented(fields),
    )


def text_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields of a NRRD or MetaImage header, and its length in bytes."""
    fields, pattern = {}, r"([^#:][^:]*):[= ](.*)" if _is_nrrd(path) else r"\s*(\w+)\s*[=:](.*)"
    with path.open("rb") as file:
        for line in itertools.islice(iter(lambda: file.readline(1 << 16), b""), _MOST_HEADER_LINES):
            if match := re.match(pattern, line.decode(errors="surrogateescape")):
                fields[match[1]] = match[2].strip()
            if "ElementDataFile" in fields or (_is_nrrd(path) and not line.strip()):
                break
        return fields, file.tell()


def data_files(path: Path) -> list[Path]:
    """The other files that hold a header's voxels. For a list or a pattern, all beside it that might."""
    fields = text_header(path)[0]
    named = fields.get("ElementDataFile") or fields.get("data file") or fields.get("datafile") or "LOCAL"
    if named.startswith("LIST") or "%" in named:
        return sorted(each for each in path.parent.iterdir() if each.suffix.lower() not in ITK_SUFFIXES)
    return [] if named.upper() == "LOCAL" else [path.parent / named]


def itk_voxel_to_world(image: MetaTensor) -> np.ndarray:
    """Where ITK, and so 3D Slicer, places the file that `image` came from, as a (4, 4) affine to RAS millimetres.

    It is the image's own affine unless that file is a NIfTI whose qform and sform differ. ITK then takes the qform,
    except under an sform with the scanner's code. The rule is not copied here: ITK is asked.
    """
    affine = image.affine.cpu().numpy().reshape(4, 4)
    if not has_conflict(affine, image.meta):
        return affine
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "header.nii")
        path.write_bytes(encode_nifti(np.zeros((2, 2, 2), np.uint8), affine, image.meta, compress=False))
        reader = _reader(path, "NiftiImageIO")
    return LPS_TO_RAS @ itk_affine(reader.GetDirection(), reader.GetSpacing(), reader.GetOrigin())


def write_itk_file(
    image: MetaTensor, path: Path, compress: bool = True, fields: Mapping[str, str] | None = None
) -> None:
    """Write a (1, X, Y, Z) image as NRRD or MetaImage with further header `fields`, at `itk_voxel_to_world`."""
    import SimpleITK

    voxel_to_lps = LPS_TO_RAS @ itk_voxel_to_world(image)
    spacing_mm = np.linalg.norm(voxel_to_lps[:3, :3], axis=0)
    written = SimpleITK.GetImageFromArray(image.as_tensor()[0].cpu().numpy().T)
    written.SetSpacing(spacing_mm.tolist())
    written.SetDirection((voxel_to_lps[:3, :3] / spacing_mm).ravel().tolist())
    written.SetOrigin(voxel_to_lps[:3, 3].tolist())
    for key, text in (fields or {}).items():
        written.SetMetaData(key, text)
    SimpleITK.WriteImage(written, path, compress, compressionLevel=1)


def _is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def _reader(path: Path, image_io: str) -> Any:
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _why_nrrd_unoriented(fields: Mapping[str, str]) -> str:
    """ITK takes any of these to be in LPS."""
    if "space" not in fields or "space directions" not in fields:
        return f"its header names no space{' directions' * ('space' in fields)}"
    return (
        ""
        if _ANATOMICAL_SPACE.fullmatch(fields["space"].lower())
        else f"its space, {fields['space']}, is not anatomical"
    )


def _why_meta_unoriented(fields: Mapping[str, str]) -> str:
    """Without a matrix ITK takes the axes to be what MetaImage calls RAI, whatever letters the header gives."""
    oriented = (
        fields.keys() & {"TransformMatrix", "Orientation", "Rotation"} or fields.get("AnatomicalOrientation") == "RAI"
    )
    return "" if oriented else "its header has no TransformMatrix"


def _planes(path: Path, reader: Any) -> Iterator[np.ndarray]:
    import SimpleITK

    with _refusing(f"{path}: its voxels are cut short, damaged or missing"):
        if not _is_nrrd(path):
            _check_meta_voxels(path, math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
        image = reader.Execute()
    channels = [reader.GetNumberOfComponents()] * (reader.GetNumberOfComponents() > 1)
    for plane in SimpleITK.GetArrayViewFromImage(image).reshape(-1, image.GetHeight(), image.GetWidth(), *channels):
        yield plane.copy()  # a view would not keep `image` alive


def _check_meta_voxels(path: Path, count: int) -> None:
    """ITK's MetaImage reader prints what is wrong with the voxels, and for compressed ones then carries on."""
    (fields, start), files = text_header(path), data_files(path)
    if len(files) > 1 or fields.get("BinaryData", "True").lower() == "false":
        return
    size = count * _META_BYTES.get(re.sub(r"MET_U?|_ARRAY", "", fields["ElementType"]), 1)
    holder, start = (files[0], max(int(fields.get("HeaderSize", 0)), 0)) if files else (path, start)
    if fields.get("CompressedData", "").lower() != "true":
        size -= holder.stat().st_size - start
    else:
        inflater = isal_zlib.decompressobj(47)  # a zlib or a gzip header
        with holder.open("rb") as file:
            file.seek(start)
            while not inflater.eof and (block := file.read(1 << 16)):
                size -= len(inflater.decompress(block))
        size = size if inflater.eof else 1
    if size > 0:
        raise EOFError


@contextmanager
def _refusing(message: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if "allocate memory" in str(error):
            raise MemoryError from error
        raise InputError(message) from error
