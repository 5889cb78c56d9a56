"""A CT series from DICOM files: pydicom reads the headers, and ITK decodes and rescales the pixels.

Slices are ordered and placed by their positions alone, so file names do not matter and gantry tilt becomes a
sheared affine. Nothing else from the headers leaves this module.
"""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from monai_ebp.data.itk_files import itk_planes, itk_reader
from monai_ebp.data.stored import LPS_TO_RAS, StoredVolume, volume_shape
from monai_ebp.errors import InputError

__all__ = ["is_dicom", "open_dicom"]

_CT_STORAGE = "1.2.840.10008.5.1.4.1.1.2"  # the enhanced classes add ".1" and ".2"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_POSITION_TOLERANCE = 0.1  # of the distance between slices; scanners round positions


@dataclass(frozen=True)
class _Slice:
    path: Path
    frame: int
    instance: str
    series: tuple[str, str, str]  # UID, number, description
    modality: str
    size: tuple[int, int]  # columns, rows
    position: tuple[float, ...]  # LPS millimetres
    orientation: tuple[float, ...]
    pixel_mm: tuple[float, ...]  # between rows, between columns
    rescale: tuple[float, float]


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM by its extension or, since many have none, by its first bytes."""
    if path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    with path.open("rb") as file:
        start = file.read(132)
    without_preamble = start[:2] == b"\x08\x00" and start[3:4] == b"\x00" and path.suffix.lower() != ".raw"
    return start[128:] == b"DICM" or without_preamble


def open_dicom(name: str, files: Sequence[Path], series: str | int | None = None) -> StoredVolume:
    """Find the one CT series in `files`, passing over scouts, reports and screenshots, and check that it is whole.

    Args:
        name: what error messages call the series.
        files: DICOM files in any order.
        series: the number, UID or description of the series to take, if there are several.
    """
    slices = _choose_series(name, [each for path in files for each in _read_slices(path)], series)
    first = slices[0]
    for each in slices:
        same_plane = np.allclose([*each.orientation, *each.pixel_mm], [*first.orientation, *first.pixel_mm], atol=1e-3)
        if each.size != first.size or not same_plane:
            raise InputError(f"{name}: {each.path.name} and {first.path.name} differ in size or orientation")
    shape = volume_shape(name, (*first.size, len(slices)))

    along_row, along_column = np.reshape(first.orientation, (2, 3))
    normal = np.cross(along_row, along_column)
    slices.sort(key=lambda each: float(normal @ each.position))
    positions = np.array([each.position for each in slices])
    voxel_to_lps = np.eye(4)
    voxel_to_lps[:3, 0] = along_row * first.pixel_mm[1]
    voxel_to_lps[:3, 1] = along_column * first.pixel_mm[0]
    voxel_to_lps[:3, 2] = _slice_step(name, positions)
    voxel_to_lps[:3, 3] = positions[0]
    whole = all(number.is_integer() for each in slices for number in each.rescale)
    return StoredVolume(name, shape, LPS_TO_RAS @ voxel_to_lps, whole, _decode(slices))


def _read_slices(path: Path) -> list[_Slice]:
    import pydicom

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about non-conforming text, which they quote
            return _slices_of(path, pydicom.dcmread(path, defer_size=1024, force=True))
    except (InputError, PermissionError):
        raise
    except Exception as error:  # pydicom raises many kinds of error on a broken file
        raise InputError(f"{path}: is cut short or damaged") from error


def _slices_of(path: Path, header: Any) -> list[_Slice]:
    storage = str(header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID)
    pixels = next((element for element in header.values() if element.tag == 0x7FE00010), None)
    if pixels is None:
        if _CT_STORAGE.startswith(storage) or storage.startswith(f"{_CT_STORAGE}.") or not len(header):
            raise InputError(f"{path}: is cut short before the end of its pixels")
        return []
    deflated = header.file_meta.get("TransferSyntaxUID") == "1.2.840.10008.1.2.1.99"
    if pixels.length != _UNDEFINED_LENGTH and not deflated and pixels.value_tell + pixels.length > path.stat().st_size:
        raise InputError(f"{path}: is cut short before the end of its pixels")
    if "LOCALIZER" in header.get("ImageType", ()) or header.get("SamplesPerPixel", 1) != 1:
        return []

    slices = []
    for frame, own in enumerate(header.get("PerFrameFunctionalGroupsSequence") or [header]):
        places = [own, *header.get("SharedFunctionalGroupsSequence", [])]
        position = _find(header, places, "PlanePositionSequence").get("ImagePositionPatient")
        orientation = _find(header, places, "PlaneOrientationSequence").get("ImageOrientationPatient")
        pixel_mm = _find(header, places, "PixelMeasuresSequence").get("PixelSpacing")
        rescale = _find(header, places, "PixelValueTransformationSequence")
        if position and orientation and pixel_mm:
            uid, number, description = (
                str(header.get(key, "")) for key in ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription")
            )
            slices.append(
                _Slice(
                    path=path,
                    frame=frame,
                    instance=str(header.get("SOPInstanceUID", path)),
                    series=(uid, number, description),
                    modality=str(header.get("Modality") or "CT"),
                    size=(int(header.Columns), int(header.Rows)),
                    position=tuple(map(float, position)),
                    orientation=tuple(map(float, orientation)),
                    pixel_mm=tuple(map(float, pixel_mm)),
                    rescale=(float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)),
                )
            )
    if len({each.rescale for each in slices}) > 1:
        raise InputError(f"{path}: its frames differ in rescale slope or intercept; convert it to NIfTI")
    return slices


def _find(header: Any, places: Sequence[Any], group: str) -> Any:
    """Enhanced CT keeps in functional groups what classic CT keeps at the top of the header."""
    return next((place.get(group)[0] for place in places if place.get(group)), header)


def _choose_series(name: str, slices: Sequence[_Slice], series: str | int | None) -> list[_Slice]:
    found: dict[str, list[_Slice]] = defaultdict(list)
    for each in {(each.instance, each.position): each for each in slices}.values():  # a copied file counts once
        found[each.series[0]].append(each)
    stacks = [stack for stack in map(_without_key_images, found.values()) if len(stack) > 1]
    if not stacks:
        raise InputError(f"{name}: holds a 2D image, scout or report, not a 3D volume; give a CT series' folder")
    scans = [stack for stack in stacks if stack[0].modality == "CT"]
    if not scans:
        raise InputError(f"{name}: is {stacks[0][0].modality}, not CT")
    chosen = [stack for stack in scans if series is None or str(series) in stack[0].series]
    if len(chosen) == 1:
        return chosen[0]
    numbered = len({stack[0].series[1] for stack in scans} - {""}) == len(scans)
    choices = ", ".join(sorted(f"{stack[0].series[1 if numbered else 0]} ({len(stack)} slices)" for stack in scans))
    if not chosen:
        raise InputError(f"{name}: has no series {series}; it has {choices}")
    raise InputError(f"{name}: holds several series; choose one with the `series` option: {choices}")


def _without_key_images(stack: list[_Slice]) -> list[_Slice]:
    """Drop the lone overview picture, in another plane, that scanners put into a reformatted series."""
    planes = [tuple(np.round(each.orientation, 1)) for each in stack]
    counts = Counter(planes)
    return [each for each, plane in zip(stack, planes, strict=True) if counts[plane] > 1]


def _slice_step(name: str, positions: np.ndarray) -> np.ndarray:
    """The vector from one slice to the next, which must be the same throughout."""
    gaps_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps_mm.min() < 1e-3:
        raise InputError(f"{name}: has several slices at one position, as a time series does; give one phase")
    step = (positions[-1] - positions[0]) / len(gaps_mm)
    drift_mm = np.linalg.norm(positions - positions[0] - np.arange(len(positions))[:, None] * step, axis=1)
    if drift_mm.max() > _POSITION_TOLERANCE * np.linalg.norm(step):
        raise InputError(
            f"{name}: has missing slices or uneven spacing: slices are {gaps_mm.min():.3g} mm apart, "
            f"but {gaps_mm.max():.3g} mm after slice {gaps_mm.argmax() + 1} of {len(positions)}"
        )
    return step


def _decode(slices: Sequence[_Slice]) -> Iterator[np.ndarray]:
    @lru_cache(maxsize=1)
    def frames(path: Path) -> list[np.ndarray]:
        return list(itk_planes(itk_reader(path, "GDCMImageIO")))

    for each in slices:
        yield frames(each.path)[each.frame]
