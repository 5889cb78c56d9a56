from types import SimpleNamespace

import pytest
import torch
from monai.data import MetaTensor

from monai_ebp.geometry.field import Field
from monai_ebp.shells.organ import OrganShells
from monai_ebp.transforms.organ_scores import ScoreOrgansd

ORGANS = {"spleen": 1, "right kidney": 2, "liver": 3}


def slabs(*values):
    """A label map of 4-voxel slabs."""
    return MetaTensor(torch.tensor(values, dtype=torch.uint8).repeat_interleave(4).expand(1, 6, 6, -1).clone())


def dice(pred, truth, **case):
    rows = ScoreOrgansd(SimpleNamespace(organs=ORGANS))({"pred": pred, "label": truth, **case})["scores"]
    return {row["structure"]: row["dice"] for row in rows}


def test_organs_match_by_name_and_one_that_the_data_set_lacks_is_not_scored():
    labels = {"Right_Kidney": 1, "Spleen": 7}
    assert dice(slabs(1, 2, 3), slabs(7, 1, 0), labels=labels) == {"spleen": 1, "right kidney": 1}


def test_an_absent_organ_counts_only_if_it_is_found():
    assert dice(slabs(1, 0, 3), slabs(1, 0, 0)) == {"spleen": 1, "liver": 0}
    assert dice(slabs(1, 0, 3), slabs(1, 0, 0), labelled=list(ORGANS)) == {"spleen": 1, "liver": 0}


def test_an_organ_that_a_case_leaves_unlabelled_is_not_scored():
    assert dice(slabs(1, 2, 3), slabs(1, 0, 0), labelled=["spleen", "Liver"]) == {"spleen": 1, "liver": 0}


@pytest.mark.parametrize(("locator", "expected"), [(object(), [2 / 3, 0]), (None, [None, None])])
def test_a_stage_is_scored_if_the_network_has_it_even_where_it_found_nothing(locator, expected):
    coarse = Field(slabs(1, 0, 0).as_tensor()[0] - 0.5, torch.eye(4))
    shells = [OrganShells("spleen", 1, None, None, None, coarse=coarse), OrganShells("liver", 3, None, None, None)]
    scoring = ScoreOrgansd(SimpleNamespace(organs=ORGANS, locator=locator), "mask", "truth")
    rows = scoring({"mask": slabs(1, 1, 3), "truth": slabs(1, 1, 3), "shells": shells})["scores"]
    assert [row.get("coarse_dice") for row in rows] == pytest.approx(expected)
