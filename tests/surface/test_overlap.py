import numpy as np
import pytest
import torch

from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.overlap import neighbouring_pairs, shell_iou


def test_iou_of_balls():
    pivots = torch.tensor([[0.0, 0, 0], [0, 10, 0], [0, 0, 0], [0, 21, 0], [0, 0, 0], [1, 0, 0]]) + 100
    radii_mm = torch.tensor([10.0, 10, 5, 10, 0, 0])[:, None, None].expand(-1, 12, 16)
    pairs = np.array([[0, 1], [0, 2], [0, 3], [4, 5]])
    lens = 5 / 16  # of a ball, when each centre lies on the other's surface
    iou = shell_iou(Shells(pivots, radii_mm, DirectionGrid(12, 16, True)), pairs)
    assert iou == pytest.approx([lens / (2 - lens), 1 / 8, 0, 0], abs=0.01)


@pytest.mark.parametrize(
    ("positions", "neighbours", "expected"),
    [([0, 1, 5, 7], 1, [[0, 1], [2, 3]]), ([0, 1, 5], 12, [[0, 1], [0, 2], [1, 2]]), ([0], 3, []), ([], 3, [])],
)
def test_neighbouring_pairs(positions, neighbours, expected):
    assert neighbouring_pairs(torch.tensor(positions)[:, None] * torch.ones(3), neighbours).tolist() == expected
