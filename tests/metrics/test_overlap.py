import json

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.metrics import SurfaceDiceMetric

from monai_ebp.metrics.overlap import score_labels, score_masks
from monai_ebp.paths import BUNDLES

SPACING = (1.0, 2.0, 3.0)
METRICS = ConfigParser(ConfigParser.load_config_file(BUNDLES / "ebp_organs/configs/evaluate.json")["metrics"])
METRICS = METRICS.get_parsed_content()


def block(x=slice(0), y=slice(2, 12), z=slice(2, 12)):
    mask = np.zeros((30, 20, 15), np.uint8)
    mask[x, y, z] = 3
    return mask


def test_shifted_block_has_known_scores():
    scores = score_masks(block(slice(4, 14)), MetaTensor(block(slice(0, 10)))[None], SPACING, METRICS)
    assert scores["dice"] == pytest.approx(0.6)
    assert scores["hd95_mm"] == pytest.approx(4.0)
    assert scores["volume_ratio"] == 1
    assert 0.5 < scores["surface_dice"] < 1
    lenient = {"within_4_mm": SurfaceDiceMetric([4.0], include_background=True)}
    assert score_masks(block(slice(4, 14)), block(slice(0, 10)), SPACING, lenient)["within_4_mm"] == 1


@pytest.mark.parametrize("stored", [np.ascontiguousarray, np.asfortranarray])
def test_distances_follow_the_spacing_of_their_axis(stored):
    scores = score_masks(block(slice(0, 9), z=slice(2, 7)), stored(block(slice(0, 9))), SPACING, METRICS)
    assert (scores["hd95_mm"], scores["volume_ratio"]) == (15, 0.5)


def test_masks_in_two_dimensions():
    scores = score_masks(torch.ones(1, 4, 4), torch.ones(4, 4).triu(), (1, 1))
    assert scores["dice"] == pytest.approx(20 / 26)
    assert "hd95_mm" not in scores


@pytest.mark.parametrize(
    ("pred", "truth", "dice", "hd95_mm", "ratio"),
    [(0, 0, None, None, None), (0, 5, 0, 67.268, 0), (5, 0, 0, 67.268, None)],
)
def test_empty_masks_are_flagged_and_finite(pred, truth, dice, hd95_mm, ratio):
    scores = score_masks(block(slice(pred)), block(slice(truth)), SPACING, METRICS)
    assert json.loads(json.dumps(scores, allow_nan=False)) == {
        "dice": dice,
        "surface_dice": dice,
        "hd95_mm": pytest.approx(hd95_mm, abs=1e-3),
        "volume_ratio": ratio,
        "empty_label": truth == 0,
        "empty_prediction": pred == 0,
    }


def test_each_structure_has_its_own_values_in_the_two_maps():
    pred, truth = block(slice(0, 10)) + block(slice(20, 25)) // 3, block(slice(20, 30)) + 2 * block(slice(0, 10))
    scores = score_labels(pred, truth, {"whole": (3, 6), "half": (1, 3), "missed": (9, 3)}, SPACING)
    assert [row["dice"] for row in scores.values()] == pytest.approx([1, 2 / 3, 0])


def test_other_grids_are_refused():
    with pytest.raises(ValueError, match="do not share a grid"):
        score_masks(block(), block().transpose(), SPACING)
