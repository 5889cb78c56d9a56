import math

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from scipy import ndimage

from monai_ebp.inferers.unprojection import Unprojection
from monai_ebp.metrics.unprojection import calibrate_volume_error
from monai_ebp.projection.render import grid_points, sample_volume
from monai_ebp.transforms.drr import RenderDRR
from monai_ebp.transforms.film_loading import LoadFilmd
from monai_ebp.transforms.film_report import ReportVolumed
from monai_ebp.transforms.film_scores import ScoreUnprojectiond
from monai_ebp.transforms.unprojection import PlaceSamplesd, ThresholdMedian, ThresholdMediand

FINISH = Compose([PlaceSamplesd(), ThresholdMediand("prob", "pred", median=1), ReportVolumed()])


@pytest.mark.parametrize("view", ["PA", "AP"])
def test_a_perfect_network_puts_a_ball_back_with_its_volume(view):
    affine = torch.diag(torch.tensor([4.0, 4, 4, 1], dtype=torch.float64))
    ball = ((grid_points(60, affine) - torch.tensor([90.0, 150, 140])).norm(dim=-1) < 50)[None]
    hu = ball.short() * -800
    hu[:, 45:] = -1000  # the film gets a blank border on one side
    item = LoadFilmd()({"image": RenderDRR(128, 3.0, 600, view)(MetaTensor(hu, affine))})
    geometry = item["canvas"].geometry(64)
    depths_mm = (torch.arange(64) - 31.5) * geometry.pixel_mm
    points = torch.stack([geometry.pixels() @ geometry.ray_matrices(mm, 0)[0, :3].T for mm in depths_mm.tolist()])
    samples = sample_volume(ball.float(), points / 4)
    item |= {"pred": Unprojection("ball", samples, samples[0].amax(0) - 0.5, 0.1), "label": MetaTensor(ball, affine)}

    item = ScoreUnprojectiond()(FINISH(item))
    entry, (row,) = item["result"]["structures"]["ball"], item["scores"]
    assert entry["volume_ml"] == pytest.approx(4 / 3 * math.pi * 5**3, rel=0.02)
    assert entry["interval_ml"] == pytest.approx([entry["volume_ml"] * math.exp(side) for side in (-0.1, 0.1)], abs=0.2)
    assert not entry["cut_off"]
    assert row["dice"] > 0.97
    assert row["interval_holds"]
    assert (item["pred"].affine.diagonal() > 0).all()


@pytest.mark.parametrize(("pixel_mm", "note"), [(None, "give pixel_mm"), (3, "not been calibrated")])
def test_the_report_says_what_is_unknown_and_what_is_cut_off(pixel_mm, note):
    item = LoadFilmd(pixel_mm=pixel_mm)({"image": MetaTensor(torch.rand(1, 100, 50))})
    item = FINISH({**item, "pred": Unprojection("bone", torch.ones(2, 16, 16, 16), torch.ones(16, 16), None)})
    entry = item["result"]["structures"]["bone"]
    assert (entry["volume_ml"] is None) == (pixel_mm is None)
    assert entry["interval_ml"] is None
    assert entry["cut_off"]
    assert note in item["result"]["notes"][0]
    assert item["pred"].float().mean() == pytest.approx(0.5, abs=0.05)  # nothing is claimed beyond the film
    assert item["projection"].size == (100, 50)


def test_the_median_is_scipys():
    values = torch.rand(1, 9, 10, 11, generator=torch.Generator().manual_seed(0))
    expected = ndimage.median_filter((values[0] > 0.4).byte().numpy(), 3, mode="constant")
    assert np.array_equal(ThresholdMedian(0.4, 3)(values)[0], expected)


def test_intervals_from_skewed_errors_hold_nine_new_cases_in_ten():
    errors = np.random.default_rng(0).gumbel(0, 0.08, (300, 60))
    reaches = np.array([calibrate_volume_error(np.exp(row[:40]).tolist()) for row in errors])
    assert np.mean((errors[:, 40:] <= reaches[:, :1]) & (-errors[:, 40:] <= reaches[:, 1:])) == pytest.approx(
        0.9, abs=0.02
    )
