import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ebp.projection.alignment import align_lateral, bow
from monai_ebp.projection.exposures import Misalignment, Variation, draw_frontal, draw_lateral, draw_patient
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.measures import field_sides, right_share
from monai_ebp.projection.pairs import prepare_case, render_pair
from monai_ebp.projection.render import grid_points
from monai_ebp.projection.shapes import Shape, ShapeAtlas

AFFINE = torch.diag(torch.tensor([6.0, 6, 6, 1]))
POINTS_MM = grid_points(48, AFFINE) - 141
STEPS = (2 * torch.arange(64) + 1) / 64 - 1


def egg(radii_mm, taper=0.0):
    scaled = POINTS_MM / torch.tensor(radii_mm)
    return (scaled[..., :2].norm(dim=-1) / (1 - taper * scaled[..., 2]).clamp(min=0.1)) ** 2 + scaled[..., 2] ** 2 < 1


@pytest.fixture(scope="module")
def case():
    """An ellipsoid of water, which can take on the shapes of two eggs."""
    atlas = ShapeAtlas(Shape.of(egg((70, 60, 110), taper), AFFINE) for taper in (0.3, -0.2))
    mask = egg((90, 50, 80)).float()
    return prepare_case(1000 * mask - 1000, mask, AFFINE, atlas)


def test_a_scan_takes_on_another_shape(case):
    other = egg((70, 60, 110), 0.3)
    in_scan = case["shapes"].to_scan(0, POINTS_MM - POINTS_MM[other].mean(0))
    taken = (in_scan / torch.tensor([90, 50, 80])).norm(dim=-1) < 1
    assert 2 * (taken & other).sum() / (taken.sum() + other.sum()) > 0.95


@settings(max_examples=10)
@given(seed=st.integers(0, 2**31))
def test_both_views_show_one_patient(case, seed):
    torch.manual_seed(seed)
    variation = Variation((400, 480), (1e5, 1e5), rotation_deg=0, shift=0)
    patient = draw_patient(variation, case["shapes"])
    measures = []
    for view in (draw_frontal(patient, variation, 48), draw_lateral(patient, variation, Misalignment(0, 0, 0, 0), 48)):
        film, target = render_pair(case, view, 48)
        voxel_mm = view.field_mm / 48
        measures.append([float(film.sum()) * voxel_mm**2, *(target[0].nonzero().float().std(0) * voxel_mm).tolist()])
    volume, depth, width, height = measures[0]
    assert measures[1] == pytest.approx([volume, width, depth, height], rel=0.04)


def oval(middle, radii):
    return 0.5 * (((STEPS[:, None] - middle[0]) / radii[0]) ** 2 + ((STEPS - middle[1]) / radii[1]) ** 2 < 1)[None]


@given(
    middle=st.tuples(st.floats(-0.2, 0.2), st.floats(-0.2, 0.2)),
    ratio=st.floats(0.8, 1.3),
    error=st.sampled_from([1.0, 2.0, float("nan")]),
)
def test_a_lateral_view_is_brought_to_the_frontal_one_s_height_and_scale(middle, ratio, error):
    lateral, frontal = oval(middle, (0.4 / ratio, 0.6 / ratio)), oval((0.1, -0.1), (0.7, 0.6))
    maps = torch.stack([lateral, STEPS[None, :, None].expand_as(lateral)], dim=1)
    aligned, seen = align_lateral(maps, lateral, frontal, torch.tensor([ratio * error]))
    assert float(seen) == pytest.approx(ratio, rel=0.03)
    assert (aligned[:, 0] - oval((0, -0.1), (0.4, 0.6))).abs().mean() < 0.015
    assert aligned[0, 1, 40, 32] < aligned[0, 1, 24, 32]  # depth runs to the front, which is on the lateral's left


def test_the_bow_of_a_crescent_says_which_way_it_opens():
    crescent = (oval((0, 0), (0.5, 0.7)) - oval((0.4, 0), (0.5, 0.5))).clamp(min=0)
    right, left, neither = bow(torch.cat([crescent, crescent.flip(1), oval((0.2, 0.1), (0.3, 0.6))])).tolist()
    assert right > 0.2
    assert (left, neither) == pytest.approx((-right, 0), abs=0.02)


@given(tilt=st.floats(-0.25, 0.25), left_mm=st.floats(25, 55))
def test_two_lungs_are_parted_at_the_gap_between_them(tilt, left_mm):
    x, y, z = POINTS_MM.unbind(-1)
    x, inside = x - tilt * z, (y.abs() < 70) & (z.abs() < 100)
    right, left = inside & (x > 8) & (x < 90), inside & (x < -8) & (x > -8 - 2 * left_mm)
    bridge = inside & (x.abs() <= 8) & (y > 60)
    expected = float(right.sum() / (right | left).sum())
    assert right_share((right | left | bridge).numpy()) == pytest.approx(expected, abs=0.01)


def test_specks_add_nothing_to_a_field_s_sides():
    field = torch.zeros(64, 64, dtype=torch.bool)
    field[10:25, 8:50] = field[35:50, 12:56] = field[60, 62] = True
    assert field_sides(field.numpy()) == (40, 48)


def test_a_volume_along_diverging_rays_is_a_frustum_s():
    volume_ml = Geometry.from_view(size=32, pixel_mm=10, source_mm=400).volumes_ml(torch.ones(32, 32, 32))
    assert float(volume_ml) == pytest.approx(0.8**2 * (560**3 - 240**3) / 3000, rel=1e-3)
