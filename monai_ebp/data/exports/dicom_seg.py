"""A DICOM Segmentation object, made by highdicom."""

from __future__ import annotations

import copy
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.data import MetaTensor
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid
from skimage.color import rgb2lab

from monai_ebp.data.exports.dicom_source import SERIES_NUMBER, Frame, headers_by_series
from monai_ebp.data.exports.segment import Segment
from monai_ebp.data.labels.names import structure_key
from monai_ebp.data.version import package_version
from monai_ebp.errors import InputError

__all__ = ["encode_dicom_seg"]

_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_SIDES = {"right": Code("24028007", "SCT", "Right"), "left": Code("7771000", "SCT", "Left")}
_SNOMED = {
    "Spleen": "78961009",
    "Kidney": "64033007",
    "Liver": "10200004",
    "Gallbladder": "28231008",
    "Esophagus": "32849002",
    "Stomach": "69695003",
    "Aorta": "15825003",
    "Inferior vena cava": "64131007",
    "Portal vein and splenic vein": "110765007",
    "Pancreas": "15776009",
    "Adrenal gland": "23451007",
    "Lung": "39607008",
    "Heart": "80891009",
}
_CODES = {structure_key(name): Code(value, "SCT", name) for name, value in _SNOMED.items()}


def encode_dicom_seg(mask: MetaTensor, segments: Sequence[Segment], frames: Sequence[Frame]) -> bytes:
    """The file for a (1, X, Y, Z) mask whose slices lie on `frames`. It is binary, which every viewer reads."""
    import highdicom

    by_series = headers_by_series(frames)
    sources = [copy.deepcopy(header) for headers in by_series.values() for header in headers]
    if len(sources) > 1 and len(sources) != len(frames):
        raise InputError("a DICOM SEG cannot refer to a scan in several multi-frame files; use rtstruct or seg.nrrd")
    numbers = np.zeros(256, np.uint8)
    numbers[[segment.value for segment in segments]] = range(1, len(segments) + 1)
    order = {header.SOPInstanceUID: index for index, header in enumerate(sources)}
    planes = np.zeros((len(sources) * int(sources[0].get("NumberOfFrames") or 1), *mask.shape[2:0:-1]), np.uint8)
    for frame, plane in zip(frames, mask.as_tensor()[0].cpu().numpy().T, strict=True):
        planes[order[frame.header.SOPInstanceUID] + frame.number] = numbers[plane]
    for header in sources:  # highdicom wants one series, and geometry that is equal to the last digit
        for key in ("SeriesInstanceUID", "ImageOrientationPatient", "PixelSpacing"):
            if key in sources[0]:
                header[key] = sources[0][key]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the source's non-conforming text, which they quote
        seg = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=planes,
            segmentation_type="BINARY",
            segment_descriptions=[_describe(number, segment) for number, segment in enumerate(segments, 1)],
            series_instance_uid=generate_uid(),
            series_number=SERIES_NUMBER,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer="monai-ebp",
            manufacturer_model_name="monai-ebp",
            software_versions=package_version(),
            device_serial_number="0",
            series_description="monai-ebp segmentation",
        )
        seg.SpecificCharacterSet = "ISO_IR 192"
        seg.ReferencedSeriesSequence = [_series_reference(uid, headers) for uid, headers in by_series.items()]
        file = io.BytesIO()
        seg.save_as(file)
    return file.getvalue()


def _describe(number: int, segment: Segment) -> Any:
    import highdicom

    words = structure_key(segment.name)
    code = _CODES.get(words.difference(_SIDES))
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.name.replace("\\", "/")[:64],
        segmented_property_category=_ANATOMY if code else _TISSUE,
        segmented_property_type=code or _TISSUE,
        algorithm_type="SEMIAUTOMATIC" if segment.changed else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "monai-ebp", _ARTIFICIAL_INTELLIGENCE, package_version()
        ),
    )
    lab = rgb2lab(np.array(segment.colour, np.uint8))
    description.RecommendedDisplayCIELabValue = list(highdicom.color.CIELabColor(*lab.tolist()).value)
    if code and (sides := [highdicom.sr.CodedConcept.from_code(_SIDES[side]) for side in words & _SIDES.keys()]):
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = sides
    return description


def _series_reference(uid: str, headers: Sequence[Any]) -> Dataset:
    series = Dataset()
    series.SeriesInstanceUID, series.ReferencedInstanceSequence = uid, [Dataset() for _ in headers]
    for instance, header in zip(series.ReferencedInstanceSequence, headers, strict=True):
        instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = header.SOPClassUID, header.SOPInstanceUID
    return series
