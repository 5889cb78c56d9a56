import pytest
import torch
from torch.nn import functional

from monai_ebp.losses.partial_labels import PartialLabelLoss

LABELS = torch.tensor([0, 0, 1, 1]).repeat(50)[None]


def loss(predicted, labelled, scanned=(1.0, 1.0, 1.0, 1.0)):
    logits = 30.0 * functional.one_hot(torch.tensor(predicted).repeat(50), 3).T[None]
    return float(PartialLabelLoss()(logits, LABELS, torch.tensor([labelled]), torch.tensor(scanned).repeat(50)[None]))


def test_an_organ_found_in_the_background_costs_nothing_unless_the_case_labels_that_organ():
    assert loss([0, 2, 1, 1], [True, False]) == pytest.approx(0, abs=1e-4)
    assert loss([0, 2, 1, 1], [True, True]) > 1


def test_an_unlabelled_organ_may_not_take_a_labelled_one():
    assert loss([0, 0, 2, 1], [True, False]) > 1


def test_voxels_beyond_the_scan_do_not_count():
    assert loss([1, 0, 1, 1], [True, True], scanned=(0.0, 1.0, 1.0, 1.0)) == pytest.approx(0, abs=1e-4)


def test_traces_of_an_organ_that_a_batch_lacks_hardly_count_once_it_has_been_seen():
    def pull(criterion):
        logits = torch.tensor([0.0, -6.0]).view(1, 2, 1).repeat(1, 1, 200).requires_grad_()
        criterion(logits, 0 * LABELS, torch.tensor([[True]]), torch.ones(1, 200)).backward()
        return logits.grad[0, 1].sum()

    seasoned = PartialLabelLoss()
    seasoned(30.0 * functional.one_hot(LABELS).mT, LABELS, torch.tensor([[True]]), torch.ones(1, 200))
    assert 0 < pull(seasoned) < pull(PartialLabelLoss()) / 5
