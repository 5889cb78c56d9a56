"""Labels whose structures have names, as other programs write them."""

import json

import highdicom
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
from pydicom.sr.coding import Code
from pydicom.uid import RTStructureSetStorage, generate_uid

from monai_ebp.data.tasks import task_cases
from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.errors import InputError
from monai_ebp.transforms.loading import LoadCTd

AFFINE = nib.affines.from_matvec(np.diag([-2.0, -2.0, 3.0]), [30, -20, 100])
VALUES = {"left kidney": 3, "tumour": 5, "spleen": 1}
MASKS = {name: np.zeros((21, 18, 6), bool) for name in ("tumour", "Kidney_L", "BODY")}
MASKS["tumour"][5:7, 5:8, 2], MASKS["Kidney_L"][3:12, 2:10, 1:4], MASKS["BODY"][1:-1, 1:-1] = True, True, True
EXPECTED = np.where(MASKS["tumour"], 5, 3 * MASKS["Kidney_L"])
HU = MASKS["BODY"] * np.int16(1000) - 1000
STUDY = dict.fromkeys(("PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"))
STUDY |= {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4", "SliceThickness": 3}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def seg(kind):
    def write(stem, files):
        tissue, masks = Code("85756007", "SCT", "Tissue"), np.stack(list(MASKS.values())).T
        pixels = {"BINARY": masks, "FRACTIONAL": masks * 0.8 + 0.1, "LABELMAP": 3 - masks.sum(-1, np.uint8) + 1}[kind]
        pixels = pixels * masks.any(-1) if kind == "LABELMAP" else pixels
        segments = [
            highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(MASKS, 1)
        ]
        sources, ids = [pydicom.dcmread(path) for path in files], (generate_uid(), 9, generate_uid(), 1)
        highdicom.seg.Segmentation(sources, pixels, kind, segments, *ids, *"abcd").save_as(f"{stem}_seg.dcm")

    return write


def rtstruct(stem, files, shift_mm=0):
    def box(mask, index):
        low, high = np.argwhere(mask[..., index]).min(0) - 0.5, np.argwhere(mask[..., index]).max(0) + 0.5
        corners = [[*low, index], [low[0], high[1], index], [*high, index], [high[0], low[1], index]]
        points = nib.affines.apply_affine(AFFINE, corners) * [-1, -1, 1] + [0, 0, shift_mm]
        return item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.ravel().tolist())

    rois = [item(ROINumber=number, ROIName=name) for number, name in enumerate(MASKS, 11)]
    contours = [
        item(ReferencedROINumber=number, ContourSequence=[box(mask, k) for k in np.flatnonzero(mask.any((0, 1)))])
        for number, mask in enumerate(MASKS.values(), 11)
    ]
    header = item(SOPClassUID=RTStructureSetStorage, SOPInstanceUID=generate_uid(), Modality="RTSTRUCT")
    header.StructureSetROISequence, header.ROIContourSequence = rois, contours
    header.save_as(f"{stem}.dcm", implicit_vr=True, little_endian=True, enforce_file_format=True)


def mask_folder(stem, files):
    stem.mkdir()
    for name, mask in {**MASKS, "spleen": MASKS["BODY"] & False}.items():
        turned = nib.Nifti1Image(mask.astype(np.uint8), AFFINE).as_reoriented([[0, -1], [1, -1], [2, 1]])
        turned.to_filename(stem / f"{name.replace('Kidney_L', 'kidney_left')}.nii.gz")


def slicer_layers(stem, files):
    header = {"space": "right-anterior-superior", "space origin": AFFINE[:3, 3], "kinds": ["list"] + ["domain"] * 3}
    header["space directions"] = [[np.nan] * 3, *AFFINE[:3, :3].T]
    for index, name in enumerate(MASKS):
        header |= {f"Segment{index}_{key}": text for key, text in (("Name", name), ("Layer", index), ("LabelValue", 1))}
    nrrd.write(f"{stem}.seg.nrrd", np.stack(list(MASKS.values())).astype(np.uint8), header)


@pytest.mark.parametrize("image", ["dicom", "nifti"])
@pytest.mark.parametrize(
    "write", [*map(seg, ("BINARY", "FRACTIONAL", "LABELMAP")), rtstruct, mask_folder, slicer_layers]
)
def test_a_task_takes_its_organs_by_name_and_the_smaller_wins(tmp_path, write_dicom, write, image):
    for folder in ("labelsTr", "imagesTr"):
        (tmp_path / folder).mkdir()
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": VALUES}))
    write(
        tmp_path / "labelsTr" / "a",
        write_dicom(tmp_path / ("imagesTr/a" if image == "dicom" else "ct"), HU, AFFINE, **STUDY),
    )
    turn = [[2, -1], [0, 1], [1, -1]] if image == "nifti" else [[0, 1], [1, 1], [2, 1]]
    if image == "nifti":
        nib.Nifti1Image(HU, AFFINE).as_reoriented(turn).to_filename(tmp_path / "imagesTr" / "a.nii")
    (case,) = task_cases(tmp_path, fold=None)
    np.testing.assert_array_equal(LoadCTd()(case)["label"].numpy()[0], nib.apply_orientation(EXPECTED, turn))


def test_labels_of_other_organs_or_another_place_are_refused(tmp_path):
    ct = read_ct(nib.Nifti1Image(HU, AFFINE))
    rtstruct(tmp_path / "a", ())
    with pytest.raises(InputError, match="holds none of liver; it has tumour, Kidney_L, BODY"):
        read_label(tmp_path / "a.dcm", ct, {"liver": 1})
    with pytest.raises(InputError, match="not parallel"):
        read_label(
            tmp_path / "a.dcm",
            read_ct(nib.Nifti1Image(HU, nib.affines.from_matvec(nib.eulerangles.euler2mat(x=0.5)) @ AFFINE)),
        )
    rtstruct(tmp_path / "a", (), shift_mm=300)
    with pytest.raises(InputError, match="does not overlap"):
        read_label(tmp_path / "a.dcm", ct, VALUES)
