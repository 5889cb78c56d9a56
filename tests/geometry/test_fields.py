import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells

AXES = st.permutations([0, 1, 2])
SCALES = st.lists(st.sampled_from([-2.5, -1.0, 0.6, 1.0, 3.0]), min_size=3, max_size=3)


def placement(axes, scales, shift=0.0, shear=0.0):
    matrix = torch.eye(4, dtype=torch.float64)
    matrix[:3, :3] = torch.eye(3)[list(axes)] * torch.tensor(scales)
    matrix[:3, 3], matrix[0, 1] = shift, matrix[0, 1] + shear
    return matrix


def noise(matrix):
    return Field(torch.randn(5, 6, 7, generator=torch.Generator().manual_seed(0)), matrix)


@given(AXES, SCALES, AXES, SCALES, st.sampled_from([0.0, 0.13]))
def test_resampling_an_axis_at_a_time_is_trilinear_sampling(axes, scales, other_axes, other_scales, shear):
    field, grid = noise(placement(axes, scales)), VoxelGrid((8, 3, 9), placement(other_axes, other_scales, 0.7, shear))
    torch.testing.assert_close(field.on(grid).values, field.sample(grid.points_world()), atol=1e-4, rtol=0)


@given(AXES, SCALES, st.floats(-30, 30))
def test_padding_reaches_the_point_and_moves_nothing(axes, scales, place):
    field, point = noise(placement(axes, scales)), torch.tensor([[place, 4.3, -place]])
    padded = field.padded(point, -9.0)
    assert padded.grid.widened(0.01).contains(point).all()
    torch.testing.assert_close(padded.on(field.grid).values, field.values, atol=1e-4, rtol=0)


@given(AXES, st.lists(st.sampled_from([-2.0, 2.0]), min_size=3, max_size=3))
def test_turned_shells_enclose_the_turned_ball(axes, scales):
    grid, centre, motion = DirectionGrid(32, 48), torch.tensor([3.0, -5, 7]), placement(axes, scales, 11.0)
    along = grid.vectors() @ centre
    shells = Shells(torch.zeros(1, 3), (along + (along.square() + 400 - centre.square().sum()).sqrt())[None], grid)
    radii = (shells.turned(motion).ending_points() - apply_affine(motion, centre)).norm(dim=-1)
    torch.testing.assert_close(radii, torch.full_like(radii, 40.0), atol=0.7, rtol=0)


@given(AXES, SCALES, AXES, SCALES, st.sampled_from([0.0, 0.13]))
def test_a_grid_covers_the_voxels_whose_centres_it_contains(axes, scales, other_axes, other_scales, shear):
    box, grid = (
        noise(placement(axes, scales)).grid,
        VoxelGrid((8, 3, 9), placement(other_axes, other_scales, 0.177, shear)),
    )
    assert box.covers(grid).equal(box.contains(grid.points_world()))
