"""The detail network's passes, with locators that read an organ's number from the intensity."""

import pytest
import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers import ElasticBoundaryInferer, Scene, find_organs
from monai_ebp.networks import ElasticBoundaryNet
from monai_ebp.networks.locator import body_grid
from monai_ebp.shells.organ import Prompt

GRID = VoxelGrid((70, 60, 200), torch.diag(torch.tensor([2.0, 2, 2, 1])).double())
BALLS = {0: ((50, 60, 50), 18), 1: ((85, 60, 70), 14), 2: ((70, 60, 340), 18), 3: ((70, 60, 200), 12)}
"""Each organ's centre and radius in millimetres."""


def ball(organ, grid):
    centre, radius_mm = BALLS[organ]
    return (grid.points_world() - torch.tensor(centre)).norm(dim=-1) < radius_mm


def labelling(passes, last_logit):
    """Stands in for a locator, and notes each input's shape. It gives the last organ `last_logit`."""

    def forward(x):
        passes.append(x.shape[2:])
        logits = [
            (12.0 if organ < 3 else last_logit + 12) * ((x[:, 0] - 0.93 - 0.23 * organ).abs() < 0.002)
            for organ in BALLS
        ]
        return torch.stack([0 * x[:, 0] + 6, *logits[:3], logits[3] - 6], 1)

    return forward


def finds(organs, hint_logit=6.0):
    network, passes = ElasticBoundaryNet({str(organ): organ + 1 for organ in BALLS}, detail_mm=(2, 2, 2)), []
    network.locator.forward, network.detail.forward = labelling([], hint_logit), labelling(passes, 6.0)
    hu = sum(ball(organ, GRID) * 187.5 * (0.33 + 0.23 * organ) for organ in BALLS) - 12.5
    return find_organs(network, Scene.of(Field(hu, GRID.voxel_to_world), network), organs), passes


def assert_outlined(organ, find):
    found, truth = find.logits.values > 0, ball(organ, find.logits.grid)
    assert 2 * (found & truth).sum() / (found.sum() + ball(organ, GRID).sum()) > 0.8


def test_neighbours_share_a_pass_and_a_far_organ_has_its_own():
    found, passes = finds([0, 1, 2])
    assert len(passes) == 2 and max(shape[2] for shape in passes) < 70
    for organ, find in found.items():
        assert_outlined(organ, find)


@pytest.mark.parametrize(("hint_logit", "followed"), [(-2.0, True), (-5.0, False)])
def test_a_hint_of_an_organ_is_followed_up(hint_logit, followed):
    found, passes = finds([3], hint_logit)
    assert found[3].located is None and bool(passes) == followed
    if followed:
        assert_outlined(3, found[3])


def test_the_table_is_no_part_of_the_body():
    values = torch.full(GRID.shape, -1.0)
    values[10:60, 25:50], values[:, 4:6] = 0, 1
    low, high = body_grid(Field(values, GRID.voxel_to_world), 12.0).corners_world().aminmax(dim=0)
    assert 30 < low[1] < 55 and 95 < high[1] < 110


@pytest.mark.parametrize("one_piece", [False, True])
def test_a_look_alike_beside_an_organ_that_is_always_in_one_piece_is_dropped(one_piece):
    network = ElasticBoundaryNet({str(organ): organ + 1 for organ in BALLS}, detail_mm=(2, 2, 2))
    network.settings["calibration"] = {"organs": {"0": {"one_piece": one_piece}}}
    network.locator.forward = network.detail.forward = labelling([], 6.0)
    hu = (ball(0, GRID) | ball(1, GRID)) * 187.5 * 0.33 - 12.5
    logits = find_organs(network, Scene.of(Field(hu, GRID.voxel_to_world), network), [0])[0].logits
    assert (logits.sample(torch.tensor([BALLS[0][0], BALLS[1][0]])) > 0).tolist() == [True, not one_piece]


def test_a_distant_look_alike_is_left_out_and_asks_for_review():
    network = ElasticBoundaryNet({str(organ): organ + 1 for organ in BALLS}, calibration={"organs": {"0": {}}}).eval()
    network.locator.forward = labelling([], 6.0)
    for rivals, marked in (([], False), ([2], True)):
        hu = sum(ball(organ, GRID) for organ in [0, 1, *rivals]) * 187.5 * 0.33 - 12.5
        scene = Scene.of(Field(hu, GRID.voxel_to_world), network)
        found = ElasticBoundaryInferer().segment(network, scene, 0, Prompt())
        assert found.region.shape[2] < 50 and found.review == ("something elsewhere looks much like it",) * marked


def test_in_a_box_a_model_without_a_zoom_network_keeps_its_own_find():
    network = ElasticBoundaryNet({"spleen": 1, "b": 2, "c": 3, "d": 4}).eval()
    network.locator.forward = labelling([], 6.0)
    scene = Scene.of(Field(ball(0, GRID) * 187.5 * 0.33 - 12.5, GRID.voxel_to_world), network)
    found = ElasticBoundaryInferer().segment(network, scene, 0, Prompt(box=GRID[10:40, 15:45, 10:40]))
    assert found.zoomed is None and found.start is found.coarse is not None
