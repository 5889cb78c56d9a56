import pytest
import torch
from torch import nn

from monai_ebp.networks.dilated_unet import DilatedResidualUNet


def test_default_is_the_papers_network():
    network = DilatedResidualUNet()
    dilated = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.dilation == (2, 2)]
    assert len(dilated) == (3 + 3) * 3
    assert {layer.groups for layer in dilated} == {2}
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(2.3e6, rel=0.02)
    assert network(torch.zeros(1, 16, 120, 120)).shape == (1, 1, 120, 120)


@pytest.mark.parametrize("grid", [(16, 24), (13, 30), (3, 5)])
def test_any_grid_keeps_its_size(grid):
    network = DilatedResidualUNet(6, 2, (4, 8, 8, 8))
    assert network(torch.randn(2, 6, *grid)).shape == (2, 2, *grid)


def test_learns_from_both_groups():
    torch.manual_seed(0)
    network = DilatedResidualUNet(4, 1, (8, 8))
    optimizer = torch.optim.Adam(network.parameters(), 2e-2)
    for _ in range(60):
        samples = torch.randn(4, 4, 8, 8)
        loss = nn.functional.mse_loss(network(samples), samples[:, :1] - samples[:, 3:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.2  # either group alone leaves a variance of 1


@pytest.mark.parametrize("settings", [{"in_channels": 15}, {"widths": (16, 33)}, {"widths": (16,)}])
def test_refuses_channels_that_do_not_split(settings):
    with pytest.raises(ValueError, match="even channel counts"):
        DilatedResidualUNet(**settings)
