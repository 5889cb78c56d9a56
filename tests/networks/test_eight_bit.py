import pytest
import torch

from monai_ebp.networks.compact_unet import CompactUNet
from monai_ebp.networks.eight_bit import eight_bit_convolutions

pytestmark = pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="floats are kept here")


def both(network, x):
    with torch.no_grad():
        floats = network(x)
        with eight_bit_convolutions():
            return floats, network(x)


@pytest.mark.parametrize(("dims", "wrap"), [(2, False), (2, True), (3, False)])
@pytest.mark.parametrize("level", [0.0, -3.0])
def test_eight_bits_come_close_to_floats_at_every_voxel(dims, wrap, level):
    torch.manual_seed(0)
    network, x = CompactUNet(dims, (16, 32), (2, 2), wrap).eval(), torch.randn(2, 16, *[8] * dims) + level
    floats, integers = both(network, x)
    assert 0 < (floats - integers).abs().max() < 0.03 * (floats - x).abs().max()


def test_changed_weights_are_rounded_afresh():
    torch.manual_seed(0)
    network, x = CompactUNet(2, (16,), (1,)).eval(), torch.randn(1, 16, 8, 8)
    before = both(network, x)[1]
    network.after[0].body[0].weight.data.neg_()
    floats, integers = both(network, x)
    assert (floats - integers).abs().max() < 0.05 * (before - integers).abs().max()


def test_training_keeps_floats():
    network, x = CompactUNet(2, (16,), (1,)).eval(), torch.randn(1, 16, 8, 8)
    with eight_bit_convolutions():
        assert network(x).requires_grad


def test_diverged_values_stay_diverged():
    assert both(CompactUNet(2, (16,), (1,)).eval(), torch.full((1, 16, 8, 8), torch.nan))[1].isnan().all()
