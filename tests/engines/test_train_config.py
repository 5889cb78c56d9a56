"""Which network `train.json` builds, and that what the release wrote still opens."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import create_workflow, load

from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.paths import BUNDLES

RELEASED_RUN = Path(__file__).parents[1] / "assets" / "format_1_run"


def write_ball_task(root):
    ball = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < 7
    for kind, values in (("imagesTr", (300 * ball - 100).astype(np.int16)), ("labelsTr", ball.astype(np.uint8))):
        (root / kind).mkdir(parents=True)
        nib.save(nib.Nifti1Image(values, np.diag([2.0, 2, 2, 1])), root / kind / "ball.nii.gz")
    (root / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "ball"}}))


@pytest.fixture
def train(tmp_path):
    write_ball_task(tmp_path / "task")

    def run(**settings):
        settings = {"dataset_dir": tmp_path / "task", "epochs": 1, "epoch_length": 2, "patch": [8, 8, 8], **settings}
        config = str(BUNDLES / "ebp_organs" / "configs" / "train.json")
        with plain_errors():
            workflow = create_workflow(config_file=config, output_dir=tmp_path / "run", **settings)
            workflow.run()
        return workflow.trainer

    return run


@pytest.mark.parametrize("bundle", ["ebp_organs", "xray_unprojection"])
def test_monai_loads_the_shipped_weights(bundle):
    shipped = load_network(BUNDLES / bundle / "models" / "model.pt", bundle)
    loaded = load(bundle, bundle_dir=BUNDLES, device="cpu")
    assert type(loaded) is type(shipped)
    torch.testing.assert_close(loaded.state_dict(), shipped.state_dict(), atol=0, rtol=0)


def test_monai_loads_other_weights_when_they_are_named():
    loaded = load("ebp_organs", bundle_dir=BUNDLES, net_override={"checkpoint": str(RELEASED_RUN / "model.pt")})
    assert loaded.organs == {"ball": 1}


def test_a_format_1_run_resumes_with_its_own_network_and_moments(tmp_path, train, capsys):
    shutil.copytree(RELEASED_RUN, tmp_path / "run")
    trainer = train(epochs=2, learning_rate=1e-6)
    assert "after step 2" in capsys.readouterr().out
    assert trainer.steps == max(int(state["step"]) for state in trainer.optimizer.state.values()) == 4
    before = dict(load_network(RELEASED_RUN / "model.pt", "ebp_organs").named_parameters())
    after = dict(load_network(tmp_path / "run" / "model.pt", "ebp_organs").named_parameters())
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=1e-4, rtol=0)


def test_a_checkpoint_sets_the_architecture_unless_it_is_overridden(train):
    settings = train(checkpoint=RELEASED_RUN / "model.pt", **{"network_def#depths": [2]}).network.settings
    assert (settings["widths"], settings["directions"], settings["depths"]) == ([16], [8, 12], [2])


@pytest.mark.parametrize(
    ("settings", "message"), [({"network_def#widht": [8]}, "widht"), ({"optimizer": "adamw"}, "torch.optim.AdamW")]
)
def test_bad_settings_are_refused(train, settings, message):
    with pytest.raises(InputError, match=message):
        train(**settings)
