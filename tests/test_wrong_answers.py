"""Inputs that could give a plausible but wrong result, or cost a user a file."""

import pytest
import torch
from monai.data import MetaTensor

import monai_ebp
from monai_ebp.data.labelled import labelled_organs
from monai_ebp.data.volumes import read_ct, read_label


@pytest.fixture(scope="module")
def abdomen(sample_ct):
    scan = read_ct(sample_ct)
    return MetaTensor(scan.as_tensor()[..., :56].clone(), scan.affine)


def spleen_entry(scan, **prompt):
    return monai_ebp.segment(scan, "spleen", **prompt).meta["report"]["structures"]["spleen"]


def test_labels_match_any_spelling_and_an_empty_one_is_unlabelled():
    case = {"label": MetaTensor(torch.full((1, 2, 2, 2), 7)), "labels": {"Right_Kidney": 7, "liver": 8}}
    organs = {"spleen": 1, "right kidney": 2, "liver": 4}
    assert list(labelled_organs(case, organs)) == ["right kidney"]


def test_an_organ_reaches_the_last_of_thin_slices(abdomen):
    thin = abdomen.as_tensor()[..., 24:42].repeat_interleave(4, -1)[..., :71]  # two slices short of a whole block
    mask = monai_ebp.segment(MetaTensor(thin, abdomen.affine * torch.tensor([1, 1, 0.25, 1])), "spleen")
    areas = mask.as_tensor()[0].sum((0, 1))
    assert areas[-1] > 0.9 * areas[-4] > 0
    assert mask.meta["report"]["structures"]["spleen"]["cut_off"]


def test_an_organ_cut_by_the_field_of_view_is_reported_cut_off(abdomen):
    padded = abdomen.clone()
    padded[:, 132:] = -2048
    assert spleen_entry(padded)["cut_off"]
    assert not spleen_entry(abdomen)["cut_off"]


def test_a_click_with_no_name_in_air_finds_nothing(abdomen):
    mask = monai_ebp.segment(abdomen, points=[[3, 3, 30]])
    assert not mask.any()
    assert "no organ that the weights know" in mask.meta["report"]["notes"][0]


def test_a_click_deep_in_another_organ_is_obeyed_and_marked(abdomen, sample_mask):
    liver = (read_label(sample_mask).as_tensor()[0, :60] == 4).nonzero().median(0).values.tolist()
    mask = monai_ebp.segment(abdomen, "spleen", points=[liver])
    assert mask[(0, *liver)] == 1
    assert "a click lies in the liver" in mask.meta["report"]["structures"]["spleen"]["review"]
