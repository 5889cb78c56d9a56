"""The parts of the MONAI Label app that need no server. `check_server.py` drives the real one."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from monai.data import MetaTensor

from monai_ebp.data.volumes import empty_label, read_ct, read_label
from monai_ebp.errors import InputError
from monai_ebp.label.agreement import AgreementScores
from monai_ebp.label.models import OrganModel
from monai_ebp.label.replies import make_reply
from monai_ebp.label.submissions import Submission, write_task
from monai_ebp.label.training import FineTuning
from monai_ebp.networks.boundary import ElasticBoundaryNet
from monai_ebp.networks.checkpoints import save_network

AFFINE = np.array([[0, -2, 0.3, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])


class SlabModel:
    """Calls slices 0 and 1 the spleen and 2 and 3 the liver, with the first voxel, in percent, as its agreement."""

    def __init__(self, folder):
        self.organs, self.checkpoint, self.runs = {"spleen": 1, "liver": 2}, folder / "model.pt", 0
        self.checkpoint.touch()

    def part(self, key):
        return self

    def run(self, item):
        self.runs += 1
        image = read_ct(item["image"])
        pred, agreement = empty_label(image), float(image[0, 0, 0, 0]) / 100
        pred[..., :2], pred[..., 2:4] = 1, 2
        structures = {"spleen": {"found": agreement > 0, "volume_ml": 99, "shell_agreement": agreement or None}}
        structures["crumb"] = {"found": True, "volume_ml": 1, "shell_agreement": 0.1}
        return {"image": image, "pred": pred, "result": {"structures": structures}}


def save(path, slices, first_voxel=None):
    values = np.tile(np.array(slices, np.int16), (8, 8, 1))
    values[0, 0, 0] = slices[0] if first_voxel is None else first_voxel
    nib.save(nib.Nifti1Image(values, AFFINE), path)
    return str(path)


@pytest.mark.parametrize("extension", [".nrrd", ".mha", ".nii.gz"])
def test_a_reply_lies_on_the_scan_and_counts_its_organs_from_one(extension):
    values = torch.tensor([0, 6, 2, 0], dtype=torch.uint8).expand(1, 5, 6, 4)
    item = {
        "pred": MetaTensor(values, affine=AFFINE),
        "result": {"structures": {"liver": {"label": 6}, "gone": {"label": 5}, "kidney": {"label": 2}}},
    }
    path, report = make_reply(item, {"result_extension": extension})
    mask = read_label(path)
    Path(path).unlink()
    assert report["label_names"] == {"kidney": 1, "gone": 2, "liver": 3}
    assert report["structures"]["liver"]["label"] == 3
    assert mask[0, 4, 5].tolist() == [0, 3, 1, 0]
    np.testing.assert_allclose(mask.affine, AFFINE, atol=1e-5)


def test_a_reply_takes_only_known_formats():
    item = {"pred": MetaTensor(torch.ones(1, 2, 2, 2, dtype=torch.uint8)), "result": {"structures": {}}}
    path, _ = make_reply(item, {"result_extension": ".nrrd", "result_dtype": "uint16"})
    assert SimpleITK.ReadImage(path).GetPixelID() == SimpleITK.sitkUInt16
    Path(path).unlink()
    with pytest.raises(InputError, match="result_extension"):
        make_reply(item, {"result_extension": ".png"})


def test_submissions_are_merged_by_name_and_the_model_fills_in_what_they_leave_out(tmp_path):
    scan, model = save(tmp_path / "scan.nii", [-100] * 6), SlabModel(tmp_path)
    info = [{"name": "$pancreas", "idx": 1}, {"name": "Liver", "idx": 2}, {"name": "never drawn", "idx": 3}]
    submissions = [
        Submission(scan, save(tmp_path / "named.nii", [0, 1, 0, 0, 2, 0]), info),
        Submission(scan, save(tmp_path / "plain.nii", [0, 0, 0, 0, 0, 3])),
    ]
    write_task(tmp_path / "task", submissions, model, {**model.organs, "stomach": 3})
    task = json.loads((tmp_path / "task" / "dataset.json").read_text())
    assert task["labels"] == {"0": "background", "1": "spleen", "2": "liver", "3": "$pancreas", "4": "stomach"}
    merged = [read_label(tmp_path / "task" / entry["label"])[0, 3, 3].tolist() for entry in task["training"]]
    assert merged == [[1, 3, 0, 0, 2, 0], [1, 1, 2, 2, 0, 4]]


def test_failed_training_says_why_and_leaves_the_weights_alone(tmp_path):
    model = SlabModel(tmp_path)
    tuning = FineTuning(model, tmp_path / "trained.pt")
    unnamed = Submission(save(tmp_path / "scan.nii", [-100] * 6), save(tmp_path / "label.nii", [7] * 6))
    for submissions, request, message in [
        ([], {}, "no label has been submitted"),
        ([unnamed], {}, "label.nii: its value 7 has no name"),
        ([unnamed], {"minutes": "$1"}, "minutes must be a number"),
    ]:
        with pytest.raises(InputError, match=message):
            tuning.run(submissions, model.organs, request)
        assert message in tuning.status()["error"]
    assert not tuning.trained.exists()


def test_agreement_is_measured_once_for_each_scan_and_weights(tmp_path):
    model = SlabModel(tmp_path)
    scores = AgreementScores(model, tmp_path / "scores")
    (tmp_path / "bad.nii").touch()
    images = {"bad": str(tmp_path / "bad.nii")}
    images |= {name: save(tmp_path / f"{name}.nii", [-100] * 6, hu) for name, hu in [("a", 90), ("b", 60), ("air", 0)]}
    assert scores.score(images, seconds=0) == {"a": 0.9}
    assert scores.score(images) == scores.score(images, seconds=0) == {"a": 0.9, "b": 0.6, "air": None}
    assert model.runs == 4
    model.checkpoint.write_text("retrained")
    scores.score(images)
    assert model.runs == 8


def test_organs_are_listed_as_replies_number_them_and_new_weights_are_noticed(tmp_path):
    model = OrganModel(tmp_path / "model.pt")
    small = {"widths": (4,), "depths": (1,), "locator_widths": (4,), "locator_depths": (1,)}
    for organs, listed in (({"liver": 6, "spleen": 1}, ["spleen", "liver"]), ({"aorta": 1}, ["aorta"])):
        save_network(ElasticBoundaryNet(organs, **small), tmp_path / "model.pt")
        assert list(model.organs) == listed
