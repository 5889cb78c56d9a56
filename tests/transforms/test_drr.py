import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Orientation

from monai_ebp.errors import InputError
from monai_ebp.projection.exposures import Variation
from monai_ebp.transforms.drr import RandDRRPair, RandDRRPaird, RenderDRRd, SelectTarget, SelectTargetd

STILL = Variation((320, 320), (2000, 2000), 0, 0, 0, 0, 0, 0, False)


@pytest.fixture(scope="module")
def block():
    """A block of water of 80 x 120 x 160 mm with a corner cut out, off the centre of a scan of air."""
    label = torch.zeros(1, 50, 50, 50, dtype=torch.uint8)
    label[:, 5:25, 15:45, 4:44] = 2
    label[:, 5:15, 35:45, 34:44] = 0
    affine = torch.diag(torch.tensor([4.0, 4, 4, 1]))
    return {"image": MetaTensor(label.short() * 500 - 1000, affine), "label": MetaTensor(label, affine)}


@pytest.mark.parametrize("size", [64, 128])
def test_film_and_target_line_up_in_any_pose_and_anatomy(block, size):
    pipeline = Compose([SelectTargetd(), RandDRRPaird(size=size, variation=Variation(extend=False), appearance=0)])
    pair = pipeline.set_random_state(size)(block)
    assert pair["image"].shape == (1, size, size)
    assert pair["label"].shape == (1, size, size, size)
    thickness = pair["label"].sum(1)
    assert torch.corrcoef(torch.stack([pair["image"].flatten(), thickness.flatten()]))[0, 1] > 0.995


def test_the_target_keeps_size_and_sides_and_is_centred_in_depth(block):
    target = RandDRRPair(32, variation=STILL)(block["image"], block["label"] > 0)[1][0]
    assert float(target.sum()) == pytest.approx(8 * 12 * 16 - 4**3, rel=0.03)
    assert float(target.nonzero()[:, 0].float().mean()) == pytest.approx(15.5, abs=0.5)
    assert not target[20, 18, 9]  # the missing corner is in front, on the patient's left, and high
    assert all(target[index] for index in [(11, 18, 9), (20, 13, 9), (20, 18, 22)])


def test_a_seed_gives_one_pair_however_the_scan_is_stored(block):
    turned = {key: Orientation("SLP", labels=None)(value) for key, value in block.items()}
    first, same, other = (
        Compose([SelectTargetd(), RandDRRPaird(size=16)]).set_random_state(seed)(item)
        for item, seed in [(block, 1), (turned, 1), (block, 2)]
    )
    torch.testing.assert_close(first["image"], same["image"], atol=1e-3, rtol=0)
    assert torch.equal(first["label"], same["label"])
    assert not torch.equal(first["label"], other["label"])


@pytest.mark.parametrize(
    ("target", "expected"), [("label", [0, 0, 1, 0]), ([200, 1000], [0, 0, 1, 0]), ("hu", [0, 0.5, 0.75, 1])]
)
def test_the_three_kinds_of_target(target, expected):
    item = {
        "image": MetaTensor(torch.tensor([-1024, 0, 500, 2000]).view(1, 4, 1, 1)),
        "label": torch.tensor([0, 1, 3, 2]).view(1, 4, 1, 1),
        "labels": {"heart": 1, "lung": 3},
    }
    assert SelectTargetd(target=target, structure="lung")(item)["label"].flatten().tolist() == expected


def test_a_film_can_be_aimed_at_its_target(block):
    film = Compose([SelectTargetd(), RenderDRRd(centre_key="label", size=65, pixel_mm=4)])(block)["image"]
    assert (film.affine @ torch.tensor([32.0, 32, 0, 1]).double())[[0, 2]].tolist() == pytest.approx([58, 94])
    assert float(film[0, 30, 32]) == pytest.approx(120, abs=0.01)


def test_an_unknown_or_empty_target_is_refused(block):
    with pytest.raises(InputError, match="ribs"):
        SelectTarget("ribs")
    with pytest.raises(InputError, match="none of the structure"):
        RandDRRPair(16)(block["image"], block["label"] > 5)
