import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ebp.engines.unprojection_objective import UnprojectionObjective
from monai_ebp.networks.depth_unet import DepthUNet
from monai_ebp.projection.exposures import Variation, draw_frontal, draw_patient
from monai_ebp.projection.pairs import prepare_case, render_pair

FIELD_MM, SIZE = 320, 32


@pytest.fixture(scope="module")
def block():
    """A block of water in air, which is its own target."""
    target = torch.zeros(40, 40, 40)
    target[8:28, 10:34, 6:34] = 1
    return prepare_case(1000 * target - 1000, target, torch.diag(torch.tensor([5.0, 5, 5, 1])))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), warp_mm=st.floats(0, 10))
def test_a_deformed_patient_keeps_its_density_and_is_centred_in_depth(block, seed, warp_mm):
    torch.manual_seed(seed)
    variation = Variation((FIELD_MM, FIELD_MM), stretch=0, warp_mm=warp_mm)
    film, target = render_pair(block, draw_frontal(draw_patient(variation), variation, SIZE), SIZE)
    thickness_mm = target[0].sum(0) * FIELD_MM / SIZE
    assert (film[0] - thickness_mm)[thickness_mm > 0].abs().mean() < 0.5 * FIELD_MM / SIZE
    assert float(target[0].nonzero()[:, 0].float().mean()) == pytest.approx((SIZE - 1) / 2, abs=0.6)


@pytest.mark.parametrize("front_share", [0.0, 1.0])
def test_a_target_is_centred_by_its_volume_however_the_rays_diverge(block, front_share):
    torch.manual_seed(0)
    variation = Variation((FIELD_MM, FIELD_MM), (300, 300), front_share, stretch=0, warp_mm=0)
    exposure = draw_frontal(draw_patient(variation), variation, 64)
    depths_mm = (torch.arange(64) - 31.5) * FIELD_MM / 64
    slabs = render_pair(block, exposure, 64)[1][0].sum((1, 2)) * (300 + depths_mm * (1 - 2 * front_share)) ** 2
    assert float(slabs @ depths_mm / slabs.sum()) == pytest.approx(0, abs=2)  # by the count of voxels it is 8 mm off


def test_replayed_films_keep_their_own_targets(block):
    torch.manual_seed(0)
    variation = Variation((400, 480), extend=False)
    objective = UnprojectionObjective(DepthUNet(SIZE, 8), None, variation=variation, appearance=0, replayed=3)
    for _ in range(6):
        batch = objective.draw([block])
    shadows = torch.nn.functional.avg_pool2d(batch.films, 2).flatten(1)
    likeness = torch.corrcoef(torch.cat([shadows, batch.targets.sum(2).flatten(1)]))[:4, 4:]
    assert likeness.diagonal().min() > 0.97 > likeness.min()
