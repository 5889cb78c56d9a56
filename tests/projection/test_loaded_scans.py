"""`render_drr` of a scan that is already in memory."""

import pytest
import torch
from monai.data import MetaTensor

from monai_ebp import render_drr


@pytest.mark.parametrize("rotation_deg", [(0, 0, 0), (30, 15, 5)])
@pytest.mark.parametrize("dtype", [torch.int16, torch.float32])
def test_padding_is_air_and_a_nan_takes_the_value_round_it(dtype, rotation_deg):
    clean = torch.full((1, 20, 20, 20), -1000, dtype=dtype)
    clean[:, 5:15, 5:15, 5:15] = 0
    padded = clean.masked_fill(clean < 0, -3024)
    holed = padded.float().index_put((torch.tensor(0), *torch.tensor([10, 10, 10])), torch.tensor(torch.nan))
    expected, *others = (
        render_drr(MetaTensor(each, torch.eye(4) * torch.tensor([2, 2, 2, 1])), 32, 1.5, rotation_deg=rotation_deg)
        for each in (clean, padded, holed)
    )
    assert expected.max() >= 20 - 1e-3
    for film in others:
        torch.testing.assert_close(film.as_tensor(), expected.as_tensor(), atol=1e-3, rtol=0)
