"""Where the frames of a DICOM file lie, and what they show."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from monai_ebp.data.dicom.files import functional_group, read_header, refusing_damage
from monai_ebp.errors import InputError

__all__ = ["Slice", "read_slices"]

_CT_STORAGE = "1.2.840.10008.5.1.4.1.1.2"  # the enhanced classes add ".1" and ".2"
_HU_TYPES = ("HU", "HOUNS", "US")  # "US" is "unspecified", which some scanners write for HU
_MAPS = {"MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_VALUE_BASED", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"}


@dataclass(frozen=True)
class Slice:
    """One frame of one file.

    Attributes:
        series: its UID, number and description.
        study: the UIDs of its study and frame of reference.
        acquired: sorts slices into the order in which they were taken. It starts with the acquisition's number.
        unusable: why it is not CT in Hounsfield units, as it would follow "is"; empty if it is.
        size: columns and rows.
        position: in LPS millimetres.
        pixel_mm: between rows, then between columns.
        rescale: slope and intercept.
    """

    path: Path
    frame: int
    instance: str
    series: tuple[str, str, str]
    study: tuple[str, str]
    acquired: tuple[int, int, str]
    unusable: str
    size: tuple[int, int]
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_mm: tuple[float, ...]
    rescale: tuple[float, float]

    @property
    def level_mm(self) -> float:
        """Its position along its normal."""
        (a, b, c, d, e, f), (x, y, z) = self.orientation, self.position
        return (b * f - c * e) * x + (c * d - a * f) * y + (a * e - b * d) * z


def read_slices(path: Path) -> tuple[Slice, ...]:
    """The frames of a file that have a place in the patient. Scouts, reports and screenshots have none."""
    status = path.stat()
    return _read_slices(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=2048)  # a series that has just been listed is not parsed again when it is read
def _read_slices(path: Path, version: object) -> tuple[Slice, ...]:
    with refusing_damage(path):
        header = read_header(path)
        storage = str(header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID)
        if "PixelData" not in header:
            if _CT_STORAGE.startswith(storage) or storage.startswith(f"{_CT_STORAGE}."):
                raise InputError(f"{path}: is cut short before the end of its pixels")
            return ()
        if "LOCALIZER" in header.get("ImageType", ()) or header.get("SamplesPerPixel", 1) != 1:
            return ()
        frames = enumerate(header.get("PerFrameFunctionalGroupsSequence") or [header])
        return tuple(each for index, frame in frames if (each := _slice(path, header, index, frame)))


def _slice(path: Path, header: Any, index: int, frame: Any) -> Slice | None:
    position = functional_group(header, frame, "PlanePositionSequence").get("ImagePositionPatient")
    orientation = functional_group(header, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    pixel_mm = functional_group(header, frame, "PixelMeasuresSequence").get("PixelSpacing")
    if not (position and orientation and pixel_mm):
        return None
    rescale = functional_group(header, frame, "PixelValueTransformationSequence")
    content = functional_group(header, frame, "FrameContentSequence")
    uid, number, description, study, reference = (
        "" if header.get(key) is None else str(header.get(key))
        for key in ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "StudyInstanceUID", "FrameOfReferenceUID")
    )
    return Slice(
        path=path,
        frame=index,
        instance=str(header.get("SOPInstanceUID", path)),
        series=(uid, number, description),
        study=(study, reference),
        acquired=(
            int(content.get("FrameAcquisitionNumber") or header.get("AcquisitionNumber") or 0),
            int(content.get("TemporalPositionIndex") or header.get("TemporalPositionIdentifier") or 0),
            str(content.get("FrameAcquisitionDateTime") or header.get("AcquisitionTime") or ""),
        ),
        unusable=_why_unusable(header, str(rescale.get("RescaleType") or "HU")),
        size=(int(header.Columns), int(header.Rows)),
        position=tuple(map(float, position)),
        orientation=tuple(map(float, orientation)),
        pixel_mm=tuple(map(float, pixel_mm)),
        rescale=(float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)),
    )


def _why_unusable(header: Any, unit: str) -> str:
    if (header.get("Modality") or "CT") != "CT":
        return f"{header.Modality}, not CT"
    kind = next(iter(_MAPS.intersection(header.get("ImageType") or ())), "")
    if kind or not unit.upper().startswith(_HU_TYPES):
        return f"a map of {kind or unit} values, such as dual-energy CT gives, not CT in Hounsfield units (HU)"
    return ""
