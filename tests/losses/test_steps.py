import pytest
import torch

from monai_ebp.losses.steps import RobustStepLoss, error_loss


def test_small_misses_cost_their_size_and_large_ones_less():
    loss = RobustStepLoss()
    assert float(loss(torch.tensor([0.01]), torch.zeros(1))) == pytest.approx(0.01, rel=0.01)
    assert float(loss(torch.tensor([-20.0]), torch.zeros(1))) < 7


def test_the_best_expected_error_is_the_mean_miss():
    guesses = torch.arange(0.5, 5, 0.1)
    losses = torch.stack([error_loss(guess, torch.tensor([1.0, -3.0])) for guess in guesses])
    assert float(guesses[losses.argmin()]) == pytest.approx(2.0, abs=0.01)
