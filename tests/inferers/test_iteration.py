import numpy as np
import pytest
import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells

SPACE = VoxelGrid.covering(torch.tensor([[-60.0], [60]]).expand(2, 3), 20)
IMAGE = Field(torch.zeros(SPACE.shape), SPACE.voxel_to_world)


class Ball:
    """Knows a ball of 12 mm round the origin, give or take noise, and notes the size of each batch."""

    def __init__(self, limit_mm=2.0, noise_mm=0.0):
        self.limit_mm, self.noise_mm, self.batches = limit_mm, noise_mm, []

    def steps(self, image, shells, organ):
        self.batches.append(len(shells))
        step_mm = (12 - shells.ending_points().norm(dim=-1)).clamp(-self.limit_mm, self.limit_mm)
        return step_mm + self.noise_mm * torch.randn_like(step_mm), None


def spheres(pivots, size=8):
    return Shells.spheres(torch.tensor(pivots).float().view(-1, 3), 4, DirectionGrid(size, size))


def test_converged_and_collapsed_shells_leave_the_batch():
    model = Ball()
    shells, steps_mm = ShellIteration(steps=7)(model, IMAGE, spheres([[40, 0, 0], [0, 0, 0]]))
    assert model.batches == [2, 2, 1, 1, 1]
    assert shells.pivots_world.tolist() == [[0, 0, 0]]
    np.testing.assert_allclose(shells.radii_mm, 12, atol=1e-4)
    np.testing.assert_allclose(steps_mm[:, 0], [2, 2, 2, 2, 0, np.nan, np.nan], atol=1e-4)


def test_batches_do_not_grow_with_the_number_of_shells():
    largest = []
    for count in (40, 120):
        model, start = Ball(), spheres([[index / count, 0, 0] for index in range(count)], size=64)
        shells, _ = ShellIteration(steps=1)(model, IMAGE, start)
        assert torch.equal(shells.pivots_world, start.pivots_world)
        largest.append(max(model.batches))
    assert largest[0] == largest[1]


@pytest.mark.parametrize("pivots", [[], [[40, 0, 0]]], ids=["none", "all outer"])
def test_no_shell_is_left(pivots):
    shells, steps_mm = ShellIteration(steps=3)(Ball(), IMAGE, spheres(pivots))
    assert (len(shells), steps_mm.shape) == (0, (3, 0))


def test_spatial_consistency_is_unbiased_and_averages_noise_away():
    torch.manual_seed(0)
    for samples, noise_mm, error_mm in [(5, 0, 0), (0, 1, 1), (16, 1, 0.25)]:
        shells, _ = ShellIteration(1, consistency_samples=samples)(Ball(20, noise_mm), IMAGE, spheres([0, 0, 0], 32))
        assert float((shells.radii_mm - 12).square().mean().sqrt()) == pytest.approx(error_mm, rel=0.1, abs=1e-4)


def test_shells_that_are_mostly_collapsed_are_dropped_on_request():
    start = spheres([[0, 0, 0], [13, 0, 0]])
    assert len(ShellIteration(steps=8)(Ball(), IMAGE, start)[0]) == 2
    assert len(ShellIteration(steps=8, least_open_share=0.5)(Ball(), IMAGE, start)[0]) == 1


def test_a_shell_escapes_where_the_box_cuts_its_organ_but_not_where_the_scan_does():
    half = VoxelGrid.covering(torch.tensor([[-20.0, -20, -20], [20, 20, 4]]), 2)
    iteration, start = ShellIteration(steps=8, most_escaped_share=0.05), spheres([[0, 0, -2]])
    assert len(iteration(Ball(), IMAGE, start, bounds=half)[0]) == 0
    assert len(iteration(Ball(), Field(torch.zeros(half.shape), half.voxel_to_world), start, bounds=half)[0]) == 1
