"""A radiograph from a DICOM file. Only its pixels and its geometry leave this module."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ebp.data.dicom.files import read_header, stored_pixels
from monai_ebp.data.stored import LUMA
from monai_ebp.errors import InputError
from monai_ebp.projection.film import Film

__all__ = ["check_film_shape", "read_dicom_film"]

_MAX_PIXELS = 80_000_000  # four times the largest chest detectors
_USUAL_SOURCE_TO_FILM_MM = 1830.0
_LUNGS_TO_FILM_MM = 140.0  # half a chest, and the cover of the detector
_CROSS_SECTIONS = ("CT", "MR", "PT", "US", "NM")
_SIDE_VIEWS = ("LL", "RL", "LAT", "LATERAL")


def check_film_shape(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a header's spatial shape unless it is one 2D image within the size limit."""
    text = " x ".join(map(str, shape))
    if sum(length > 1 for length in shape) > 2:
        raise InputError(f"{name}: is a volume or a series ({text}), not one 2D X-ray; `drr` renders a CT as a film")
    if sum(length > 1 for length in shape) < 2 or min(shape) < 1:
        raise InputError(f"{name}: is not a 2D image ({text})")
    if np.prod(shape, dtype=float) > _MAX_PIXELS:
        raise InputError(f"{name}: its header claims {text} pixels, over the size limit of {_MAX_PIXELS:,}")


def read_dicom_film(path: Path) -> Film:
    """Read a frontal film with its rescale, window and polarity applied, and its magnification corrected."""
    header = read_header(path)
    if "PixelData" not in header:
        raise InputError(f"{path}: holds no image, or is cut short")
    if header.get("Modality") in _CROSS_SECTIONS:
        raise InputError(f"{path}: is a {header.Modality} slice or volume, not an X-ray")
    view = str(header.get("ViewPosition", "")).upper()
    if view in _SIDE_VIEWS:
        raise InputError(f"{path}: is a lateral view ({view}), not a frontal film")
    check_film_shape(str(path), (int(header.Columns), int(header.Rows), int(header.get("NumberOfFrames") or 1)))

    source_to_film_mm = _positive(header.get("DistanceSourceToDetector"), 300) or _USUAL_SOURCE_TO_FILM_MM
    magnification, reason = _magnification(header, source_to_film_mm)
    pixel_mm, note = _pixel_size(header, magnification, reason)
    towards = [str(direction)[:1] for direction in header.get("PatientOrientation") or ()]
    transposed = towards[:1] in (["H"], ["F"])
    flips = tuple(axis for axis, side in enumerate("RH") if side in towards)
    source_depth_mm = source_to_film_mm / magnification * (1 if view == "AP" else -1)
    pixels = torch.from_numpy(_shown_pixels(header).astype(np.float32)).T
    return Film(str(path), pixels, pixel_mm, note, transposed, flips, source_depth_mm)


def _shown_pixels(header: Any) -> np.ndarray:
    from pydicom.pixel_data_handlers.util import apply_color_lut, apply_modality_lut, apply_voi_lut

    (pixels,) = stored_pixels(header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, header)
    if pixels.ndim == 3:
        return pixels @ LUMA
    pixels = apply_modality_lut(pixels, header).astype(np.float64)
    if header.get("PresentationIntentType") == "FOR PROCESSING" and header.get("PixelIntensityRelationship") == "LIN":
        return -np.log(np.maximum(pixels, 1e-3 * pixels.max()))  # detector counts, not yet a picture
    if header.get("VOILUTSequence"):
        pixels = apply_voi_lut(pixels.round().astype(np.int64), header).astype(np.float64)
    elif _positive(header.get("WindowWidth"), 1) and header.get("WindowCenter") is not None:
        pixels = apply_voi_lut(pixels, header)
    return -pixels if header.PhotometricInterpretation == "MONOCHROME1" else pixels


def _positive(value: Any, least: float = 0.0) -> float | None:
    """A tag's first number, if it has one above ``least``."""
    numbers = np.ravel(np.asarray(value or 0.0, dtype=float))
    return float(numbers[0]) if least < numbers[0] < np.inf else None


def _magnification(header: Any, source_to_film_mm: float) -> tuple[float, str]:
    """Many units state the distance to the detector's cover as the patient's; lungs cannot be that close."""
    stated = _positive(header.get("EstimatedRadiographicMagnificationFactor"))
    source_to_patient_mm = _positive(header.get("DistanceSourceToPatient"))
    for factor in (stated, source_to_patient_mm and source_to_film_mm / source_to_patient_mm):
        if factor and source_to_film_mm * (1 - 1 / factor) >= _LUNGS_TO_FILM_MM / 2:
            return factor, "stated"
    return source_to_film_mm / (source_to_film_mm - _LUNGS_TO_FILM_MM), "assumed"


def _pixel_size(header: Any, magnification: float, reason: str) -> tuple[tuple[float, float] | None, str]:
    sizes = {}
    for tag in ("ImagerPixelSpacing", "PixelSpacing", "NominalScannedPixelSpacing"):
        between = np.ravel(np.asarray(header.get(tag) or 0.0, dtype=float))
        if len(between) == 2 and (between > 0).all():
            sizes[tag] = (float(between[1]), float(between[0]))  # DICOM lists the spacing of rows first
    if not sizes:
        return None, "the DICOM header's pixel spacing is missing or zero"
    tag, (column_mm, row_mm) = next(iter(sizes.items()))
    in_patient = sizes.get("PixelSpacing")
    if in_patient and (header.get("PixelSpacingCalibrationType") or not np.allclose(in_patient, sizes[tag], rtol=1e-3)):
        return in_patient, "DICOM PixelSpacing, already calibrated to the patient"
    note = f"DICOM {tag}, corrected for the {reason} magnification of {magnification:.3f}"
    return (column_mm / magnification, row_mm / magnification), note
