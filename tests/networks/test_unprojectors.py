from functools import partial

import pytest
import torch
import torch.nn.functional as F

from monai_ebp.inferers.unprojection import UnprojectionInferer
from monai_ebp.losses.sampled_likelihood import sampled_likelihood_loss
from monai_ebp.networks.depth_unet import DepthUNet
from monai_ebp.networks.phiseg import PhiSeg2d3d
from monai_ebp.networks.unet_2d3d import DropBlock, UNet2d3d

NETWORKS = {
    "default": partial(DepthUNet, width=8),
    "unet": partial(UNet2d3d, width=4),
    "unet_dropout": partial(UNet2d3d, width=8, dropout=0.6),
    "unet_dropblock": partial(UNet2d3d, width=4, dropout=0.2, block=3),
    "phiseg": partial(PhiSeg2d3d, width=4),
    "phiseg_no_fusion": partial(PhiSeg2d3d, width=4, fusion=False),
    "phiseg_uda": partial(PhiSeg2d3d, width=4, reconstructs=True),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_model_fits_one_case_and_samples_repeatably(name):
    target = torch.zeros(1, 1, 16, 16, 16)
    target[..., 3:10, 2:7, 2:13] = target[..., 6:13, 9:14, 3:11] = 1
    network = NETWORKS[name](16)
    film = F.interpolate(target.sum(2) / 7, network.film_size)
    optimizer = torch.optim.Adam(network.parameters(), 0.04, betas=(0.8, 0.95), fused=True)
    for _ in range(100):
        logits, losses = network.fit(film, target)
        if network.settings["reconstructs"]:
            losses["reconstruction"] = F.mse_loss(network.reconstruct(film), film)
        optimizer.zero_grad()
        (F.binary_cross_entropy_with_logits(logits, target) + sum(losses.values())).backward()
        optimizer.step()
        if ((logits > 0) != target).sum() < 60 and losses.get("reconstruction", 0) < film.var() / 2:
            break
    assert losses.get("reconstruction", 0) < film.var() / 2

    first, again, other = (UnprojectionInferer(9, seed)(film, network.eval())[0].samples for seed in (0, 0, 1))
    mask = first.mean(0) > 0.5
    assert first.shape == (9, 16, 16, 16)
    assert 2 * (mask * target).sum() / (mask.sum() + target.sum()) > 0.9
    assert torch.equal(first, again)
    assert torch.equal(first, other) == (name == "unet")


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("name", ["unet_dropblock", "phiseg"])
def test_the_papers_models_export_to_torchscript(name):
    network, film = NETWORKS[name](16).eval(), torch.rand(1, 1, 16, 16)
    torch.testing.assert_close(torch.jit.script(network)(film), network(film))


@pytest.mark.parametrize("name", ["default", "unet", "phiseg"])
@pytest.mark.parametrize("size", [64, 128])
def test_both_sizes_give_a_cube(name, size):
    with torch.device("meta"):
        network = NETWORKS[name](size)
        assert network(torch.rand(2, 1, network.film_size, network.film_size)).shape == (2, 1, size, size, size)


def test_the_2d_mask_does_not_depend_on_the_samples():
    network, film = NETWORKS["default"](16).eval(), torch.rand(1, 1, 32, 32)
    few, many = (UnprojectionInferer(count, count)(film, network)[0].projection for count in (1, 8))
    assert torch.equal(few, many)


def test_phiseg_infers_without_its_posterior():
    network = NETWORKS["phiseg"](16).eval()
    network.posterior = network.distillation = None
    assert UnprojectionInferer(2)(torch.rand(1, 1, 16, 16), network)[0].samples.isfinite().all()


@pytest.mark.parametrize(("name", "taught"), [("phiseg", False), ("phiseg_uda", True)])
def test_masks_teach_the_prior_directly_if_it_also_redraws_films(name, taught):
    network = NETWORKS[name](16)
    network.fit(torch.rand(8, 1, 16, 16), torch.rand(8, 1, 16, 16, 16))[0].sum().backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in network.prior.parameters()) == taught


def test_dropblock_drops_its_share_in_cubes():
    kept = DropBlock(0.2, 3)(torch.ones(1, 4, 32, 32, 32), True)
    dropped = (kept == 0).float()
    assert float(dropped.mean()) == pytest.approx(0.2, abs=0.02)
    opened = F.max_pool3d(-F.max_pool3d(-dropped, 3, 1, 1), 3, 1, 1)
    assert torch.equal(opened, dropped)


def test_the_likelihood_rewards_a_spread_that_explains_whole_masks():
    targets, mean = torch.tensor([0.0, 1.0]).view(2, 1, 1).expand(2, 1, 50), torch.zeros(2, 1, 50)
    none = sampled_likelihood_loss(mean, torch.zeros(2, 1, 50), targets)
    assert float(none) == pytest.approx(0.6931, abs=1e-3)
    assert sampled_likelihood_loss(mean, torch.full((2, 1, 50), 5.0), targets) < 0.1
