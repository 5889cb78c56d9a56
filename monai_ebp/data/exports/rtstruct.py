"""A DICOM RT Structure Set, whose contours hold exactly the centres of the mask's voxels."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from monai.data import MetaTensor
from nibabel.affines import apply_affine
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset, validate_file_meta
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from scipy import ndimage
from skimage.measure import find_contours

from monai_ebp.data.dicom.files import functional_group
from monai_ebp.data.exports.dicom_source import PATIENT_AND_STUDY, SERIES_NUMBER, Frame, headers_by_series
from monai_ebp.data.exports.segment import Segment
from monai_ebp.data.stored import LPS_TO_RAS
from monai_ebp.data.version import package_version

__all__ = ["encode_rtstruct"]

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_CONTOUR_DATA = 0x30060050


def encode_rtstruct(mask: MetaTensor, segments: Sequence[Segment], frames: Sequence[Frame]) -> bytes:
    """The file for a (1, X, Y, Z) mask whose slices lie on `frames`."""
    first, now, uid = frames[0].header, datetime.now(), generate_uid()
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = RTStructureSetStorage, uid
    meta.TransferSyntaxUID = ImplicitVRLittleEndian  # an explicit length cannot hold a long contour
    meta.FileMetaInformationGroupLength = 0  # filled in as it is written
    validate_file_meta(meta)
    structures = FileDataset("", {}, bytes(128), meta, is_implicit_VR=True, is_little_endian=True)
    for key in (*PATIENT_AND_STUDY, "StudyInstanceUID", "FrameOfReferenceUID", "IssuerOfPatientID", "StudyDescription"):
        if key in first:
            structures[key] = first[key]
    series = [
        _item(SeriesInstanceUID=own, ContourImageSequence=[_reference(Frame(header, -1)) for header in headers])
        for own, headers in headers_by_series(frames).items()
    ]
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=series,
    )
    contours = _contours(mask, frames)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the source's non-conforming text, which they quote
        structures.update(
            _item(
                SpecificCharacterSet="ISO_IR 192",
                SOPClassUID=RTStructureSetStorage,
                SOPInstanceUID=uid,
                Modality="RTSTRUCT",
                SeriesInstanceUID=generate_uid(),
                SeriesNumber=SERIES_NUMBER + 1,
                InstanceNumber=1,
                SeriesDescription="monai-ebp structures",
                OperatorsName=None,
                Manufacturer="monai-ebp",
                SoftwareVersions=package_version(),
                StructureSetLabel="monai-ebp",
                StructureSetDate=f"{now:%Y%m%d}",
                StructureSetTime=f"{now:%H%M%S}",
                ApprovalStatus="UNAPPROVED",
                ReferencedFrameOfReferenceSequence=[
                    _item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
                ],
                StructureSetROISequence=[_roi(segment, first.FrameOfReferenceUID) for segment in segments],
                ROIContourSequence=[
                    _item(ReferencedROINumber=value, ROIDisplayColor=list(colour), ContourSequence=contours[value])
                    for _, value, colour, _ in segments
                ],
                RTROIObservationsSequence=[
                    _item(
                        ObservationNumber=value,
                        ReferencedROINumber=value,
                        RTROIInterpretedType="ORGAN",
                        ROIInterpreter=None,
                    )
                    for value in (segment.value for segment in segments)
                ],
            )
        )
        file = io.BytesIO()
        structures.save_as(file)
    return file.getvalue()


def _item(**tags: Any) -> Dataset:
    item = Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item


def _roi(segment: Segment, frame_of_reference: str) -> Dataset:
    return _item(
        ROINumber=segment.value,
        ReferencedFrameOfReferenceUID=frame_of_reference,
        ROIName=segment.name.replace("\\", "/")[:64],
        ROIGenerationAlgorithm="SEMIAUTOMATIC" if segment.changed else "AUTOMATIC",
    )


def _reference(frame: Frame) -> Dataset:
    """A `frame` of number -1 stands for its whole file."""
    image = _item(ReferencedSOPClassUID=frame.header.SOPClassUID, ReferencedSOPInstanceUID=frame.header.SOPInstanceUID)
    if "PerFrameFunctionalGroupsSequence" in frame.header and frame.number >= 0:
        image.ReferencedFrameNumber = frame.number + 1
    return image


def _contours(mask: MetaTensor, frames: Sequence[Frame]) -> dict[int, list[Dataset]]:
    contours: dict[int, list[Dataset]] = {value: [] for value in range(1, 256)}
    pixel_to_lps = LPS_TO_RAS @ mask.affine.cpu().numpy()
    for frame, plane in zip(frames, mask.as_tensor()[0].cpu().numpy().T, strict=True):
        own = frame.header.get("PerFrameFunctionalGroupsSequence", [frame.header])[frame.number]
        pixel_to_lps[:3, 3] = functional_group(frame.header, own, "PlanePositionSequence").ImagePositionPatient
        for value, window in enumerate(ndimage.find_objects(plane), 1):
            for polygon in _polygons(plane[window] == value) if window else ():
                pixels = np.c_[polygon[:, 1] + window[1].start, polygon[:, 0] + window[0].start, 0 * polygon[:, 0]]
                text = "\\".join(f"{mm:.4f}" for mm in apply_affine(pixel_to_lps, pixels).ravel().tolist()).encode()
                contour = _item(ContourImageSequence=[_reference(frame)], ContourGeometricType="CLOSED_PLANAR")
                contour.NumberOfContourPoints = len(polygon)
                # The file names no types, so bytes stand for the numbers that pydicom would check one by one.
                contour.add_new(_CONTOUR_DATA, "OB", text + b" " * (len(text) % 2))
                contours[value].append(contour)
    return contours


def _polygons(inside: np.ndarray) -> Iterator[np.ndarray]:
    """One (row, column) polygon for each region. A hole joins it by a keyhole, which every reader fills alike."""
    regions = ndimage.label(inside)[0]
    for number, window in enumerate(ndimage.find_objects(regions), 1):
        region = np.pad(regions[window] == number, 1)
        polygon, *holes = sorted((ring[:-1] for ring in find_contours(region, 0.5)), key=lambda ring: ring[:, 0].min())
        for hole in holes:
            hole = np.roll(hole, -hole[:, 0].argmin(), 0)
            row, column = hole[0]
            above = np.flatnonzero(~region[: int(row), int(column)])[-1] + 0.5
            at = int(np.flatnonzero((polygon == (above, column)).all(1))[0])
            channel = np.array([[above, column + 0.1], [row, column + 0.1]])  # clear of the voxels' centres
            polygon = np.r_[polygon[: at + 1], channel, hole, hole[:1], channel[::-1], polygon[at:]]
        turns = (np.roll(polygon, 1, 0) + np.roll(polygon, -1, 0) != 2 * polygon).any(1)
        yield polygon[turns] + [window[0].start - 1, window[1].start - 1]
