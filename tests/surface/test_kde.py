import numpy as np
import pytest
import torch
from sklearn.neighbors import KernelDensity

from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.kde import ending_point_density


@pytest.mark.parametrize("bandwidth_mm", [0.8, 2.5])
def test_matches_scikit_learn_without_the_collapsed_rays(bandwidth_mm):
    torch.manual_seed(0)
    radii_mm = (6 * torch.rand(5, 8, 12) - 2).clamp(min=0)
    shells = Shells(torch.randn(5, 3) + torch.tensor([-40, 3, 90]), radii_mm, DirectionGrid(8, 12, True))
    density = ending_point_density(shells, bandwidth_mm)

    affine = density.voxel_to_world.numpy()
    nodes = np.indices(density.values.shape).reshape(3, -1).T @ affine[:3, :3].T + affine[:3, 3]
    reference = KernelDensity(kernel="epanechnikov", bandwidth=bandwidth_mm).fit(shells.ending_points()[radii_mm > 0])
    expected = np.exp(reference.score_samples(nodes)) * bandwidth_mm**3
    np.testing.assert_allclose(density.values.flatten(), expected, atol=1e-6)
    assert expected.sum() == pytest.approx(1, abs=0.05)  # the lattice misses no point


def test_refuses_radii_that_are_not_numbers():
    with pytest.raises(ValueError, match="not finite"):
        ending_point_density(Shells(torch.zeros(1, 3), torch.full((1, 4, 4), torch.nan), DirectionGrid(4, 4, True)), 1)
