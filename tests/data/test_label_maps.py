"""Putting a label map on the grid of its image."""

import itertools
import runpy
from operator import itemgetter
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from monai_ebp.data.volumes import read_ct, read_label

SHARED = runpy.run_path(str(Path(__file__).with_name("scan_files.py")))
HU, LABEL, AFFINE = itemgetter("HU", "LABEL", "AFFINE")(SHARED)
save, save_with_itk, assert_scan, refusal = itemgetter("save", "save_with_itk", "assert_scan", "refusal")(SHARED)

ORIENTATIONS = [
    np.column_stack([order, flips])
    for order in itertools.permutations(range(3))
    for flips in itertools.product([1, -1], repeat=3)
]


def test_every_orientation_keeps_its_grid_and_takes_a_label_from_any_other(tmp_path):
    label = save(tmp_path / "label.nii", LABEL.astype(np.float32))
    for orientation in ORIENTATIONS:
        turned = nib.Nifti1Image(HU, AFFINE).as_reoriented(orientation)
        ct = read_ct(save(tmp_path / "a.nii", np.asarray(turned.dataobj), turned.affine))
        assert_scan(ct, turned.dataobj, turned.affine)
        assert_scan(read_label(label, ct), nib.apply_orientation(LABEL, orientation), turned.affine)


@pytest.fixture
def ct(tmp_path):
    return read_ct(save(tmp_path / "ct.nii"))


def shifted(voxels):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), voxels)


SAME_LABEL = {
    "scaled integers": lambda path: save(path, LABEL.astype(float), dtype=np.int16),
    "rounded header": lambda path: save(path, LABEL, shifted([0.01, 0, -0.02])),
    "cropped": lambda path: save(path, LABEL[2:21, 1:13, 1:11], shifted([2, 1, 1])),
    "finer": lambda path: save(path, LABEL.repeat(3, 2), shifted([0, 0, -1 / 3]) @ np.diag([1, 1, 1 / 3, 1])),
    "nrrd": lambda path: save_with_itk(path.with_suffix(".seg.nrrd"), LABEL),
}


@pytest.mark.parametrize("form", SAME_LABEL)
def test_the_same_label_stored_another_way(tmp_path, ct, form):
    label = read_label(SAME_LABEL[form](tmp_path / "label.nii"), ct)
    assert label.dtype == torch.uint8
    assert_scan(label, LABEL)


@pytest.mark.parametrize(
    ("cause", "values", "affine"),
    [
        ("does not overlap", LABEL, shifted([0, 0, 40])),
        ("does not overlap", LABEL[1:] * 0, shifted([0, -40, 0])),
        ("one of the two headers is wrong", LABEL, shifted([0, 0, 3])),
        ("most of what it labels", LABEL[1:], shifted([0, 0, 9])),
        ("not 0.5", LABEL / 2, AFFINE),
        ("not 256", LABEL.astype(np.int16) * 256, AFFINE),
        ("not -1", -LABEL.astype(np.int8), AFFINE),
        ("not nan", np.where(LABEL, LABEL, np.nan), AFFINE),
    ],
)
def test_a_label_that_cannot_belong_to_its_image_is_refused(tmp_path, ct, cause, values, affine):
    assert cause in refusal(read_label, save(tmp_path / "label.nii", values, affine), like=ct)
