"""One scan reads alike from every kind of file and from memory."""

import runpy
import tracemalloc
from operator import itemgetter
from pathlib import Path

import itk
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage
from scipy.spatial.transform import Rotation

from monai_ebp.data.volumes import read_ct
from monai_ebp.errors import InputError

SHARED = runpy.run_path(str(Path(__file__).with_name("scan_files.py")))
HU, AFFINE, SAME_SCAN = itemgetter("HU", "AFFINE", "SAME_SCAN")(SHARED)
save, assert_scan = itemgetter("save", "assert_scan")(SHARED)


@pytest.mark.parametrize("form", SAME_SCAN)
def test_the_same_scan_stored_another_way(tmp_path, form):
    assert_scan(read_ct(SAME_SCAN[form](tmp_path)))


@pytest.mark.parametrize("form", ["nii", "trailing axes", "metres", "intercept"])
@pytest.mark.parametrize("channel_first", [True, False])
def test_a_tensor_from_monai_reads_as_its_file(tmp_path, form, channel_first):
    assert_scan(read_ct(LoadImage(ensure_channel_first=channel_first)(SAME_SCAN[form](tmp_path))))


def test_a_tensor_in_lps_or_in_a_batch():
    lps = np.diag([-1.0, -1.0, 1.0, 1.0]) @ AFFINE
    assert_scan(read_ct(MetaTensor(HU[None], affine=torch.tensor(lps), meta={"space": "LPS"})))
    assert_scan(read_ct(MetaTensor(HU[None, None], affine=torch.tensor(AFFINE)[None])))


def test_an_array_without_an_affine_is_refused():
    with pytest.raises(InputError, match="path or a MetaTensor"):
        read_ct(torch.tensor(HU))


def test_reading_holds_one_copy_of_the_voxels(sample_ct):
    tracemalloc.start()
    ct = read_ct(sample_ct)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ct.dtype == torch.int16
    assert ct.nbytes < peak < 1.3 * ct.nbytes


def test_images_of_itk_simpleitk_and_nibabel(tmp_path):
    affine = nib.affines.from_matvec(Rotation.from_rotvec([0.3, 0.5, -1]).as_matrix()) @ AFFINE
    path = save(tmp_path / "a.nii", affine=affine, endianness=">")
    for image in (itk.imread(path, itk.SS), SimpleITK.ReadImage(path), nib.load(path), nib.Nifti1Image(HU, affine)):
        assert_scan(read_ct(image), affine=affine)
    with pytest.raises(InputError, match="neither qform nor sform"):
        read_ct(nib.Nifti1Image(HU, None))
