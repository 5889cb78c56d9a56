"""The shipped `paper.pt` on the embedded sample, which it never trained on."""

import json

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, run
from monai.data import MetaTensor

from monai_ebp.data.volumes import read_ct
from monai_ebp.errors import InputError
from monai_ebp.paths import BUNDLES

BUNDLE = BUNDLES / "ebp_organs"
CONFIGS = [str(BUNDLE / "configs" / name) for name in ("inference.json", "paper.json")]
AIR = MetaTensor(torch.full((1, 32, 32, 32), -1000.0), torch.diag(torch.tensor([4.0, 4, 4, 1])))


@pytest.mark.parametrize("boxed", [True, False], ids=["true box", "the default model's box"])
def test_the_samples_spleen(tmp_path, sample_ct, sample_mask, boxed):
    label = nib.load(sample_mask)
    truth, settings = np.asarray(label.dataobj) == 1, {}
    if not boxed:
        settings["most_pivots"] = 700
    else:
        voxels, margin = np.argwhere(truth), np.rint(8 / np.array(label.header.get_zooms())).astype(int)
        settings["box"] = np.column_stack([voxels.min(0) - margin, voxels.max(0) + 1 + margin]).ravel().tolist()
    run(
        config_file=CONFIGS, bundle_root=BUNDLE, dataset_dir=sample_ct, output_dir=tmp_path, organs="spleen", **settings
    )
    found = np.asarray(nib.load(tmp_path / "lidc_0001_seg.nii.gz").dataobj) == 1
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.88
    report = json.loads((tmp_path / "lidc_0001_report.json").read_text())
    assert report["structures"]["spleen"]["prompt"] == ("box" if boxed else None)


def segment(scan, **settings):
    config = ConfigParser(ConfigParser.load_config_files(CONFIGS))
    config.update({"bundle_root": BUNDLE, "dataset#data": (), "handlers": [], **settings})
    prompted = config.get_parsed_content("preprocessing#transforms#1")({"image": scan})
    return config.get_parsed_content("evaluator").process(prompted)


def test_an_organ_that_the_default_model_does_not_find_is_reported_absent():
    item = segment(AIR, organs="spleen")
    assert not item["result"]["structures"]["spleen"]["found"] and not item["pred"].any()


def test_a_click_in_no_organ_is_refused():
    with pytest.raises(InputError, match="name the organ"):
        segment(AIR, points=[[16, 16, 16]])


def test_the_default_models_doubts_about_the_header_reach_the_report(sample_ct):
    scan = read_ct(sample_ct)
    scan.affine = torch.diag(torch.tensor([-1.0, 1, 1, 1], dtype=torch.float64)) @ scan.affine
    report = segment(scan, organs="spleen", most_pivots=200)["result"]
    assert "mirrored" in report["notes"][0]
    assert "the header does not fit the anatomy" in report["structures"]["spleen"]["review"]


def test_the_weights_fit_in_ten_megabytes():
    assert (BUNDLE / "models" / "paper.pt").stat().st_size <= 10e6
