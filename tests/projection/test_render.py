import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from monai_ebp.errors import InputError
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.render import grid_points, rays_to_grid, render
from monai_ebp.projection.siddon import mean_along_rays

peers = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "drr_peers.py")))


def centred(shape, matrix):
    affine = torch.eye(4, dtype=torch.float64)
    affine[:3, :3] = torch.as_tensor(matrix, dtype=torch.float64)
    affine[:3, 3] = -affine[:3, :3] @ (torch.tensor(shape).double() - 1) / 2
    return affine


def noise(shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(-1100, 1500, shape).astype(np.int16))


@pytest.mark.parametrize(
    ("start", "end", "inside"),
    [
        ((-2, 0, 0), (2, 0, 0), 1 / 4),
        ((-1, -1, -1), (1, 1, 1), 1 / 2),
        ((0, 0, 0), (0, 0, 5), 1 / 10),
        ((0.1, 0, 0), (0.2, 0.1, 0), 1),
        ((-2, 0.7, 0), (2, 0.7, 0), 0),
    ],
)
def test_one_ray_through_a_unit_cube(start, end, inside):
    mean = mean_along_rays(torch.full((1, 1, 1), 3, dtype=torch.int16), torch.tensor([start, end], dtype=torch.float64))
    assert float(mean) == pytest.approx(3 * inside, abs=1e-6)


@pytest.mark.parametrize(("view", "thickness_mm"), [("PA", 60), ("AP", 60), ("lateral", 40)])
@pytest.mark.parametrize("source_mm", [None, 300.0])
def test_a_slab_of_water_gives_its_slanted_thickness(view, thickness_mm, source_mm):
    water = torch.zeros(20, 20, 20, dtype=torch.int16)
    film = render(water, centred(water.shape, np.diag([2, 3, 4])), Geometry.from_view((0, 0, 0), 9, 3, source_mm, view))
    offsets = 3.0 * (torch.arange(9) - 4)
    slant = torch.hypot(offsets[:, None], offsets) / (source_mm or math.inf)
    torch.testing.assert_close(film, thickness_mm * (1 + slant**2).sqrt())


def test_nothing_behind_the_source_absorbs():
    water = torch.zeros(20, 20, 20, dtype=torch.int16)
    film = render(water, centred(water.shape, 10 * np.eye(3)), Geometry.from_view(size=1, source_mm=30))
    assert float(film) == pytest.approx(130)


@given(
    seed=st.integers(0, 2**16),
    upright=st.booleans(),
    view=st.sampled_from(["PA", "AP", "lateral"]),
    source_mm=st.sampled_from([None, 700.0]),
)
def test_any_affine_and_pose_match_the_float64_reference(seed, upright, view, source_mm):
    random = np.random.default_rng(seed)
    hu = noise(random.integers(1, 14, 3), seed).permute(*random.permutation(3))
    matrix = np.eye(3)[random.permutation(3)] * random.uniform(1, 5, 3) * random.choice([-1, 1], 3)
    rotation_deg = random.uniform(-180, 180, 3) * [1, not upright, not upright]
    if not upright:
        matrix = Rotation.random(random_state=seed).as_matrix() @ (matrix + random.uniform(-0.2, 0.2, (3, 3)))
    affine = centred(hu.shape, matrix)
    geometry = Geometry.from_view(random.uniform(-3, 3, 3), (70, 9), 0.9, source_mm, view, rotation_deg)
    exact = peers.reference(hu, affine.numpy(), *(ends.flatten(0, 1) for ends in peers.ray_ends(geometry)))
    np.testing.assert_allclose(render(hu, affine, geometry).flatten(), exact, atol=1e-5 * max(exact.max(), 1))


@pytest.mark.filterwarnings("ignore:builtin type")
@pytest.mark.parametrize("yaw_deg", [0, 30])
def test_it_matches_itks_siddon_jacobs(yaw_deg):
    spacing = [1.0, 0.8, 1.2]  # ITK pairs each step's length with the next voxel, so the phantom is smooth
    points = grid_points(64, centred((64,) * 3, np.diag(spacing)))
    hu = 2000 * torch.exp(-((points - torch.tensor([6.0, -3, 9])) / torch.tensor([9.0, 7, 11])).square().sum(-1)) - 1000
    geometry = Geometry.from_view(size=32, pixel_mm=1.7, source_mm=800, rotation_deg=(yaw_deg, 0, 0))
    ours = render(hu, centred(hu.shape, np.diag(spacing)), geometry)
    np.testing.assert_allclose(ours, peers.itk_siddon(hu, spacing, geometry, yaw_deg)(), atol=0.03 * float(ours.max()))


@pytest.mark.parametrize(
    ("view", "right_mm", "down_mm"),
    [
        ("PA", 40 * 400 / 460, -20 * 400 / 460),  # the patient's left is on the right; near the film is smaller
        ("AP", 40 * 400 / 340, -20 * 400 / 340),
        ("lateral", -60 * 400 / 440, -20 * 400 / 440),  # the patient faces left
    ],
)
@pytest.mark.parametrize("axes", [np.eye(3), np.diag([-1, -1, 1]), np.eye(3)[[2, 0, 1]]])
def test_a_bead_left_in_front_and_high_lands_as_on_a_real_film(view, right_mm, down_mm, axes):
    affine = centred((41, 41, 41), 4 * axes)
    bead = (grid_points(41, affine) - torch.tensor([-40.0, 60.0, 20.0])).norm(dim=-1) < 1
    film = render(bead.short() * 2000 - 1000, affine, Geometry.from_view((0, 0, 0), 161, 1, 400, view))
    assert (film.nonzero().float().mean(0) - 80).tolist() == pytest.approx([right_mm, down_mm], abs=0.6)


def test_values_along_rays_return_to_where_they_were():
    geometry = Geometry.from_view((5, -7, 9), 16, 10, 300)
    depths_mm = 10 * (torch.arange(16) - 7.5)
    along_rays = torch.stack([geometry.pixels() @ geometry.ray_matrices(mm, 0)[0, :3].T for mm in depths_mm.tolist()])
    on_grid = rays_to_grid(along_rays.movedim(-1, 0).float(), geometry).movedim(0, -1)
    inner = (slice(3, -3),) * 3
    torch.testing.assert_close(on_grid[inner], grid_points(16, geometry.grid_to_world)[inner], atol=1e-3, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_matches_the_cpu():
    hu, geometry = noise((30, 40, 20)), Geometry.from_view(size=64, pixel_mm=1.1, rotation_deg=(20, 0, 0))
    affine = centred(hu.shape, 2 * np.eye(3))
    torch.testing.assert_close(
        render(hu.cuda(), affine, geometry).cpu(), render(hu, affine, geometry), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    "setting", [{"view": "top"}, {"size": 0}, {"pixel_mm": -1}, {"source_mm": 0}, {"rotation_deg": (1, 2)}]
)
def test_impossible_geometry_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Geometry.from_view(**setting)
