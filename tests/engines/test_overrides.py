import json
import runpy
import shlex
import sys

import pytest

from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.paths import BUNDLES

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:Can't merge entry")

FILES = "--config_file \"['config.json','overlay.json']\""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `python -m monai.bundle run` in this process, beside a small config."""
    content = {
        "imports": ["$from monai_ebp.engines.overrides import guard", "$import pathlib"],
        "output_dir": "out",
        "minutes": None,
        "mirrored": False,
        "fold": json.loads((BUNDLES / "ebp_organs/configs/train.json").read_text())["fold"],
        "train": {"epochs": 1, "layer": {"_target_": "torch.nn.Linear", "in_features": 1, "out_features": 1}},
        "network": {"_target_": "monai_ebp.networks.checkpoints.load_network", "path": "no.pt", "bundle": "any"},
        "initialize": ["$guard()"],
        "run": ["$pathlib.Path(@output_dir).write_text(repr(@fold))"],
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    (tmp_path / "config.json").write_text(json.dumps(content))
    (tmp_path / "overlay.json").write_text(json.dumps({"pivots": 3}))
    (tmp_path / "arguments.json").write_text(json.dumps({"pivot": 3}))
    (tmp_path / "$scans").mkdir()

    def run(line):
        monkeypatch.setattr(sys, "argv", ["", "run", *shlex.split(line)])
        runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)

    return run


def test_real_settings_pass(command, tmp_path):
    command(f"{FILES} --output-dir there --pivots=5 --train#epochs 2 --train::layer::bias False --minutes None")
    assert (tmp_path / "there").exists()


def test_a_word_for_false_is_a_good_name_for_a_folder(command, tmp_path):
    command(f"{FILES} --output_dir off --mirrored true")
    assert (tmp_path / "off").exists()


@pytest.mark.parametrize(
    ("flag", "fold"), [("", "0"), ("--fold 2", "2"), ("--fold None", "None"), ("--fold '$None'", "None")]
)
def test_the_fold_can_be_none(command, tmp_path, flag, fold):
    command(f"{FILES} {flag}")
    assert (tmp_path / "out").read_text() == fold


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ouput_dir x", "--ouput_dir: did you mean output_dir"),
        ("--flod None", "did you mean fold"),
        ("--train#epoch 2", "did you mean epochs"),
        ("--train#layer#bais 2", "did you mean bias"),
        ("--zzz", "choose from .*output_dir"),
        ("--args_file arguments.json", "did you mean pivots"),
        ("--output_dir '$scans'", r"write ./\$scans"),
        ("--pivots None", r"write --pivots '\$None'"),
        ("--mirrored false", "would count as true: write --mirrored False"),
        ("--mirrored No", "write --mirrored False"),
        ("--train#layer#bias false", "write --train#layer#bias False"),
    ],
)
def test_settings_that_would_be_ignored_or_evaluated_are_refused(command, tmp_path, flags, message):
    with pytest.raises(InputError, match=message), plain_errors():
        command(f"{FILES} {flags}")
    assert not (tmp_path / "out").exists()


def last_words(command, line, capsys):
    with pytest.raises(RuntimeError) as caught:
        command(line)
    capsys.readouterr()
    sys.excepthook(caught.type, caught.value, caught.tb)
    return capsys.readouterr().err


def test_an_error_while_instantiating_is_one_line(command, capsys):
    assert last_words(command, f"{FILES} --run_id network", capsys) == "error: no.pt: no such checkpoint file\n"


@pytest.mark.parametrize("path", sorted(BUNDLES.glob("*/configs/evaluate*.json")), ids=lambda path: path.stem)
def test_an_evaluation_config_alone_says_what_to_add(command, capsys, path):
    (line,) = last_words(command, f"--config_file '{path}' --dataset_dir task", capsys).splitlines()
    assert line.endswith(f"--config_file \"['{path.with_name('inference.json')}','{path}']\"")
