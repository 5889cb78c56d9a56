import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_ebp.geometry.distance import distance_field, signed_distance
from monai_ebp.geometry.field import Field


@given(st.integers(0, 10**6), st.floats(0.5, 9))
def test_equals_the_distance_to_the_nearest_voxel_cuboid_of_the_other_kind(seed, limit_mm):
    rng = np.random.default_rng(seed)
    mask, spacing_mm = rng.random((6, 5, 7)) < rng.choice([0.03, 0.5, 0.97]), rng.uniform(0.5, 5, 3)
    voxels, inside = np.argwhere(np.ones_like(mask)), mask.ravel()
    gaps_mm = np.linalg.norm((abs(voxels[:, None] - voxels) - 0.5).clip(0) * spacing_mm, axis=-1)
    expected = np.where(inside[:, None] != inside, gaps_mm, limit_mm).min(1).clip(max=limit_mm) * (2 * inside - 1)
    found = signed_distance(torch.from_numpy(mask), spacing_mm.tolist(), limit_mm)
    np.testing.assert_allclose(found.flatten(), expected, atol=1e-4)


def test_thick_slices_and_the_edge_of_the_scan():
    mask = torch.zeros(3, 3, 12, dtype=torch.bool)
    mask[:, :, :3] = True
    distance = distance_field(Field(mask, torch.diag(torch.tensor([1.0, 1, 5, 1]))), 8)
    heights_mm = torch.tensor([-9.0, 0, 5, 10, 12.5, 15, 50])
    found = distance.sample(torch.stack([torch.zeros(7), torch.ones(7), heights_mm], 1))
    np.testing.assert_allclose(found, [8, 8, 7.5, 2.5, 0, -2.5, -8], atol=1e-4)


def test_an_empty_mask_has_no_field():
    assert distance_field(Field(torch.zeros(3, 3, 3, dtype=torch.bool), torch.eye(4)), 2) is None
