from pathlib import Path

import pytest
import torch

from monai_ebp.errors import InputError
from monai_ebp.networks.boundary import PaperBoundaryNet
from monai_ebp.networks.checkpoints import load_matching, load_network, save_network


def network(*organs):
    return PaperBoundaryNet({name: value for value, name in enumerate(organs, 1)}, widths=[4, 4, 4, 4]).eval()


@pytest.fixture
def saved(tmp_path):
    original = network("$spleen", "@liver")
    save_network(original, tmp_path / "model.pt")
    return original, tmp_path / "model.pt"


def test_a_checkpoint_rebuilds_its_network(saved):
    original, path = saved
    loaded, images = load_network(path, "ebp_organs"), torch.rand(1, 16, 16, 16)
    assert loaded.organs == {"$spleen": 1, "@liver": 2}
    assert not loaded.training
    assert torch.equal(loaded(images), original(images))


def test_half_precision_spares_buffers_that_would_overflow(saved):
    original, path = saved
    save_network(original, path, half=True)
    assert {value.dtype for value in torch.load(path)["model"].values()} == {torch.float16}
    torch.testing.assert_close(load_network(path, "ebp_organs").state_dict(), original.state_dict(), atol=1e-3, rtol=0)
    original.register_buffer("variance", torch.tensor(1e6))
    save_network(original, path, half=True)
    assert torch.load(path)["model"]["variance"] == 1e6


@pytest.mark.parametrize(
    ("organs", "kept", "source"),
    [(["$spleen", "@liver", "pancreas"], [0, 1], [0, 1]), (["pancreas", "$Spleen"], [1], [0]), (["@liver"], [0], [1])],
)
def test_fine_tuning_keeps_what_each_known_organ_learnt(saved, organs, kept, source):
    original, path = saved
    tuned, images = network(*organs), torch.rand(1, 16, 16, 16)
    assert load_matching(tuned, path)[0] > 0.9
    torch.testing.assert_close(tuned(images)[:, kept], original(images)[:, source])


def test_fine_tuning_for_an_unknown_organ_takes_all_but_its_own_part(saved):
    share, new_entries = load_matching(network("pancreas", "@liver"), saved[1])
    assert 0.9 < share < 1
    assert new_entries
    assert all(mask[0].all() and not mask[1].any() for mask in new_entries.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored["model"], "another network"),
        (lambda stored: {**stored, "network": "torch.nn.Linear"}, "another network"),
        (lambda stored: {**stored, "network": "monai_ebp.networks.gone.Net"}, "another network"),
        (lambda stored: {**stored, "format_version": 3}, "format 3"),
        (lambda stored: {**stored, "settings": network("spleen").settings}, "do not fit"),
        (lambda stored: {**stored, "extra": Path("any object")}, "more than weights"),
        (lambda stored: {**stored, "model": {k: v * torch.nan for k, v in stored["model"].items()}}, "NaN"),
    ],
)
def test_unusable_checkpoints_are_refused_by_name(saved, change, message):
    path = saved[1]
    torch.save(change(torch.load(path)), path)
    with pytest.raises(InputError, match=f"model.pt: .*{message}"):
        load_network(path, "ebp_organs")


def test_other_bundles_and_damaged_or_missing_files_are_refused(saved):
    path = saved[1]
    with pytest.raises(InputError, match="another network"):
        load_network(path, "xray_unprojection")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        load_network(path, "ebp_organs")
    with pytest.raises(InputError, match="no such checkpoint"):
        load_network(path.with_name("other.pt"), "ebp_organs")
