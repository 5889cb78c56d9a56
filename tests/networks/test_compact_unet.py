import pytest
import torch

from monai_ebp.networks.compact_unet import convolution


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("dims", [2, 3])
def test_folding_the_norm_into_the_kernel_changes_nothing(dims):
    torch.manual_seed(dims)
    block, x = convolution(dims, 3, 5, 4, 2), torch.randn(2, 3, *[8] * dims)
    layer, norm = block.eval()
    for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
        values.uniform_(0.2, 2)
    torch.testing.assert_close(block(x), norm(layer(x)).relu())
    torch.testing.assert_close(torch.jit.script(block)(x), block(x))
