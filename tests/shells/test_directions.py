import numpy as np
import pytest
import torch

from monai_ebp.shells.directions import DirectionGrid


def test_equal_area_is_the_papers_formula():
    polar = np.arccos(2 * np.arange(120, 0, -1) / 121 - 1)[:, None] - np.pi / 2
    azimuth = 2 * np.pi * np.arange(120) / 120
    expected = np.broadcast_arrays(np.cos(azimuth) * np.cos(polar), np.sin(azimuth) * np.cos(polar), np.sin(polar))
    np.testing.assert_allclose(DirectionGrid(120, 120, True).vectors(), np.stack(expected, -1), atol=1e-6)


@pytest.mark.parametrize("equal_area", [False, True])
def test_lookup_at_a_grid_direction_gives_its_own_value(equal_area):
    grid = DirectionGrid(7, 10, equal_area)
    maps = torch.arange(70.0).view(1, 1, 7, 10)
    found = grid.lookup(maps, *grid.vectors().view(1, -1, 3).unbind(-1))
    torch.testing.assert_close(found.flatten(), maps.flatten(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("equal_area", [False, True])
def test_resampling_a_smooth_map_has_no_seam(equal_area):
    source, target = DirectionGrid(60, 40, equal_area), DirectionGrid(6, 97)
    slope = torch.tensor([0.3, 1.0, -0.5])
    found = target.resample((source.vectors() @ slope)[None], source)
    torch.testing.assert_close(found[0], target.vectors() @ slope, atol=0.015, rtol=0)
