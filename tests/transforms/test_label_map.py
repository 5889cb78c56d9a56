import pytest
import torch
from monai.data import MetaTensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells, Prompt
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.label_map import MakeLabelMap

GRID = VoxelGrid.covering(torch.tensor([[-50.0] * 3, [50.0] * 3]), 2.0)
NO_SHELLS = Shells.spheres(torch.zeros(0, 3), 0.0, DirectionGrid(4, 4))


def paint(height_mm=0.0, **fields):
    """A ball of 14 ml."""
    ball = Field(15 - (GRID.points_world() - torch.tensor([0, 0, height_mm])).norm(dim=-1), GRID.voxel_to_world)
    organ = OrganShells("ball", 2, NO_SHELLS, torch.zeros(0, 0), GRID, surface=ball, **fields)
    mask, report = MakeLabelMap()([organ], MetaTensor(torch.zeros(1, *GRID.shape), GRID.voxel_to_world))
    return mask.as_tensor()[0], report["structures"]["ball"]


@pytest.mark.parametrize(
    ("fields", "reasons"),
    [
        ({"confidence": 0.95, "usual_ml": (10, 20)}, []),
        ({"confidence": 0.75}, ["low confidence"]),
        ({"usual_ml": (2, 10)}, ["unusual size: 2 to 10 ml is usual"]),
        ({"usual_ml": (30, 1200)}, ["unusual size: 30 to 1,200 ml is usual"]),
        ({"usual_ml": (30, 1200), "height_mm": 45.0}, []),  # the rest may lie beyond the scan
        ({"review": ("it lies elsewhere",)}, ["it lies elsewhere"]),
    ],
)
def test_a_doubtful_mask_is_kept_and_marked_with_its_reason(fields, reasons):
    mask, entry = paint(**fields)
    assert mask.any() and entry["review"] == reasons


def test_clicked_voxels_get_their_class_whatever_the_surface_says():
    inside, outside = (apply_affine(GRID.voxel_to_world, torch.tensor([[at] * 3])) for at in (3.0, 25.0))
    mask, _ = paint(prompt=Prompt(foreground_world=inside, background_world=outside))
    assert (mask[3, 3, 3], mask[25, 25, 25], mask[24, 25, 25]) == (2, 0, 2)
