import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_ebp.errors import InputError
from monai_ebp.transforms.pairs import RandPivots, RandPivotsd, SampleShellsd, SignedDistance, SignedDistanced

AFFINE = torch.tensor([[-1.0, 0, 0, 20], [0, -1, 0, 20], [0, 0, 5, -20], [0, 0, 0, 1]])  # LPS, thick slices


def block():
    """Value 2 from -10.5 to 10.5 mm across and from -7.5 to 7.5 mm up, and a speck of value 1."""
    label = torch.zeros(1, 41, 41, 9, dtype=torch.uint8)
    label[:, 10:31, 10:31, 3:6], label[0, 0, 0, 0] = 2, 1
    return MetaTensor(label, affine=AFFINE)


def test_signed_distance_is_in_millimetres_on_the_labels_grid():
    distance = SignedDistance(limit_mm=6, value=2)(block())
    assert distance[0, 20, 20].tolist() == [-6, -6, -2.5, 2.5, 6, 2.5, -2.5, -6, -6]
    assert distance[0, 8:12, 20, 4].tolist() == [-1.5, -0.5, 0.5, 1.5]
    assert distance[0, 0, 0, 0] == -6
    assert torch.equal(distance.affine, AFFINE.double())


def test_an_empty_label_is_outside_everywhere_and_has_no_pivots():
    assert (SignedDistance(2, value=7)(block()) == -2).all()
    with pytest.raises(InputError, match="empty"):
        RandPivots(value=7)(block())


@pytest.mark.parametrize(("inside", "reach_mm"), [(True, [10.5, 10.5, 7.5]), (False, [15.5, 15.5, 12.5])])
def test_pivots_fill_the_label_or_its_box(inside, reach_mm):
    pivots = RandPivots(2000, margin_mm=5, inside=inside, value=2).set_random_state(0)(block())
    np.testing.assert_allclose([-pivots.amin(0).numpy(), pivots.amax(0).numpy()], [reach_mm] * 2, atol=0.2)


def test_a_pipeline_makes_matching_pairs_repeatably():
    pipeline = Compose(
        [
            RandPivotsd(count=6, inside=True, value=2),
            SignedDistanced("label", limit_mm=3, value=2),
            SampleShellsd(distance_key="label", directions=(8, 10), radius_mm=5),
        ]
    )
    case = {"image": SignedDistance(3, value=2)(block()) * 100, "label": block()}
    first, again, other = (pipeline.set_random_state(seed)(case) for seed in (1, 1, 2))
    assert first["shell_images"].shape == (6, 10, 8, 10)
    torch.testing.assert_close(first["shell_images"][:, 2:3], 100 * first["shell_steps"], atol=0.01, rtol=0)
    assert first["shell_steps"].min() < 0 < first["shell_steps"].max()
    assert torch.equal(first["pivots"], again["pivots"]) and not torch.equal(first["pivots"], other["pivots"])
