import pytest
import torch
from monai.data import MetaTensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.label_map import MakeLabelMap

GRID = VoxelGrid.covering(torch.tensor([[-50.0] * 3, [50.0] * 3]), 2.0)


@pytest.mark.parametrize(
    ("height_mm", "radius_mm", "error_mm", "alone", "clicked", "withheld"),
    [
        (42, 15, 7.0, False, False, True),  # unsure
        (42, 15, 0.5, True, False, True),  # sure, but alone at the top
        (-42, 15, 0.5, True, False, False),  # at the bottom, as the liver's dome is in a chest scan
        (42, 15, 0.5, False, False, False),
        (42, 15, 7.0, True, True, False),  # asked for
        (0, 15, 7.0, True, False, False),  # whole
        (30, 35, 16.0, True, False, False),  # large
    ],
)
def test_only_a_doubtful_fragment_is_withheld(height_mm, radius_mm, error_mm, alone, clicked, withheld):
    centre = torch.tensor([[0.0, 0, height_mm]])
    ball = Field(radius_mm - (GRID.points_world() - centre).norm(dim=-1), GRID.voxel_to_world)
    radii, errors = (torch.full((3, 12, 16), float(mm)) for mm in (radius_mm, error_mm))
    shells = Shells(centre.expand(3, 3), radii, DirectionGrid(12, 16), errors)
    prompt = Prompt(foreground_world=centre[: int(clicked)])
    organ = OrganShells(
        "ball", 2, shells, torch.zeros(1, 3), GRID, prompt, ball, surface=ball, coarse=ball, alone=alone
    )
    mask, report = MakeLabelMap()([organ], MetaTensor(torch.zeros(1, *GRID.shape), GRID.voxel_to_world))
    entry = report["structures"]["ball"]
    assert (entry["withheld"], entry["found"], bool(mask.any())) == (withheld, not withheld, not withheld)
    assert withheld or (entry["confidence"] < 0.8) == (error_mm > 1)
