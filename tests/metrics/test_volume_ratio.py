import pytest
import torch

from monai_ebp.metrics.volume_ratio import VolumeRatioMetric, compute_volume_ratio


def cubes(*sides):
    masks = torch.zeros(1, len(sides), 6, 6, 6)
    for mask, side in zip(masks[0], sides, strict=True):
        mask[:side, :side, :side] = 1
    return masks


def test_ratio_of_cubes_and_of_empty_masks():
    ratios = compute_volume_ratio(cubes(4, 0, 2, 0), cubes(2, 3, 0, 0))
    torch.testing.assert_close(ratios, torch.tensor([[8, 0, torch.nan, torch.nan]]), equal_nan=True)


def test_accumulates_batches_and_decollated_cases():
    metric = VolumeRatioMetric(include_background=False, get_not_nans=True)
    metric(cubes(6, 2), cubes(1, 4))
    metric(list(cubes(6, 3)), list(cubes(1, 3)))
    metric(cubes(6, 3), cubes(1, 0))
    mean, counted = metric.aggregate()
    assert (mean.item(), counted.item()) == ((1 / 8 + 1) / 2, 2)


def test_refuses_masks_on_different_grids():
    with pytest.raises(ValueError, match="shape"):
        compute_volume_ratio(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 4, 5))
