from dataclasses import replace

import pytest
import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.networks.boundary import TrueDistance
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.pivots import inner_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.confidence import expected_dice, mutual_dice, shell_agreement, shell_confidence
from monai_ebp.surface.fusion import DepthFusion

RAYS = DirectionGrid(24, 32)
REGION = VoxelGrid.covering(torch.tensor([[-40.0, -40, -26], [40, 40, 26]]), 2.0)
POINTS = REGION.points_world()
BALL_MM = 20 - POINTS.norm(dim=-1)


def concentric(*radii_mm):
    return Shells.concatenate([Shells.spheres(torch.zeros(1, 3), radius_mm, RAYS) for radius_mm in radii_mm])


def organ(shells, start, coarse):
    return OrganShells("ball", 1, shells, torch.zeros(0), REGION, start=start, coarse=coarse)


def test_near_the_surface_the_field_is_the_signed_distance():
    fused, near = DepthFusion()(concentric(*[20] * 8), REGION).values, BALL_MM.abs() < 1.5
    torch.testing.assert_close(fused[near], BALL_MM[near], atol=0.1, rtol=0)
    assert torch.equal(fused[~near] > 0, BALL_MM[~near] > 0)


def test_a_ring_keeps_its_hole():
    ring = Field(8 - torch.hypot(POINTS[..., :2].norm(dim=-1) - 25, POINTS[..., 2]), REGION.voxel_to_world)
    shells, _ = ShellIteration()(TrueDistance(), ring, Shells.on_surface(inner_pivots(ring, 24), ring, RAYS))
    found, truth = DepthFusion()(shells, REGION, ring).values > 0, ring.values > 0
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.97


def test_short_rays_place_the_surface():
    pivots = torch.tensor([[15.0, 0, 0], [-15, 0, 0]])
    shells = Shells(pivots, torch.tensor([5.0, 37])[:, None, None].expand(-1, 24, 32), RAYS)  # reaching 20 and 22
    inside, outside = DepthFusion()(shells, REGION).sample(torch.tensor([[19.4, 0, 0], [20.6, 0, 0]]))
    assert inside > 0 > outside


def test_agreement_falls_when_shells_disagree():
    ball = Field(BALL_MM, REGION.voxel_to_world)
    assert shell_agreement(concentric(20, 20, 20), ball) > 0.99
    assert shell_agreement(concentric(16, 20, 24), ball) < 0.85


def test_the_expected_dice_is_that_of_a_ball_grown_by_the_predicted_error():
    ball, grown = (Field(BALL_MM + mm, REGION.voxel_to_world) for mm in (0, 1))
    shells = replace(concentric(20), error_mm=torch.ones(1, 24, 32))
    true_dice = 2 * 20**3 / (20**3 + 21**3)
    assert expected_dice(shells, ball) == pytest.approx(true_dice, abs=0.01)
    assert mutual_dice(ball, grown) == pytest.approx(true_dice, abs=0.015)
    assert shell_confidence(1.0, organ(shells, grown, grown), ball) == pytest.approx(true_dice ** (2 / 3), abs=0.01)


def test_confidence_leaves_out_what_a_model_does_not_give():
    ball = Field(BALL_MM, REGION.voxel_to_world)
    assert shell_confidence(0.9, organ(concentric(20), None, None), ball) == pytest.approx(0.9)
    assert shell_confidence(0.9, organ(concentric(20), ball, ball.holding(-BALL_MM - 5)), ball) == 0
