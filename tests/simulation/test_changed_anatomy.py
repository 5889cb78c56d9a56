"""Changed patches keep their labels true."""

import pytest
import torch

from monai_ebp.engines.false_finds import FalseFinds
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.networks import ElasticBoundaryNet
from monai_ebp.shells.case import TrainingCase
from monai_ebp.simulation.anatomy import Growth, Patch, crowd, excise, fill_lung

GRID = VoxelGrid((64, 48, 80), torch.diag(torch.tensor([4.0, 4, 4, 1])).double())
POINTS, CENTRE, LOOK_ALIKE = GRID.points_world(), torch.tensor([60.0, 90, 240]), torch.tensor([180.0, 90, 60])


def patch(look_alike=False):
    depth_mm = 24 - (POINTS - CENTRE).norm(dim=-1)
    values = torch.where(depth_mm > 0, 0.5, torch.where(POINTS[..., 2] > 270, -1.0, -0.3))
    values[((POINTS - LOOK_ALIKE).norm(dim=-1) < 20) & look_alike] = 0.5
    image, labels, distance = (Field(each, GRID.voxel_to_world) for each in (values, (depth_mm > 0).float(), depth_mm))
    case = TrainingCase(image, labels, torch.tensor([True]), {0: distance}, {0: POINTS[depth_mm > 2]})
    return Patch(case, POINTS, image.values, labels.values)


@pytest.mark.parametrize("seed", range(4))
def test_an_organ_grows_by_its_factors_and_keeps_its_tissue(seed):
    torch.manual_seed(seed)
    before = patch()
    growth = Growth.draw(before.case, 0)
    after = growth(before)
    assert float(after.labels.sum() / before.labels.sum()) == pytest.approx(float(growth.factors.prod()), rel=0.1)
    assert after.values[after.labels > 0].median() == pytest.approx(0.5)


def test_a_removed_organ_leaves_neither_label_nor_tissue():
    torch.manual_seed(0)
    before = patch()
    after = excise(before, 0)
    assert not after.labels.any() and after.values[before.labels > 0].max() < 0.4


@pytest.mark.parametrize("change", [crowd, fill_lung])
def test_new_neighbours_leave_the_organ_alone(change):
    torch.manual_seed(1)
    before = patch()
    after, organ = change(before), before.labels > 0
    assert after.labels.equal(before.labels) and after.values[organ].equal(before.values[organ])
    assert not after.values.equal(before.values)


def test_training_is_sent_to_a_look_alike_and_not_to_the_organ():
    locator, finds = ElasticBoundaryNet({"ball": 1}).locator, FalseFinds(interval=1)
    locator.forward = lambda x: torch.stack([0 * x[:, 0], 40 * (x[:, 0] - 1.3)], 1)
    finds.step(locator, patch().case)
    assert finds.draw() is None
    finds.step(locator, patch(look_alike=True).case)
    assert all((finds.draw()[1] - LOOK_ALIKE).norm() < 24 for _ in range(10))
