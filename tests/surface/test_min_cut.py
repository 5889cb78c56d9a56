from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.min_cut import cut_graph, inner_shells

GRID = DirectionGrid(16, 24, True)


def shells_on_ball(pivots, centre, radius_mm, reach_mm):
    """Rays end on the ball's far side, at `reach_mm` if that is nearer, and collapse if they miss the ball."""
    rays = Shells(torch.zeros(1, 3), torch.ones(1, 16, 24), GRID).ending_points()[0]
    offset = torch.tensor(centre) - pivots
    along = torch.einsum("nk,pak->npa", offset, rays)
    chord = (along**2 + radius_mm**2 - offset.square().sum(1)[:, None, None]).sqrt()
    return (along + chord).nan_to_num().clamp(0, reach_mm)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_the_cut_is_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(list(combinations(range(7), 2)))[:9]
    weights, costs, known = rng.random(9), rng.random(7) / 2, np.arange(7) < 2

    def price(side):
        return weights[side[pairs[:, 0]] != side[pairs[:, 1]]].sum() + costs[side].sum()

    cheapest = min(price(np.array([True, True, *rest])) for rest in product([False, True], repeat=5))
    found = cut_graph(pairs, weights, known, costs)
    assert found[:2].all()
    assert price(found) == pytest.approx(cheapest, abs=1e-3)


@pytest.mark.parametrize("reach_mm", [100, 12], ids=["converged", "still growing"])
def test_keeps_the_organ_and_drops_the_smaller_one_that_touches_it(reach_mm):
    pivots = torch.cartesian_prod(torch.arange(-27.0, 52, 6), *[torch.arange(-27.0, 28, 6)] * 2)
    in_organ = pivots.norm(dim=1) < 22
    in_other = (pivots - torch.tensor([35, 0, 0])).norm(dim=1) < 15
    radii_mm = shells_on_ball(pivots, [0, 0, 0], 22, reach_mm)
    radii_mm[in_other & ~in_organ] = shells_on_ball(pivots[in_other & ~in_organ], [35, 0, 0], 15, reach_mm)
    kept = inner_shells(Shells(pivots, radii_mm, GRID))
    assert kept[in_organ & ~in_other].all()
    assert not kept[~in_organ].any()


@pytest.mark.parametrize(("radii_mm", "expected"), [([], []), ([0], [False]), ([4], [True]), ([4, 9], [False, True])])
def test_few_shells(radii_mm, expected):
    pivots = 100.0 * torch.arange(len(radii_mm))[:, None].expand(-1, 3)
    shells = Shells(pivots, torch.tensor(radii_mm).float()[:, None, None].expand(-1, 16, 24), GRID)
    assert inner_shells(shells).tolist() == expected
