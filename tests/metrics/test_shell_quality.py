import pytest
import torch

from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.metrics.shell_quality import InterPivotDiceMetric, ShellConvergenceMetric
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells

NAN = float("nan")


def balls(positions_mm, steps_mm=()):
    pivots = torch.tensor(positions_mm).float()[:, None] * torch.tensor([1, 0, 0])
    shells = Shells.spheres(pivots, 10, DirectionGrid(8, 8))
    return OrganShells("ball", 1, shells, torch.tensor(steps_mm), VoxelGrid((1, 1, 1), torch.eye(4).double()))


def test_convergence_looks_at_each_shells_last_step():
    steps_mm = [[1.6, 0.1, 1.6, 0.2], [0.1, 1.0, 1.6, NAN], [NAN, 0.5, 0.3, NAN]]
    metric = ShellConvergenceMetric()
    torch.testing.assert_close(metric([balls([0] * 4, steps_mm), balls([])]), torch.tensor([0.75, NAN]), equal_nan=True)
    metric([balls([0], [[1.0]])])
    assert metric.aggregate() == 0.375


def test_inter_pivot_dice_of_balls():
    metric = InterPivotDiceMetric(neighbours=1)
    lens = 5 / 16  # of a ball, when each centre lies on the other's surface
    values = metric([balls([0, 10]), balls([0, 10, 30, 30]), balls([0])])
    assert values.tolist() == pytest.approx([lens, (lens + 1) / 2, NAN], abs=0.01, nan_ok=True)
    metric.reset()
    metric([balls([5, 5])])
    assert metric.aggregate() == 1
