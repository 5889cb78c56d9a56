"""The shipped weights on the real sample: each stage, and scans whose voxels disagree with their header."""

import pytest
import torch
from monai.data import MetaTensor

import monai_ebp
from monai_ebp import InputError
from monai_ebp.api import inference_config
from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.inferers import ElasticBoundaryInferer
from monai_ebp.transforms import ScoreOrgansd

SOLID = ["spleen", "right kidney", "left kidney", "liver"]


@pytest.fixture(scope="module")
def scan(sample_ct):
    return read_ct(sample_ct)


@pytest.fixture(scope="module")
def clean(scan):
    return monai_ebp.segment(scan, ["spleen", "liver", "left kidney"])


def volumes(mask):
    return {name: entry["volume_ml"] for name, entry in mask.meta["report"]["structures"].items()}


def stretched(scan, *factors):
    return MetaTensor(scan.as_tensor(), scan.affine * torch.tensor([*factors, 1]))


def test_the_shells_improve_on_the_coarse_mask(scan, sample_mask):
    evaluator = inference_config("ebp_organs").get_parsed_content("evaluator")
    item = evaluator.process({"image": scan})
    labels = {name: value for value, name in enumerate(SOLID, 1)}
    rows = ScoreOrgansd(evaluator.network)({**item, "label": read_label(sample_mask, scan), "labels": labels})["scores"]
    spleen, liver = (next(row for row in rows if row["structure"] == name) for name in ("spleen", "liver"))
    for row in (spleen, liver):
        assert row["shells"] > 10 and row["dice"] > 0.93
    for stage in ("coarse_dice", "zoom_dice"):
        assert spleen["dice"] + liver["dice"] > spleen[stage] + liver[stage]
    assert item["result"]["notes"] == []
    for entry in item["result"]["structures"].values():
        assert entry["found"] == (entry["volume_ml"] >= 1) == bool((item["pred"] == entry["label"]).any())
    assert item["result"]["structures"]["aorta"]["found"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v: v.flip(1), "mirrored"),
        (lambda v: v.flip(1, 2), "orientation is wrong"),
        (lambda v: v.flip(2), "orientation is wrong"),
        (lambda v: v.flip(3), "orientation is wrong"),
        (lambda v: v.transpose(1, 2), "orientation is wrong"),
    ],
    ids=["mirrored", "turned", "front to back", "slices reversed", "axes swapped"],
)
def test_a_wrong_orientation_gives_the_right_organs_and_says_so(scan, clean, change, cause):
    mask = monai_ebp.segment(MetaTensor(change(scan.as_tensor()), scan.affine), list(volumes(clean)))
    found, expected = change(mask.as_tensor()), clean.as_tensor()
    assert ((found == expected) & (expected > 0)).sum() > 0.97 * max((expected > 0).sum(), (found > 0).sum())
    assert cause in mask.meta["report"]["notes"][0]
    assert mask.meta["report"]["structures"]["spleen"]["review"]


def test_situs_inversus_names_each_kidney_for_the_side_that_it_is_on(scan, clean):
    mirrored = MetaTensor(scan.as_tensor().flip(1), scan.affine)
    mask = monai_ebp.segment(mirrored, ["spleen", "right kidney"], situs_inversus=True)
    assert mask.meta["report"]["notes"] == []
    assert volumes(mask)["spleen"] == pytest.approx(volumes(clean)["spleen"], rel=0.03)
    assert volumes(mask)["right kidney"] == pytest.approx(volumes(clean)["left kidney"], rel=0.1)


def test_a_small_child_s_organs_are_found(scan, clean):
    child = volumes(monai_ebp.segment(stretched(scan, 0.45, 0.45, 0.45), ["spleen", "liver"]))
    assert child == pytest.approx({name: volumes(clean)[name] * 0.45**3 for name in child}, rel=0.08)


def test_lost_spacing_is_refused_and_a_real_millimetre_is_not(scan, clean):
    with pytest.raises(InputError, match="does not fit the voxel size of 1 x 1 x 1 mm"):
        monai_ebp.segment(MetaTensor(scan.as_tensor(), scan.affine / torch.tensor([*scan.pixdim, 1])), "spleen")
    part = scan.as_tensor()[None, ..., :60].float()
    fine = torch.nn.functional.interpolate(part, scale_factor=scan.pixdim.tolist(), mode="trilinear")[0]
    mask = monai_ebp.segment(MetaTensor(fine, scan.affine / torch.tensor([*scan.pixdim, 1])), "spleen")
    assert volumes(mask)["spleen"] == pytest.approx(volumes(clean)["spleen"], rel=0.05)


def test_the_inferer_alone_refuses_a_scaled_scan(scan):
    network = inference_config("ebp_organs").get_parsed_content("network_def")
    with pytest.raises(InputError, match="Hounsfield"):
        ElasticBoundaryInferer()((scan.float().clamp(-125, 275) + 125)[None] / 400, network)
