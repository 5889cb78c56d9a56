"""Fields, grids and shells under any affine: oblique, sheared, flipped and with thick slices."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from nibabel.orientations import apply_orientation, inv_ornt_aff
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import pool, windowed_scan
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.pivots import grid_pivots, inner_pivots
from monai_ebp.shells.sampling import ShellChannels, true_steps
from monai_ebp.shells.shells import Shells

SHAPE = (9, 12, 7)
RAYS = DirectionGrid(24, 32)
SPACE = VoxelGrid.covering(torch.tensor([[-30.0], [30]]).expand(2, 3), 1.5)
BALL = Field(20 - SPACE.points_world().norm(dim=-1), SPACE.voxel_to_world)


@st.composite
def affines(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    affine, shear = np.eye(4), np.eye(3) + np.triu(rng.uniform(-0.2, 0.2, (3, 3)), 1)
    affine[:3, :3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() @ shear
    affine[:3, :3] *= rng.uniform(0.6, 5, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(-300, 300, 3)
    return affine


def world(affine, voxels):
    return torch.from_numpy(apply_affine(affine, voxels)).float()


@given(affines())
def test_sampling_matches_scipy_inside_and_beyond_the_faces(affine):
    rng = np.random.default_rng(0)
    values, voxels = rng.random(SHAPE), rng.uniform(-3, 14, (101, 3))
    found = Field(torch.from_numpy(values).float(), affine).sample(world(affine, voxels))
    np.testing.assert_allclose(found, map_coordinates(values, voxels.T, order=1, mode="nearest"), atol=1e-3)


@given(affines())
def test_a_strided_part_stays_in_place_and_is_found_again(affine):
    grid = VoxelGrid(SHAPE, torch.from_numpy(affine))
    np.testing.assert_allclose(grid[1::2, 3:, ::3].points_world()[2, 1, 2], world(affine, [5, 4, 6]), atol=1e-3)
    window = (slice(2, 9), slice(0, 5), slice(3, 4))
    assert grid.window(grid[window].corners_world()) == window


@given(affines())
def test_rays_exit_on_a_face(affine):
    pivots = world(affine, [[1, 2, 3], [8, 11, 0]])
    radii_mm = VoxelGrid(SHAPE, torch.from_numpy(affine)).exit_mm(pivots, RAYS.vectors())
    voxels = apply_affine(np.linalg.inv(affine), Shells(pivots, radii_mm, RAYS).ending_points().numpy())
    np.testing.assert_allclose(np.maximum(-0.5 - voxels, voxels + 0.5 - SHAPE).max(-1), 0, atol=1e-3)


@given(affines())
def test_pooling_keeps_a_linear_ramp_in_place(affine):
    slope = torch.tensor([0.1, -0.2, 0.3])
    pooled = pool(Field(world(affine, np.indices(SHAPE).transpose(1, 2, 3, 0)) @ slope, affine), 6)
    torch.testing.assert_close(pooled.values, pooled.grid.points_world() @ slope, atol=1e-3, rtol=0)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_the_windowed_scan_is_the_same_however_the_file_is_laid_out(order, flips):
    scan, affine = np.random.default_rng(0).integers(-300, 400, (11, 14, 5), np.int16), np.diag([0.5, 0.7, 3, 1])
    layout = np.column_stack([order, flips])
    stored = torch.from_numpy(apply_orientation(scan, layout).copy())
    found = windowed_scan(stored, affine @ inv_ornt_aff(layout, scan.shape), (-100, 300), 1.5)
    expected = ((scan[:9].clip(-100, 300) - 100) / 200).reshape(3, 3, 7, 2, 5).mean((1, 3))
    np.testing.assert_allclose(found.values, expected, atol=1e-5)
    np.testing.assert_allclose(
        found.grid.points_world()[[0, 1], [0, 1], [0, 1]], [[0.5, 0.35, 0], [2, 1.75, 3]], atol=1e-5
    )


@given(affines())
def test_channels_follow_equation_5(affine):
    grid = VoxelGrid((90, 90, 90), torch.from_numpy(affine))[::15, ::15, ::15]
    height = Field(grid.points_world()[..., 2], grid.voxel_to_world)
    pivot = world(affine, [[40, 40, 40]])
    found = ShellChannels(spacing_mm=1).sample(height, Shells.spheres(pivot, 9, RAYS))
    along_mm = torch.tensor([7.0, 8, 9, 10, 11, 1, 2, 3, 4, 5])[:, None, None]
    torch.testing.assert_close(found[0], pivot[0, 2] + along_mm * RAYS.vectors()[..., 2], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("radius_mm", "step_mm"), [(5, 2), (19, 1), (20.5, -0.5), (28, -2)])
def test_true_steps_are_truncated_distances(radius_mm, step_mm):
    found = true_steps(BALL, Shells.spheres(torch.zeros(1, 3), radius_mm, RAYS), limit_mm=2)
    np.testing.assert_allclose(found, step_mm, atol=0.05)


def test_shells_started_on_a_ball_end_on_it_and_enclose_it():
    shells = Shells.on_surface(torch.tensor([[0.0, 0, 0], [8, -5, 3]]), BALL, RAYS)
    np.testing.assert_allclose(shells.ending_points().norm(dim=-1), 20, atol=0.7)
    depth_mm = shells.depth_mm(torch.tensor([[15.0, 0, 0], [0, -24, 0]]))
    np.testing.assert_allclose(depth_mm[0], [5, -4], atol=0.1)
    assert depth_mm[1].sign().tolist() == [1, -1]


@given(affines(), st.integers(1, 60))
def test_lattice_pivots_lie_in_the_box_and_obey_the_cap(affine, most):
    pivots = grid_pivots(VoxelGrid(SHAPE, torch.from_numpy(affine)), 6.0, most)
    voxels = apply_affine(np.linalg.inv(affine), pivots.numpy())
    assert 1 <= len(pivots) <= most
    assert (voxels > -0.501).all() and (voxels < np.array(SHAPE) - 0.499).all()


def test_lattice_pivots_have_the_spacing_asked_for():
    assert grid_pivots(SPACE, (20, 30, 60)).tolist() == [[x, y, 0] for x in (-20, 0, 20) for y in (-15, 15)]


@pytest.mark.parametrize("most", [1, 8, 40])
def test_inner_pivots_lie_well_inside(most):
    pivots = inner_pivots(BALL, most)
    assert most / 4 <= len(pivots.unique(dim=0)) <= most
    assert pivots.norm(dim=1).max() < 18
