import json
import sys
from types import SimpleNamespace

import pytest
from monai.bundle import create_workflow, run

from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture
def config(tmp_path, monkeypatch):
    content = {
        "imports": ["$from monai_ebp.engines.overrides import guard", "$import pathlib"],
        "output_dir": "out",
        "train": {"epochs": 1, "layer": {"_target_": "torch.nn.Linear", "in_features": 1, "out_features": 1}},
        "network": {"_target_": "monai_ebp.networks.checkpoints.load_network", "path": "no.pt", "bundle": "any"},
        "initialize": ["$guard()"],
        "run": ["$pathlib.Path(@output_dir).mkdir()"],
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(content))
    (tmp_path / "overlay.json").write_text(json.dumps({"pivots": 3}))
    (tmp_path / "$scans").mkdir()
    return {"config_file": ["config.json", "overlay.json"]}


def test_real_settings_pass(config, tmp_path):
    hook = sys.excepthook
    run(**config, **{"output_dir": "there", "pivots": 5, "train#epochs": 2, "train::layer::bias": False})
    assert (tmp_path / "there").is_dir()
    assert sys.excepthook is hook


def test_none_replaces_a_number_and_leaves_other_defaults(config):
    parsed = create_workflow(**config, pivots=None, output_dir=None).parser.get_parsed_content
    assert (parsed("pivots"), parsed("output_dir")) == (None, "out")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ouput_dir": "x"}, "--ouput_dir: did you mean output_dir"),
        ({"train#epoch": 2}, "did you mean epochs"),
        ({"train#layer#bais": 2}, "did you mean bias"),
        ({"zzz": 2}, "choose from .*output_dir"),
        ({"output_dir": "$scans"}, r"write ./\$scans"),
    ],
)
def test_overrides_that_would_be_ignored_or_evaluated_are_refused(config, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message), plain_errors():
        run(**config, **overrides)
    assert not (tmp_path / "out").exists()


def test_on_the_command_line_an_error_while_instantiating_is_one_line(config, monkeypatch, capsys):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", SimpleNamespace(name="monai.bundle.__main__"))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(RuntimeError) as caught:
        run(**config, run_id="network")
    capsys.readouterr()
    sys.excepthook(caught.type, caught.value, caught.tb)
    assert capsys.readouterr().err == "error: no.pt: no such checkpoint file\n"
