"""Files that hold no usable volume."""

import runpy
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from monai_ebp.data.volumes import read_ct

SHARED = runpy.run_path(str(Path(__file__).with_name("scan_files.py")))
HU, SAME_SCAN = itemgetter("HU", "SAME_SCAN")(SHARED)
save, save_with_itk, patch_header, refusal = itemgetter("save", "save_with_itk", "patch_header", "refusal")(SHARED)


def picture(path):
    Image.new("L", (8, 8)).save(path)
    return path


def text(path, content):
    path.write_text(content)
    return path


HUGE = "30000 30000 30000"
NRRD = "NRRD0004\ntype: int8\ndimension: 3\nsizes: {}\nencoding: raw\n\n"
SCANNER_SPACE = "2 2 2\nspace: scanner-xyz\nspace directions: (1,0,0) (0,1,0) (0,0,1)"
MHA = "NDims = 3\nDimSize = 2 2 2\nElementType = MET_CHAR\nElementDataFile = LOCAL\n"
REFUSED = [
    ("No such file", lambda folder: folder / "a.nii"),
    ("empty file", lambda folder: text(folder / "a.nii.gz", "")),
    ("no DICOM files", lambda folder: folder),
    ("not a NIfTI", lambda folder: text(folder / "a.nii.gz", "<html>Not found</html>" * 40)),
    ("header is damaged", lambda folder: text(folder / "a.nrrd", "<html>Not found</html>")),
    ("name ends in none", lambda folder: text(folder / "a.txt", "notes")),
    ("time series", lambda folder: save(folder / "a.nii", np.stack([HU, HU], -1))),
    ("2D image", lambda folder: save(folder / "a.nii", HU[..., 0])),
    ("2D image", lambda folder: save(folder / "a.nii", HU[..., :1])),
    ("2D image", lambda folder: save_with_itk(folder / "a.mha", HU[..., :1])),
    ("2D image", lambda folder: picture(folder / "a.png")),
    ("every voxel is NaN", lambda folder: save(folder / "a.nii", HU * np.nan)),
    ("complex", lambda folder: save(folder / "a.nii", HU * 1j)),
    ("neither qform nor sform", lambda folder: save(folder / "a.nii", affine=None)),
    ("names no space", lambda folder: text(folder / "a.nrrd", NRRD.format("2 2 2") + "12345678")),
    ("not anatomical", lambda folder: text(folder / "a.nrrd", NRRD.format(SCANNER_SPACE) + "12345678")),
    ("no TransformMatrix", lambda folder: text(folder / "a.mha", MHA + "12345678")),
    ("degenerate", lambda folder: patch_header(save(folder / "a.nii"), srow_z=0)),
    ("damaged NIfTI header", lambda folder: patch_header(save(folder / "a.nii"), datatype=77)),
    ("spatial unit", lambda folder: save(folder / "a.nii", xyzt_units=1)),
    ("spatial unit", lambda folder: save(folder / "a.nii", affine=np.diag([1e-3] * 3 + [1]))),
    ("size limit", lambda folder: patch_header(save(folder / "a.nii"), dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])),
    ("size limit", lambda folder: text(folder / "a.nrrd", NRRD.format(HUGE))),
    (
        "size limit",
        lambda folder: text(
            folder / "a.mha", f"NDims = 3\nDimSize = {HUGE}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        ),
    ),
]


@pytest.mark.parametrize(("cause", "make"), REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, capfd, cause, make):
    path = make(tmp_path)
    capfd.readouterr()
    assert cause in refusal(read_ct, path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["nii", "awkward name", "nrrd", "NRRD", "mha", "MHA"])
@pytest.mark.parametrize("keep", [60, 5000, -20])
def test_a_cut_short_file_is_refused(tmp_path, capfd, form, keep):
    path = SAME_SCAN[form](tmp_path)
    path.write_bytes(path.read_bytes()[:keep])
    assert "cut short" in refusal(read_ct, path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["awkward name", "nrrd", "mha"])
def test_damage_inside_a_compressed_file_is_refused(tmp_path, form):
    path = SAME_SCAN[form](tmp_path)
    content = bytearray(path.read_bytes())
    content[4000] ^= 0x10
    path.write_bytes(content)
    assert "damaged" in refusal(read_ct, path)
