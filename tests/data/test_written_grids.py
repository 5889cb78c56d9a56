"""A result lies on its input in every reader."""

import runpy
from operator import itemgetter
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from monai_ebp.data.itk_files import write_itk_file
from monai_ebp.data.volumes import empty_label, read_ct
from monai_ebp.data.writing import write_files

SHARED = runpy.run_path(str(Path(__file__).with_name("scan_files.py")))
HU, AFFINE = itemgetter("HU", "AFFINE")(SHARED)
save, save_with_itk, assert_scan = itemgetter("save", "save_with_itk", "assert_scan")(SHARED)


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-0.4, 0.4), st.sampled_from(["a.nii", "a.nrrd", "a.mha"]))
def test_oblique_and_sheared_grids_survive_reading_and_writing(tmp_path, turn, shear, name):
    axes = Rotation.from_rotvec(turn).as_matrix() @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]]
    affine = nib.affines.from_matvec(axes) @ AFFINE
    ct = read_ct((save if name == "a.nii" else save_with_itk)(tmp_path / name, affine=affine))
    assert_scan(ct, affine=affine)
    write_files({tmp_path / "seg.nii.gz": empty_label(ct)})
    np.testing.assert_allclose(nib.load(tmp_path / "seg.nii.gz").affine, affine, atol=1e-4)


@pytest.mark.parametrize("sform_code", [1, 2])
@pytest.mark.parametrize("unit", ["mm", "meter"])
def test_in_a_conflict_the_sform_rules_and_the_result_lies_on_the_input_everywhere(tmp_path, sform_code, unit):
    scale = np.diag([1e-3 if unit == "meter" else 1] * 3 + [1])
    image = nib.Nifti1Image(HU, None)
    image.set_qform(scale @ nib.affines.from_matvec(np.diag([0.75, 1.25, 2.5]), [5, 6, 7]), code=1)
    image.set_sform(scale @ AFFINE, code=sform_code)
    image.header.set_xyzt_units(unit)
    image.header["descrip"] = b"Secret^Sam"
    image.to_filename(tmp_path / "a.nii")
    ct = read_ct(tmp_path / "a.nii")
    assert_scan(ct)

    write_files({tmp_path / "seg.nii": empty_label(read_ct(ct))})
    np.testing.assert_array_equal(nib.load(tmp_path / "seg.nii").affine, nib.load(tmp_path / "a.nii").affine)
    given, written = (SimpleITK.ReadImage(tmp_path / name) for name in ("a.nii", "seg.nii"))
    assert written.IsSameImageGeometryAs(given)
    assert b"Secret" not in (tmp_path / "seg.nii").read_bytes()


@pytest.mark.parametrize("sform_code", [1, 2])
def test_a_nrrd_lies_where_itk_puts_the_nifti_it_came_from(tmp_path, sform_code):
    image = nib.Nifti1Image(HU, None)
    image.set_qform(nib.affines.from_matvec(np.diag([0.75, 1.25, 2.5]), [5, 6, 7]), code=1)
    image.set_sform(AFFINE, code=sform_code)
    image.to_filename(tmp_path / "a.nii")
    write_itk_file(empty_label(read_ct(tmp_path / "a.nii")), tmp_path / "b.nrrd")
    assert SimpleITK.ReadImage(tmp_path / "b.nrrd").IsSameImageGeometryAs(SimpleITK.ReadImage(tmp_path / "a.nii"))
