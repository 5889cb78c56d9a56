import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import ConvexHull

from monai_ebp.geometry.field import Field
from monai_ebp.surface.alpha_shape import alpha_solid, alpha_triangles, voxelise_triangles

X, Y, Z = np.mgrid[-16:17, -16:17, -16:17]
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
LATTICE = torch.tensor([[2.0, 0, 0, -22], [0, 2, 0, -32], [0, 0, 2, -32], [0, 0, 0, 1]])  # centred on (10, 0, 0)


def solid_of(mask, alpha_mm, thinning_mm=0.0):
    return alpha_solid(Field(torch.from_numpy(mask).float(), LATTICE), alpha_mm, thinning_mm)


def test_a_tetrahedron_is_kept_from_its_circumradius_up():
    corner = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [0, 0, 2], [50, 50, 50.0]])  # circumradius: the root of 3
    assert len(alpha_triangles(corner, 1.72)) == 0
    assert sorted(np.sort(alpha_triangles(corner, 1.74)).tolist()) == [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_a_voxelised_hull_is_watertight_and_tight(seed):
    hull = ConvexHull(np.random.default_rng(seed).uniform(1, 31, (12, 3)))
    filled = ndimage.binary_fill_holes(voxelise_triangles(hull.points[hull.simplices], X.shape))
    outside_by = (np.stack([X + 16, Y + 16, Z + 16, np.ones_like(X)], -1) @ hull.equations.T).max(-1)
    assert filled[outside_by < 0].all()
    assert outside_by[filled].max() <= 3**0.5 / 2


@pytest.mark.parametrize("thinning_mm", [0, 3])
def test_a_perforated_sphere_is_closed_filled_and_thinned(thinning_mm):
    band = (RADIUS > 10) & (RADIUS <= 12) & (np.random.default_rng(0).random(X.shape) < 0.5) & (np.hypot(X, Y) > 2)
    assert not ndimage.binary_fill_holes(band)[16, 16, 16]
    solid = solid_of(band, alpha_mm=10, thinning_mm=thinning_mm)
    radius_mm = (float((solid.values > 0).sum()) * 8 * 3 / (4 * np.pi)) ** (1 / 3)
    assert radius_mm == pytest.approx(24 - thinning_mm, abs=1.5)  # voxels are 2 mm, and the band's outside is pitted
    centre = torch.nonzero(solid.values > 0).float().mean(0)
    assert (2 * centre + solid.voxel_to_world[:3, 3]).tolist() == pytest.approx([10, 0, 0], abs=0.4)


@pytest.mark.parametrize(("alpha_mm", "hole_kept"), [(6, True), (60, False)])
def test_alpha_decides_whether_a_ring_keeps_its_hole(alpha_mm, hole_kept):
    ring = np.hypot(np.hypot(X, Y) - 10, Z) <= 4
    assert bool(solid_of(ring, alpha_mm).sample(torch.tensor([[10.0, 0, 0]])) < 0) == hole_kept


@pytest.mark.parametrize("mask", [RADIUS < 0, RADIUS == 0, (Z == 0) & (RADIUS < 5), (Y == 0) & (Z == 0)])
def test_flat_and_empty_clouds_thin_to_nothing(mask):
    depth_mm = solid_of(mask, alpha_mm=8, thinning_mm=2).values
    assert depth_mm.isfinite().all() and (depth_mm < 0).all()


def test_a_gap_wider_than_alpha_does_not_leave_the_solid_hollow():
    band = (RADIUS > 10) & (RADIUS <= 12) & ((np.hypot(X, Y) > 5) | (Z < 0))
    filled = solid_of(band, alpha_mm=4).values[1:-1, 1:-1, 1:-1] > 0
    assert filled[(RADIUS <= 12) & (np.maximum(abs(X), abs(Y)) > 5)].all()  # all but the shaft under the gap
