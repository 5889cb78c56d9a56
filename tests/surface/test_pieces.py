import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.surface.pieces import main_pieces, pieces_at
from monai_ebp.surface.voxels import paint_surfaces

GRID = VoxelGrid.covering(torch.tensor([[-40.0, -30, -30], [70, 30, 30]]), 2.0)


def ball(x_mm, radius_mm):
    return radius_mm - (GRID.points_world() - torch.tensor([x_mm, 0, 0])).norm(dim=-1)


def field(values):
    return Field(values, GRID.voxel_to_world)


def test_a_pair_of_organs_stays_and_a_crumb_goes_unless_it_is_clicked():
    pair, crumb = (ball(-20, 15) > 0) | (ball(20, 12) > 0), ball(55, 5) > 0
    assert torch.equal(main_pieces(field(pair | crumb)), pair)
    assert torch.equal(pieces_at(field(pair | crumb), torch.tensor([[55.0, 0, 0]])), crumb)


def test_judges_decide_a_voxel_that_two_surfaces_claim():
    labels = Field(torch.zeros(20, 20, 20, dtype=torch.uint8), torch.eye(4))
    away_mm = (labels.grid.points_world() - 10).norm(dim=-1)
    organ, vein = labels.holding(9 - away_mm), labels.holding(3 - away_mm)
    for judges, owner in ((None, 1), ([labels.holding(away_mm - 3), vein], 2)):
        paint_surfaces(labels, [(1, organ, None), (2, vein, None)], judges)
        assert labels.values[away_mm < 2.9].unique().tolist() == [owner] and labels.values[10, 10, 16] == 1
