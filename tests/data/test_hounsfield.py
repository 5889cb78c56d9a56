"""Which values pass for Hounsfield units, and what becomes of padding and NaN."""

import runpy
from operator import itemgetter
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from monai_ebp.data.volumes import check_ct, read_ct
from monai_ebp.errors import InputError

SHARED = runpy.run_path(str(Path(__file__).with_name("scan_files.py")))
HU, AFFINE = itemgetter("HU", "AFFINE")(SHARED)
save, assert_scan, refusal = itemgetter("save", "assert_scan", "refusal")(SHARED)


def test_a_clean_tensor_is_shared_and_no_tensor_is_changed():
    clean = MetaTensor(HU.copy(), affine=torch.tensor(AFFINE))
    assert read_ct(clean).data_ptr() == clean.data_ptr()
    clean[0] = -3024
    assert read_ct(clean).min() == -1024
    assert clean.min() == -3024


@pytest.mark.parametrize("padding", [-2048, -3024, -32768, np.nan, -np.inf])
def test_padding_becomes_air(tmp_path, padding):
    padded, expected = HU.astype(np.int16 if isinstance(padding, int) else np.float32), HU.copy()
    padded[:5], expected[:6] = padding, -1024
    padded[5] = -1024
    assert_scan(read_ct(save(tmp_path / "a.nii", padded)), expected, atol=0.01)


def test_a_nan_voxel_takes_the_value_round_it(tmp_path):
    holed = HU.astype(np.float32)
    holed[4:9, 4:9] = 60
    expected = holed.copy()
    holed[6, 6, 3], holed[6, 7, 3], holed[6, 6, 8] = np.nan, np.nan, np.inf
    assert_scan(read_ct(save(tmp_path / "a.nii", holed)), expected, atol=0.01)


@pytest.mark.parametrize("window", [(-125, 275), (-57, 164), (-1000, -1000)])
def test_clipped_ct_and_a_scan_of_air_are_in_hu(tmp_path, window):
    assert_scan(read_ct(save(tmp_path / "a.nii", HU.clip(*window))), HU.clip(*window))


@pytest.mark.parametrize(
    "scale",
    [
        lambda hu: (hu + 1024) / 4095,
        lambda hu: ((hu.clip(-160, 240) + 160) * (255 / 400)).astype(np.uint8),
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: hu + 1024,
        lambda hu: np.where(hu < -1010, -2000, hu + 1024).astype(np.int16),
    ],
    ids=["0-1", "0-255", "z-scores", "no intercept", "no intercept, padded"],
)
def test_scaled_ct_is_refused(tmp_path, sample_ct, scale):
    hu = np.asarray(nib.load(sample_ct).dataobj)[::4, ::4, ::4]
    assert "Hounsfield" in refusal(read_ct, save(tmp_path / "a.nii", scale(hu)))


def test_the_intercept_applied_twice_and_a_tenfold_voxel_size_are_refused(tmp_path, sample_ct):
    ct = read_ct(sample_ct)
    check_ct(ct)
    check_ct(ct[None])
    assert "applied twice" in refusal(read_ct, save(tmp_path / "a.nii", ct.numpy()[0, ::3, ::3, ::3] - 1024))
    with pytest.raises(InputError, match="applied twice"):
        check_ct((ct - 1024).clamp(min=-1024))
    ct.affine = ct.affine @ torch.diag(torch.tensor([10.0, 10, 10, 1], dtype=torch.float64))
    for check in (check_ct, read_ct):
        with pytest.raises(InputError, match=r"field of view .* over the limit of 1,200 x 1,200 x 2,600 mm"):
            check(ct)
