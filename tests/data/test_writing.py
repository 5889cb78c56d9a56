import csv
import json

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from PIL import Image

from monai_ebp.data.volumes import read_ct
from monai_ebp.data.writing import atomic_path, write_files
from monai_ebp.errors import InputError

AFFINE = torch.tensor([[0, -2.0, 0, 5], [1.5, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.float32])
@pytest.mark.parametrize("shape", [(1, 4, 5, 6), (1, 4, 5, 1)])
def test_nibabel_reads_back_a_volume_and_writing_is_repeatable(tmp_path, name, dtype, shape):
    volume = MetaTensor((torch.arange(np.prod(shape)) % 7).reshape(shape).to(dtype), affine=AFFINE)
    write_files({tmp_path / name: volume, tmp_path / "again" / name: volume})
    image = nib.load(tmp_path / name)
    np.testing.assert_array_equal(image.dataobj, volume.numpy()[0])
    np.testing.assert_allclose([image.get_sform(), image.get_qform()], [AFFINE, AFFINE], atol=1e-6)
    assert (tmp_path / name).read_bytes() == (tmp_path / "again" / name).read_bytes()


def test_a_volume_moved_after_reading_is_written_where_it_now_is(tmp_path, sample_ct):
    moved = read_ct(sample_ct)[..., :2]
    moved.affine = AFFINE
    write_files({tmp_path / "a.nii": moved})
    np.testing.assert_allclose(nib.load(tmp_path / "a.nii").affine, AFFINE)


def test_names_stay_text(tmp_path):
    rows = [{"case": "007", "dice": 0.5}, {"case": "=1+1", "structure": 'é, "b"', "dice": -1.0}]
    write_files({tmp_path / "a.csv": rows, tmp_path / "a.json": {"1e3": np.float32(0.5), "n": torch.tensor([2])}})
    header, *lines = (tmp_path / "a.csv").read_text("utf-8").splitlines()
    assert header == "case,dice,structure"
    assert list(csv.reader(lines, quoting=csv.QUOTE_NONNUMERIC)) == [["007", 0.5, ""], ["'=1+1", -1.0, 'é, "b"']]
    assert json.loads((tmp_path / "a.json").read_bytes()) == {"1e3": 0.5, "n": [2]}


def test_one_failure_writes_nothing(tmp_path):
    (tmp_path / "old.json").write_text("old")
    (tmp_path / "taken.json").mkdir()
    good = {tmp_path / "old.json": {}, tmp_path / "a.png": Image.new("L", (2, 2))}
    with pytest.raises(ValueError, match="JSON"):
        write_files({**good, tmp_path / "b.json": {"dice": float("nan")}})
    with pytest.raises(InputError, match=r"taken\.json: cannot be written"):
        write_files({**good, tmp_path / "taken.json": {}})
    with pytest.raises(InputError, match=r"old\.json: cannot be written"):
        write_files({**good, tmp_path / "old.json" / "c.json": {}})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.json", "taken.json"]
    assert (tmp_path / "old.json").read_text() == "old"


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    (tmp_path / "model.pt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "model.pt") as scratch:
        scratch.write_text("ha")
        assert [path.read_text() for path in tmp_path.glob("*.pt")] == ["old"]
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
