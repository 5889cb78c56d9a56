import pytest
import torch

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.surface.calibration import Calibration
from monai_ebp.surface.edits import apply_edits, click_edit

GRID = VoxelGrid.covering(torch.tensor([[-60.0, -36, -36], [60, 36, 36]]), 2.0)
NONE = torch.zeros(0, 3)


def ball(x_mm, radius_mm):
    return (radius_mm - (GRID.points_world() - torch.tensor([x_mm, 0, 0])).norm(dim=-1)).clamp(-8, 8)


def field(values):
    return Field(values, GRID.voxel_to_world)


def edited(before, proposal, x_mm, adds, opposed=NONE):
    edit = click_edit(field(before), field(proposal), torch.tensor([x_mm, 0, 0]), adds, opposed)
    return apply_edits(field(before), [edit]).on(GRID).values > 0


@pytest.mark.parametrize("adds", [True, False])
def test_only_the_lobe_at_the_click_changes(adds):
    organ, clicked, other = ball(0, 25), ball(33, 14), ball(-33, 14)
    lobed = organ.maximum(clicked).maximum(other)
    before, proposal = (organ, lobed + 0.4) if adds else (lobed, organ - 0.4)
    changed = edited(before, proposal, 37.0, adds) != (before > 0)
    lobe = (clicked > 0) & (organ <= 0)
    assert (changed & lobe).sum() > 0.9 * lobe.sum()
    assert not (changed & (clicked < -6)).any()


def test_a_click_that_the_network_ignores_still_leaves_a_mark():
    changed = edited(ball(0, 25), ball(0, 25), 45.0, True) != (ball(0, 25) > 0)
    assert changed.any() and not (changed & (ball(45, 5) < 0)).any()


def test_a_change_stops_half_way_to_a_click_of_the_other_kind():
    grown = edited(ball(0, 10), ball(25, 30), 20.0, True, torch.tensor([[40.0, 0, 0]]))
    assert GRID.points_world()[grown][:, 0].max() == pytest.approx(30, abs=1.5)


def test_an_organ_far_from_its_place_among_the_others_is_marked():
    places = {"a": [0, 0, 0], "b": [40, 0, 0], "c": [-40, 0, 0]}
    calibration = Calibration(organs={name: {"place_mm": place} for name, place in places.items()})
    scan, centres = GRID.widened(300), {name: torch.tensor(place).double() + 7 for name, place in places.items()}
    extent = torch.tensor([[-10.0] * 3, [10.0] * 3]).double()
    assert calibration.misplacement("a", extent, centres, scan) == ()
    assert calibration.misplacement("a", extent - torch.tensor([0, 0, 103]), centres, scan) == (
        "it lies 100 mm from its usual place",
    )


def test_a_click_at_the_surface_changes_less_than_a_deep_one():
    grid = VoxelGrid((70, 9, 9), torch.diag(torch.tensor([2.0, 2, 2, 1])).double())
    along, across, _ = grid.points_world().unbind(-1)
    before, proposal = (Field(depth.clamp(-8, 8), grid.voxel_to_world) for depth in (2 - across, 30 - across))

    def changed_mm(gap_mm):
        edit = click_edit(before, proposal, torch.tensor([70.0, gap_mm, 8]), True, torch.zeros(0, 3))
        added = (apply_edits(before, [edit]).on(grid).values > 0) & (across > 3)
        return float(along[added].max() - 70)

    assert 20 < changed_mm(2.0) < 40 and 50 < changed_mm(14.0) <= 62
