"""Both bundles under `torchrun`, with two CPU processes on gloo. One launch serves all the tests."""

import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import run

from monai_ebp.paths import BUNDLES

SMALL = {
    "ebp_organs": {
        "network_def#directions": [8, 16],
        "network_def#widths": [16, 16],
        "network_def#depths": [1, 1],
        "network_def#locator_widths": [8, 8],
        "network_def#locator_depths": [1, 1],
        "patch": [16, 16, 16],
        "epochs": 2,
        "epoch_length": 20,
        "learning_rate": 0.02,
    },
    "xray_unprojection": {"size": 32, "epochs": 1000, "epoch_length": 2, "minutes": 0.005},
}


def job(bundle, configs, **settings):
    files = [str(BUNDLES / bundle / "configs" / f"{name}.json") for name in configs]
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    return {"config_file": files, "bundle_root": str(BUNDLES / bundle), "device": "cpu", **settings}


def evaluation(root, bundle, folder):
    settings = {"dataset_dir": root / "task", "checkpoint": root / bundle / "model.pt", "output_dir": folder}
    if bundle == "xray_unprojection":
        settings["threshold"] = 0.001  # after a step or two, nothing is above an even chance
    return job(bundle, ["inference", "evaluate"], **settings)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    task = root / "task"
    for split in ("Tr", "Ts"):
        for radius in (6, 7, 8):
            ball = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < radius
            for kind, values in (("images", (300 * ball - 100).astype(np.int16)), ("labels", ball.astype(np.uint8))):
                (task / f"{kind}{split}").mkdir(parents=True, exist_ok=True)
                nib.save(nib.Nifti1Image(values, np.diag([3, 3, 3, 1])), task / f"{kind}{split}" / f"r{radius}.nii")
    (task / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "$ball"}}))
    (root / "bad.nii").touch()

    jobs = {}
    for bundle, small in SMALL.items():
        training = {"dataset_dir": task, "output_dir": root / bundle, "cases_per_step": 1, **small}
        jobs[bundle] = job(bundle, ["train", "multi_gpu_train"], **training)
        jobs[f"{bundle} scores"] = evaluation(root, bundle, root / f"{bundle} scores")
    scans = [str(task / "imagesTs"), str(root / "bad.nii")]
    checkpoint = root / "ebp_organs" / "model.pt"
    jobs["folder"] = job("ebp_organs", ["inference"], dataset_dir=scans, checkpoint=checkpoint, output_dir=root / "out")
    (root / "jobs.json").write_text(json.dumps(jobs))

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    command = [sys.executable, *launch, Path(__file__).with_name("two_ranks.py"), root / "jobs.json"]
    done = subprocess.run(
        command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return root


@pytest.fixture(scope="module")
def seen(root):
    return [torch.load(root / f"rank{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("bundle", SMALL)
def test_the_ranks_draw_differently_and_end_with_equal_weights(root, seen, bundle):
    first, second = (each[bundle] for each in seen)
    assert first["random"] != second["random"]
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    torch.testing.assert_close(first["weights"], torch.load(root / bundle / "model.pt")["model"], rtol=0, atol=0)


@pytest.mark.parametrize("bundle", SMALL)
def test_two_ranks_score_each_case_once_and_as_one_process_does(root, tmp_path, bundle):
    run(**evaluation(root, bundle, tmp_path))
    alone, shared = (
        list(csv.DictReader((folder / "cases.csv").read_text().splitlines()))
        for folder in (tmp_path, root / f"{bundle} scores")
    )
    assert [row["case"] for row in shared] == ["r6", "r7", "r8"]
    assert len({(row["dice"], row.get("true_volume_ml")) for row in shared}) == 3
    for column in ("dice", "volume_ratio"):
        assert [float(row[column]) for row in shared] == pytest.approx([float(row[column]) for row in alone], abs=1e-3)


def test_a_bad_file_on_one_rank_is_reported_by_both_and_stops_neither(root, seen):
    assert seen[0]["folder"] == seen[1]["folder"]
    assert seen[0]["folder"].startswith(f"1 of 4 cases failed:\n  {root / 'bad.nii'}: ")
    assert sorted(path.name for path in (root / "out").glob("*_seg.*")) == [f"r{size}_seg.nii.gz" for size in (6, 7, 8)]
