import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.apps import DecathlonDataset

from monai_ebp.benchmark.__main__ import main
from monai_ebp.benchmark.segmenter import Segmenter

TINY = {
    "ebp": {"cases_per_step": 1, "shells_per_case": 1, "patch": [16, 16, 16]},
    "ebp-paper": {
        "cases_per_step": 1,
        "shells_per_case": 2,
        "network_def#directions": [8, 8],
        "network_def#widths": [4, 4],
    },
    "box-unet": {"cases_per_step": 2, "network_def#patch": [16, 16, 16]},
    "zoo-unet": {"network_def#patch": [32, 32, 32], "optimizer#_target_": "torch.optim.AdamW"},
    "vnet": {"network_def#patch": [32, 32, 16]},
}


def command(task, output_dir, methods, *options, steps=1):
    arguments = [task, "-o", output_dir, "--device", "cpu", "--methods", *methods, *options]
    for method in set(methods) & set(TINY):
        for key, value in {**TINY[method], "epochs": 1, "epoch_length": steps}.items():
            arguments += ["--set", method, "training", key, json.dumps(value)]
    main([str(argument) for argument in arguments])
    with open(output_dir / "cases.csv") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """Four LPS scans of an off-centre oval, with the junk files of an MSD archive."""
    root = tmp_path_factory.mktemp("msd") / "Task09_Spleen"
    entries = []
    for number in (2, 3, 10, 11):
        position = np.moveaxis(np.indices((28, 24, 14)), 0, -1) * (1.5, 1.5, 2)
        label = (np.linalg.norm((position - (12 + number / 4, 19, 13)) / (6, 8, 6), axis=-1) < 1).astype(np.uint8)
        entries.append({key: f"./{key}sTr/spleen_{number}.nii.gz" for key in ("image", "label")})
        for key, values in (("image", label.astype(np.int16) * 220 - 100), ("label", label)):
            path = root / entries[-1][key]
            path.parent.mkdir(parents=True, exist_ok=True)
            nib.Nifti1Image(values, np.diag([-1.5, -1.5, 2, 1])).to_filename(path)
            path.with_name(f"._{path.name}").write_bytes(b"junk")
    (root / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "spleen"}, "training": entries}))
    return root


def test_every_method_is_scored_on_cases_that_it_never_saw(task, tmp_path):
    rows = command(task, tmp_path, TINY, "--split", "zoo", "--set", "ebp-paper", "inference", "most_pivots", 8)
    assert [(row["method"], row["prompt"]) for row in rows] == [
        *[("EBP, default", "none"), ("EBP, default", "true box")],
        *[("EBP, paper.json", "found box"), ("EBP, paper.json", "true box")],
        *[("Box U-Net", "true box"), ("Zoo U-Net", "none"), ("VNet", "true box")],
    ]
    assert {row["case"] for row in rows} == {"spleen_3"}
    assert [bool(row["coarse_dice"]) for row in rows] == [True] * 2 + [False] * 5
    for method in TINY:
        trained_on = torch.load(tmp_path / method / "all_cases/fold0/training_state.pt")["cases"]
        assert trained_on == ["spleen_2", "spleen_10", "spleen_11"]
    assert "| EBP (published) | true box | 21 | 20 | 92.01 | 4.50 |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "dice.png").exists() and not (tmp_path / "curve.png").exists()


def test_a_baseline_learns_and_the_table_gives_the_statistics_of_its_cases(task, tmp_path):
    rows = command(task, tmp_path, ["box-unet"], steps=40)
    dice = [100 * float(row["dice"]) for row in rows]
    assert len(dice) == 2 and min(dice) > 80
    expected = " | ".join(f"{value:.2f}" for value in (np.mean(dice), np.std(dice), max(dice), min(dice)))
    assert f"| Box U-Net | true box | 2 | 2 | {expected} |" in (tmp_path / "table.md").read_text()


def test_a_stopped_run_resumes_without_redoing_or_repeating_anything(task, tmp_path, monkeypatch, capsys):
    score, calls = Segmenter.score, []

    def stop_at_the_second(self, case, *arguments):
        calls.append(case["case"])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return score(self, case, *arguments)

    monkeypatch.setattr(Segmenter, "score", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        command(task, tmp_path, ["box-unet"], "--training-cases", 1)
    weights = (tmp_path / "box-unet/1_cases/fold0/model.pt").read_bytes()
    rows = command(task, tmp_path, ["box-unet"], "--training-cases", 1, 2)
    assert calls == ["spleen_2", "spleen_3", "spleen_3", "spleen_2", "spleen_3"]
    assert [row["training_cases"] for row in rows] == ["1", "1", "2", "2"]
    assert (tmp_path / "box-unet/1_cases/fold0/model.pt").read_bytes() == weights
    assert (tmp_path / "curve.png").exists()
    with pytest.raises(SystemExit):
        command(task, tmp_path, ["box-unet"], "--minutes", 1)
    assert "differs in minutes" in capsys.readouterr().err


def test_shipped_weights_are_scored_without_training_and_named_as_such(tmp_path, sample_ct, sample_mask):
    entry = {"image": str(sample_ct), "label": str(sample_mask)}
    task = {
        "labels": {"1": "Spleen", "9": "tumour"},
        "training": [{"image": "a.nii", "label": "b.nii"}],
        "test": [entry],
    }
    (tmp_path / "dataset.json").write_text(json.dumps(task))
    rows = command(tmp_path, tmp_path / "out", ["shipped"], "--split", "test")
    assert [(row["structure"], row["prompt"]) for row in rows] == [("Spleen", "none"), ("Spleen", "true box")]
    assert min(float(row["dice"]) for row in rows) > 0.88
    assert not list(tmp_path.rglob("*.pt"))
    table = (tmp_path / "out" / "table.md").read_text()
    assert "| EBP, default, shipped weights | none | other data | 1 |" in table and "no training" in table


def test_runs_of_different_methods_share_a_folder_in_any_order(task, tmp_path):
    def scored(*arguments):
        return [(row["method"], row["prompt"]) for row in command(task, tmp_path, *arguments, "--split", "zoo")]

    options = ["--minutes", 1, "--set", "ebp-paper", "inference", "most_pivots", 8]
    assert len(scored(["shipped"])) == 2
    assert scored(["ebp-paper"], *options)[2:] == [("EBP, paper.json", "true box")]
    assert len(scored(["ebp"], *options)) == 5
    assert scored(["ebp-paper"], *options)[5:] == [("EBP, paper.json", "found box")]


def test_download_goes_through_decathlon_dataset_once(task, tmp_path, monkeypatch):
    urls = []

    def unpack(url, output_dir, **_):
        urls.append(url)
        shutil.copytree(task, output_dir / task.name)

    monkeypatch.setattr("monai.apps.datasets.download_and_extract", unpack)
    monkeypatch.setattr("monai.apps.datasets.load_decathlon_properties", lambda *_: {})
    for _ in range(2):
        assert len(command(tmp_path / "data/Task09_Spleen", tmp_path / "out", ["box-unet"], "--download")) == 2
    assert urls == [DecathlonDataset.resource["Task09_Spleen"]]


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--organs", "liver"], "unknown organ"),
        (["--split", "folds"], "4 labelled cases"),
        (["--split", "test"], "needs imagesTs with labelsTs"),
        (["--training-cases", 0], "cannot train on 0"),
        (["--minutes", 0], "must be positive"),
        (["--set", "vnet", "training", "learning_rat", 1], "did you mean learning_rate"),
        (["--set", "vnet", "training", "minutes", 99], "the same for every method"),
        (["--set", "vnet", "train", "epochs", 1], "not for 'train'"),
        (["--methods", "shipped", "--set", "shipped", "inference", "checkpoint", "a.pt"], "nor other weights"),
        (["--set", "unet", "training", "epochs", 1], "unknown method"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(task, tmp_path, capsys, options, cause):
    with pytest.raises(SystemExit) as stopped:
        command(task, tmp_path / "out", ["vnet"], *options)
    assert stopped.value.code == 1 and cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
