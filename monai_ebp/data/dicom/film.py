"""A radiograph from a DICOM file. Nothing that names the patient leaves this module."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ebp.data.dicom.files import read_header, stored_pixels
from monai_ebp.data.dicom.views import read_view
from monai_ebp.data.fingerprints import digest
from monai_ebp.data.stored import LUMA
from monai_ebp.errors import InputError
from monai_ebp.projection.film import Film

__all__ = ["check_film_shape", "read_dicom_film"]

_MAX_PIXELS = 80_000_000  # four times the largest chest detectors
_USUAL_SOURCE_TO_FILM_MM = 1830.0
_HALF_DEPTH_MM, _HALF_WIDTH_MM = 120.0, 165.0  # of an adult's chest
_COVER_MM = (20.0, 80.0)  # how far a table or bucky may be from its detector
_CROSS_SECTIONS = ("CT", "MR", "PT", "US", "NM")


def check_film_shape(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a header's spatial shape unless it is one 2D image within the size limit."""
    text = " x ".join(map(str, shape))
    if sum(length > 1 for length in shape) > 2:
        raise InputError(f"{name}: is a volume or a series ({text}), not one 2D X-ray; `drr` renders a CT as one")
    if sum(length > 1 for length in shape) < 2 or min(shape) < 1:
        raise InputError(f"{name}: is not a 2D image ({text})")
    if np.prod(shape, dtype=float) > _MAX_PIXELS:
        raise InputError(f"{name}: its header claims {text} pixels, over the size limit of {_MAX_PIXELS:,}")


def read_dicom_film(path: Path) -> Film:
    """Read a film with its rescale and polarity applied, and its magnification corrected. A window is for display."""
    header = read_header(path)
    if "PixelData" not in header:
        raise InputError(f"{path}: holds no image, or is cut short")
    if header.get("Modality") in _CROSS_SECTIONS:
        raise InputError(f"{path}: is a {header.Modality} slice or volume, not an X-ray")
    view = read_view(header)
    if view in ("oblique", "decubitus"):
        raise InputError(f"{path}: its view is {view}; only frontal and lateral views are unprojected")
    check_film_shape(str(path), (int(header.Columns), int(header.Rows), int(header.get("NumberOfFrames") or 1)))

    source_to_film_mm = _positive(header.get("DistanceSourceToDetector"), 300) or _USUAL_SOURCE_TO_FILM_MM
    half_chest_mm = _HALF_WIDTH_MM if view == "lateral" else _HALF_DEPTH_MM
    magnification, reason = _magnification(header, source_to_film_mm, half_chest_mm)
    pixel_mm, note = _pixel_size(header, magnification, reason)
    towards = [str(direction)[:1] for direction in header.get("PatientOrientation") or ()]
    transposed = towards[:1] in (["H"], ["F"])
    flips = tuple(axis for axis, side in enumerate("RH") if side in towards)
    source_depth_mm = source_to_film_mm / magnification * (1 if view == "AP" else -1)
    pixels = torch.from_numpy(_densities(header).astype(np.float32)).T
    patient, shape = str(header.get("PatientID") or "").strip(), header.get("PresentationLUTShape")
    return Film(
        *(str(path), pixels, pixel_mm, note, transposed, flips, source_depth_mm),
        view="frontal" if view in ("PA", "AP") else view,
        patient=patient and digest(ascii(patient).encode()),
        may_be_negative=shape == ("IDENTITY" if header.PhotometricInterpretation == "MONOCHROME1" else "INVERSE"),
    )


def _densities(header: Any) -> np.ndarray:
    from pydicom.pixel_data_handlers.util import apply_color_lut, apply_modality_lut

    (pixels,) = stored_pixels(header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, header)
    if pixels.ndim == 3:
        return pixels @ LUMA
    pixels = apply_modality_lut(pixels, header).astype(np.float64)
    if header.get("PresentationIntentType") == "FOR PROCESSING" and header.get("PixelIntensityRelationship") == "LIN":
        return -np.log(np.maximum(pixels, 1e-3 * pixels.max()))  # detector counts, not yet a picture
    return -pixels if header.PhotometricInterpretation == "MONOCHROME1" else pixels


def _positive(value: Any, least: float = 0.0) -> float | None:
    """A tag's first number, if it has one above ``least``."""
    numbers = np.ravel(np.asarray(value or 0.0, dtype=float))
    return float(numbers[0]) if least < numbers[0] < np.inf else None


def _magnification(header: Any, source_to_film_mm: float, half_chest_mm: float) -> tuple[float, str]:
    """The lungs are half a chest from the detector's cover at least.

    In DX the distance to the patient ends at that cover (PS3.3 C.8.11.5), unless no cover could be so far off.
    """
    factor = _positive(header.get("EstimatedRadiographicMagnificationFactor"), 1)
    to_patient_mm = source_to_film_mm / factor if factor else _positive(header.get("DistanceSourceToPatient"))
    gap_mm = source_to_film_mm - to_patient_mm if to_patient_mm and to_patient_mm > source_to_film_mm / 2 else 0.0
    cover_mm = float(np.clip(gap_mm if header.get("Modality") == "DX" else 0.0, *_COVER_MM))
    lungs_mm = max(gap_mm, cover_mm + half_chest_mm)
    reason = "stated" if lungs_mm > _COVER_MM[0] + half_chest_mm else "assumed"
    return source_to_film_mm / (source_to_film_mm - lungs_mm), reason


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
