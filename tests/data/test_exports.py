"""Each export is read back by a library that did not write it, and then by our own reader of labels."""

import io
import zipfile

import highdicom
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import torch
import trimesh
from matplotlib.path import Path as Polygon
from monai.data import MetaTensor
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_ebp.data.exports.formats import Segment, check_source, choose_formats, export
from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.errors import InputError

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
AFFINE = nib.affines.from_matvec(np.diag([-0.75, -1.25, 2.5]), [30, -20, 100])
TILTED = AFFINE.copy()
TILTED[:3, :2] = Rotation.from_euler("x", 15, degrees=True).as_matrix() @ AFFINE[:3, :2]
SEGMENTS = [Segment("right kidney", 2, (60, 200, 255)), Segment("Zyste / ü", 7, (255, 0, 0))]
VALUES = {segment.name: segment.value for segment in SEGMENTS}

LABEL = np.zeros((37, 30, 9), np.uint8)
LABEL[3:20, :18, 1:6], LABEL[6:15, 4:12, 2:4], LABEL[9:11, 6:9, 2] = 2, 0, 2  # an island in a hole, at the edge
LABEL[22:, 15:, 5:] = 7 * (np.random.default_rng(0).random((15, 15, 4)) < 0.7)
HU = LABEL * np.int16(40) - 100


def masked(source, label=LABEL):
    ct = read_ct(source)
    return MetaTensor(torch.from_numpy(label)[None], meta=ct.meta)


@pytest.fixture(params=["plain", "tilted", "zipped", "uid per slice"])
def series(request, tmp_path, write_dicom):
    tags = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"} if request.param != "zipped" else {}
    tags |= {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Sam"}
    files = write_dicom(tmp_path / "ct", HU, TILTED if request.param == "tilted" else AFFINE, **tags)
    headers = [pydicom.dcmread(path) for path in files]
    if request.param == "uid per slice":
        for header in headers:
            header.SeriesInstanceUID = pydicom.uid.generate_uid()
            header.save_as(header.filename)
    if request.param != "zipped":
        return tmp_path / "ct", headers
    with zipfile.ZipFile(tmp_path / "ct.zip", "w") as archive:
        for path in files:
            archive.write(path, f"study/{path.name}")
    return tmp_path / "ct.zip", headers


def read_back(folder, files, mask):
    ((ending, content),) = files.items()
    (folder / ending).write_bytes(content)
    np.testing.assert_array_equal(read_label(folder / ending, mask, VALUES).numpy()[0], LABEL)
    return folder / ending


def test_dicom_seg(tmp_path, series):
    (source, headers), found = series, np.zeros_like(LABEL)
    mask = masked(source)
    seg = pydicom.dcmread(read_back(tmp_path, export("dicom-seg", mask, SEGMENTS, source), mask))
    order = [header.SOPInstanceUID for header in headers]
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        index = order.index(frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID)
        assert frame.PlanePositionSequence[0].ImagePositionPatient == headers[index].ImagePositionPatient
        name = seg.SegmentSequence[frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1].SegmentLabel
        found[..., index] += pixels.T * np.uint8(VALUES[name])
    np.testing.assert_array_equal(found, LABEL)
    assert seg.PatientName == "Müller^Sam"
    assert {each.SeriesInstanceUID for each in seg.ReferencedSeriesSequence} == {h.SeriesInstanceUID for h in headers}
    assert seg.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue == "64033007"


def test_rtstruct(tmp_path, series):
    (source, headers), found = series, np.zeros_like(LABEL)
    mask = masked(source)
    structures = pydicom.dcmread(read_back(tmp_path, export("rtstruct", mask, SEGMENTS, source), mask))
    order, centres = [header.SOPInstanceUID for header in headers], np.argwhere(np.ones(LABEL.shape[:2]))
    for roi, contours in zip(structures.StructureSetROISequence, structures.ROIContourSequence, strict=True):
        for contour in contours.ContourSequence:
            index = order.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
            points = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3))
            voxels = nib.affines.apply_affine(np.linalg.inv(LPS @ mask.affine.numpy()), points)
            np.testing.assert_allclose(voxels[:, 2], index, atol=1e-3)
            found[..., index][Polygon(voxels[:, :2]).contains_points(centres).reshape(37, 30)] = VALUES[roi.ROIName]
    np.testing.assert_array_equal(found, LABEL)
    assert structures.PatientName == "Müller^Sam"
    assert structures.ROIContourSequence[0].ROIDisplayColor == [60, 200, 255]


def test_both_dicom_formats_refer_to_the_frames_of_an_enhanced_ct(tmp_path, write_enhanced):
    source = write_enhanced(tmp_path / "ct.dcm", HU, AFFINE)
    mask = masked(source)
    for name in ("rtstruct", "dicom-seg"):
        path = read_back(tmp_path, export(name, mask, SEGMENTS, source), mask)
    frames = highdicom.seg.segread(path).get_pixels_by_source_frame(
        pydicom.dcmread(source).SOPInstanceUID, [9 - 2], assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(frames[0, ..., 0].T, LABEL[..., 2] == 2)


def test_seg_nrrd(tmp_path):
    mask = masked(nib.Nifti1Image(HU, TILTED))
    values, header = nrrd.read(str(read_back(tmp_path, export("seg.nrrd", mask, SEGMENTS, None), mask)))
    np.testing.assert_array_equal(values, LABEL)
    np.testing.assert_allclose(
        np.c_[header["space directions"].T, header["space origin"]], (LPS @ TILTED)[:3], atol=1e-5
    )
    assert [header[key] for key in ("Segment0_Name", "Segment1_LabelValue", "Segment1_Color")] == [
        "right kidney",
        "7",
        "1 0 0",
    ]


def meshes(label, affine):
    files = export("stl", masked(nib.Nifti1Image(label * np.int16(40) - 100, affine), label), SEGMENTS, None)
    return {name: trimesh.load_mesh(io.BytesIO(content), "stl") for name, content in files.items()}


@pytest.mark.parametrize("affine", [TILTED, AFFINE @ np.diag([-1, 1, 1, 1])], ids=["tilted", "left-handed"])
def test_stl_is_closed_and_holds_the_masks_volume_in_its_place(affine):
    found = meshes(LABEL, affine)
    assert list(found) == ["right_kidney.stl", "Zyste_ü.stl"]
    for mesh, value in zip(found.values(), VALUES.values(), strict=True):
        assert mesh.is_volume
        assert mesh.volume == pytest.approx((value == LABEL).sum() * abs(np.linalg.det(affine)), rel=0.01)
        centre = nib.affines.apply_affine(LPS @ affine, ndimage.center_of_mass(value == LABEL))
        np.testing.assert_allclose(mesh.center_mass, centre, atol=0.5)


def test_stl_of_a_sphere_in_thick_slices_is_smooth():
    offsets = (np.indices((50, 50, 14)).T - [24.5, 24.5, 6.3]) * [1, 1, 4]
    (mesh,) = meshes(np.uint8(2) * (np.linalg.norm(offsets, axis=-1).T < 20), np.diag([1.0, 1, 4, 1])).values()
    assert np.abs(np.linalg.norm(mesh.vertices - mesh.center_mass, axis=1) - 20).max() < 1.5
    assert mesh.area == pytest.approx(4 * np.pi * 20**2, rel=0.04)


def test_unknown_formats_and_dicom_formats_without_dicom_are_refused():
    assert choose_formats("STL, dicom_seg") == ["dicom-seg", "stl"]
    with pytest.raises(InputError, match="unknown format 'obj'; choose from: dicom-seg"):
        choose_formats(["obj"])
    with pytest.raises(InputError, match=r"a\.nii: is no DICOM CT series"):
        check_source(["stl", "rtstruct"], "a.nii")
