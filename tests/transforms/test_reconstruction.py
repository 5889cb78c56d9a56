from dataclasses import replace

import pytest
import torch
from monai.data import Dataset
from monai.transforms import Compose

from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.handlers.reconstruction import AlphaShapeHandler, DensePointsHandler, InnerShellsHandler
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.reconstruction import (
    FillAlphaShape,
    FillAlphaShaped,
    KeepDensePoints,
    KeepDensePointsd,
    KeepInnerShells,
    KeepInnerShellsd,
)

GRID = DirectionGrid(40, 40, equal_area=True)
CENTRE = torch.tensor([-70.0, 20, 300])
REGION = VoxelGrid.covering(CENTRE + torch.tensor([[-30.0], [30]]), 1.0)
PAPER = Compose([KeepInnerShellsd(), KeepDensePointsd(), FillAlphaShaped()])


def on_ball(centre, radius_mm):
    offsets = torch.cartesian_prod(*[torch.tensor([-0.4, 0, 0.4]) * radius_mm] * 3)
    along = -torch.einsum("nk,pak->npa", offsets, GRID.vectors())
    return Shells(
        centre + offsets, along + (along**2 + radius_mm**2 - offsets.square().sum(1)[:, None, None]).sqrt(), GRID
    )


@pytest.fixture(scope="module")
def organ():
    """27 shells on a ball of 12 mm, then 27 on a smaller one beside it."""
    shells = Shells.concatenate([on_ball(CENTRE, 12), on_ball(CENTRE + torch.tensor([20, 0, 0]), 7)])
    return OrganShells("ball", 1, shells, torch.arange(54.0).expand(2, -1), REGION)


def dice_with_ball(surface):
    points = REGION.points_world()
    found, truth = surface.sample(points) > 0, (points - CENTRE).norm(dim=-1) < 12
    return float(2 * (found & truth).sum() / (found.sum() + truth.sum()))


def test_rebuilds_the_ball_without_its_neighbour(organ):
    (result,) = PAPER({"pred": [organ]})["pred"]
    assert result.steps_mm.tolist() == [list(range(27))] * 2
    assert dice_with_ball(result.surface) > 0.96
    assert organ.surface is None and len(organ.shells) == 54


def test_min_share_keeps_the_same_band_however_many_points_there_are(organ):
    ball = on_ball(CENTRE, 12)
    crowded = Shells.concatenate([on_ball(CENTRE + torch.tensor([40 * step, 0, 0]), 12) for step in range(6)])
    bands = [KeepDensePoints(min_share=0.5)([replace(organ, shells=each)])[0].surface for each in (ball, crowded)]
    alone, beside = (band.sample(REGION.points_world()[:45], nearest=True) > 0 for band in bands)
    assert alone.sum() > 1000 and (alone != beside).sum() < 0.01 * alone.sum()


def test_all_large_groups_stay_if_none_leads(organ):
    balls = [on_ball(CENTRE + torch.tensor([30 * step, 0, 0]), mm) for step, mm in enumerate((10, 9, 8, 4))]
    (result,) = KeepInnerShells()([replace(organ, shells=Shells.concatenate(balls), steps_mm=torch.zeros(1, 108))])
    assert len(result.shells) == 3 * 27


def test_density_drops_stray_ending_points(organ):
    shells = on_ball(CENTRE, 12)
    shells.radii_mm[:, 20, ::4] *= 1.6
    strays = shells.ending_points()[:, 20, ::4]
    for threshold, kept in ((-14, True), (-10, False)):
        (result,) = KeepDensePoints(1.6, threshold)([replace(organ, shells=shells)])
        assert bool((result.surface.sample(strays) > 0).any()) == kept
        assert (result.surface.sample(CENTRE + 12 * GRID.vectors()) > 0).all()


@pytest.mark.parametrize("count", [0, 3], ids=["no shells", "collapsed shells"])
def test_an_absent_organ_has_no_surface(organ, count):
    absent = replace(organ, shells=Shells.spheres(torch.rand(count, 3), 0, GRID), steps_mm=torch.zeros(2, count))
    (result,) = PAPER({"pred": [absent]})["pred"]
    assert result.surface is None and len(result.shells) == 0


def test_handlers_rebuild_the_ball_in_an_evaluator(organ):
    handlers = [InnerShellsHandler(), DensePointsHandler(bandwidth_mm=1), AlphaShapeHandler(thinning_mm=1)]
    cases = Dataset([{"image": torch.zeros(1, 2, 2, 2)}])
    evaluator = CaseEvaluator("cpu", cases, torch.nn.Identity(), lambda *_: [[organ]], val_handlers=handlers)
    evaluator.run()
    assert dice_with_ball(evaluator.state.output["pred"][0].surface) > 0.96


def test_alpha_shape_needs_boundary_points(organ):
    with pytest.raises(InputError, match="KeepDensePoints first"):
        FillAlphaShape()([organ])


@pytest.mark.parametrize(
    ("transform", "name"),
    [(KeepInnerShells, "samples"), (KeepDensePoints, "bandwidth_mm"), (FillAlphaShape, "alpha_mm")],
)
def test_refuses_settings_of_zero(transform, name):
    with pytest.raises(InputError, match=f"{name} must be above 0"):
        transform(**{name: 0})
