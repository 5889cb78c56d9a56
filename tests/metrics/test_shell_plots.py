import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.metrics.shell_plots import ShellPlots
from monai_ebp.networks.boundary import PaperBoundaryNet

GRID = VoxelGrid.covering(torch.tensor([[-31.0, -31, -31], [31, 31, 11]]), 2.0)  # the scan cuts off the ball's top
BALL = Field(20 - GRID.points_world().norm(dim=-1), GRID.voxel_to_world)


class KnowsTheBall(PaperBoundaryNet):
    def __init__(self):
        super().__init__({"other": 1, "ball": 2}, directions=(16, 16), widths=(2, 2))

    def steps(self, image, shells, organ):
        return (20 - shells.ending_points().norm(dim=-1)).clamp(-1.6, 1.6), None


def test_steps_start_at_the_limit_and_die_away():
    steps_mm = ShellPlots(KnowsTheBall(), pivots=1, iterations=30).convergence(BALL, BALL, 1)
    assert steps_mm[0] == pytest.approx([1.6])
    assert steps_mm[-1] == pytest.approx([0], abs=0.01)


def test_agreement_drops_where_a_walk_leaves_the_organ():
    curves = ShellPlots(KnowsTheBall(), walk_iterations=40).walks(BALL, BALL, 1)
    assert list(curves) == ["right", "left", "front", "back", "down"]
    for beyond_mm, dice in curves.values():
        assert np.diff(beyond_mm) == pytest.approx(2.4, abs=1e-3)
        assert dice[beyond_mm < -4].min() > 0.9
        assert dice[beyond_mm > 4].max() == 0


@pytest.mark.parametrize(("asked", "size"), [(["other", "ball"], (1000, 340)), (["other"], None)])
def test_a_row_for_each_organ_that_is_asked_for_and_labelled(asked, size):
    label = MetaTensor(2 * (BALL.values[None] > 0), affine=GRID.voxel_to_world)
    item = {"image": label * 50.0, "label": label, "result": {"structures": dict.fromkeys(asked)}}
    picture = ShellPlots(KnowsTheBall(), iterations=3, walk_iterations=1)(item)
    assert (picture and picture.size) == size
