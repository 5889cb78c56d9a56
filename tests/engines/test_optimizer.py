import copy

import torch
from torch import nn

from monai_ebp.engines.optimizer import ConvolutionMuon


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 1, 1))


def take_step(network, optimizer):
    optimizer.zero_grad()
    network(torch.linspace(-1, 1, 200).view(1, 2, 10, 10).sin()).square().mean().backward()
    optimizer.step()


def test_a_kernel_moves_against_its_gradient_by_an_almost_orthogonal_step():
    kernel = nn.Parameter(torch.zeros(16, 16, 3, 3))
    gradient = torch.randn(16, 144, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 10, 16)[:, None]
    kernel.grad = gradient.view_as(kernel).clone()
    ConvolutionMuon([nn.Parameter(torch.zeros(1)), kernel], lr=1 / 2.4).step()
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    along_singular_vectors = left.T @ -kernel.detach().flatten(1) @ right.T
    assert torch.allclose(along_singular_vectors, torch.eye(16), atol=0.35)


def test_a_restored_optimiser_goes_on_exactly_as_the_first():
    first = model()
    optimizer = ConvolutionMuon(first.parameters(), 0.01, 0.1)
    take_step(first, optimizer)
    second = copy.deepcopy(first)
    restored = ConvolutionMuon(second.parameters(), 0.01, 0.1)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    take_step(first, optimizer)
    take_step(second, restored)
    for ours, theirs, start in zip(first.parameters(), second.parameters(), model().parameters(), strict=True):
        assert torch.equal(ours, theirs)
        assert not torch.equal(ours, start)


def test_a_kernel_can_join_others_of_its_shape_as_when_a_run_resumes_with_more_networks():
    kernels = [nn.Parameter(torch.zeros(16, 16, 3, 3)) for _ in range(3)]
    gradient = torch.randn(16, 16, 3, 3, generator=torch.Generator().manual_seed(0))
    optimizer = ConvolutionMuon([nn.Parameter(torch.zeros(1)), *kernels], 0.01)
    for learning in (kernels[:2], kernels):
        for kernel in learning:
            kernel.grad = gradient.clone()
        optimizer.step()
    assert (kernels[2] * gradient).sum() < 0
    torch.testing.assert_close(kernels[0], 2 * kernels[2])
