import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.surface.pieces import cut_at_clicks, main_pieces

GRID = VoxelGrid.covering(torch.tensor([[-40.0, -30, -30], [70, 30, 30]]), 2.0)
NO_CLICKS = torch.zeros(0, 3)


def ball(x_mm, radius_mm):
    return radius_mm - (GRID.points_world() - torch.tensor([x_mm, 0, 0])).norm(dim=-1)


def field(values):
    return Field(values, GRID.voxel_to_world)


def test_a_pair_of_organs_stays_and_a_crumb_goes_unless_it_is_clicked():
    pair, crumb = (ball(-20, 15) > 0) | (ball(20, 12) > 0), ball(55, 5) > 0
    assert torch.equal(main_pieces(field(pair | crumb)), pair)
    assert torch.equal(main_pieces(field(pair | crumb), torch.tensor([[55.0, 0, 0]])), crumb)


def test_a_background_click_removes_a_leak_at_its_neck():
    organ, leak = ball(0, 25), ball(37, 15)
    left = cut_at_clicks(field(organ.maximum(leak)), torch.tensor([[42.0, 3, 0]]), NO_CLICKS).values > 0
    assert (left & (organ > 0)).sum() > 0.98 * (organ > 0).sum()
    assert not (left & (organ < -3)).any()


def test_a_background_click_outside_the_mask_changes_nothing():
    organ = field(ball(0, 25))
    assert torch.equal(cut_at_clicks(organ, torch.tensor([[50.0, 0, 0]]), NO_CLICKS).values, organ.values)
