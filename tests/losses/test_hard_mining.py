import pytest
import torch

from monai_ebp.losses.hard_mining import HardestSquaredError


@pytest.mark.parametrize(("fraction", "expected"), [(0.7, 280 / 7), (1.0, 285 / 10), (0.01, 81)])
def test_mean_of_the_largest_squares(fraction, expected):
    errors = torch.tensor([[3.0, -9, 0, 5, -1], [8, 2, -7, 4, 6]])
    assert HardestSquaredError(fraction)(errors + 1, torch.ones(2, 5)).item() == pytest.approx(expected)


def test_easy_elements_get_no_gradient():
    pred = torch.tensor([1.0, -4, 2, 3], requires_grad=True)
    HardestSquaredError(0.5)(pred, torch.zeros(4)).backward()
    assert pred.grad.tolist() == [0, -4, 0, 3]


@pytest.mark.parametrize("fraction", [0, 70])
def test_refuses_a_fraction_out_of_range(fraction):
    with pytest.raises(ValueError, match=f"got {fraction}"):
        HardestSquaredError(fraction)


def test_refuses_to_broadcast():
    with pytest.raises(ValueError, match="shape"):
        HardestSquaredError()(torch.zeros(2, 1, 4, 4), torch.zeros(2, 4, 4))
