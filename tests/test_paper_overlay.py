"""`paper.json` trains, evaluates and infers through the bundle, on a ball and with a small network."""

import csv
import json

import nibabel as nib
import numpy as np
import pytest
from monai.bundle import create_workflow, run
from PIL import Image

from monai_ebp.networks.checkpoints import load_network
from monai_ebp.paths import BUNDLES

BUNDLE = BUNDLES / "ebp_organs"
COARSE = {"most_pivots": 100, "min_share": 0.1}


def run_bundle(*names, **overrides):
    run(config_file=[str(BUNDLE / "configs" / f"{name}.json") for name in names], bundle_root=BUNDLE, **overrides)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A task with a ball of one size to train on and another to test on, and the weights trained on it."""
    root = tmp_path_factory.mktemp("paper")
    affine = np.diag([1.5, 1.5, 1.5, 1])
    for split, radius in (("Tr", 9), ("Ts", 8)):
        ball = np.linalg.norm(np.indices((32, 32, 32)) - 15.5, axis=0) < radius
        for kind, values in (("images", (300 * ball - 100).astype(np.int16)), ("labels", ball.astype(np.uint8))):
            (root / f"{kind}{split}").mkdir()
            nib.save(nib.Nifti1Image(values, affine), root / f"{kind}{split}" / f"ball{radius}.nii.gz")
    training = [{"image": "imagesTr/ball9.nii.gz", "label": "labelsTr/ball9.nii.gz"}]
    task = {"labels": {"0": "background", "1": "ball"}, "training": training, "test": ["imagesTs/ball8.nii.gz"]}
    (root / "dataset.json").write_text(json.dumps(task))
    small = {
        "network_def#directions": [16, 16],
        "network_def#widths": [8, 8],
        "cases_per_step": 1,
        "shells_per_case": 16,
    }
    run_bundle(
        "train",
        "paper",
        dataset_dir=root,
        output_dir=root / "training",
        fold="$None",
        epochs=1,
        epoch_length=100,
        learning_rate=0.02,
        augmented=False,
        **small,
    )
    return root


def test_every_length_follows_the_voxels_of_the_data(root):
    network = load_network(root / "training" / "model.pt", "ebp_organs")
    assert (network.settings["voxel_mm"], network.step_mm, network.channels.spacing_mm) == (1.5, 3.0, 1.5)
    configs = [str(BUNDLE / "configs" / name) for name in ("inference.json", "paper.json")]
    workflow = create_workflow(config_file=configs, bundle_root=BUNDLE, checkpoint=root / "training" / "model.pt")
    inferer = workflow.parser.get_parsed_content("inferer")
    assert (inferer.spacing_mm, inferer.radius_mm) == (6.0, 7.5)


def test_evaluates_with_the_true_box_and_draws_the_plots(root, tmp_path):
    settings = {"checkpoint": root / "training" / "model.pt", "shell_plots#iterations": 5, **COARSE}
    run_bundle("inference", "evaluate", "paper", "shell_plots", dataset_dir=root, output_dir=tmp_path, **settings)
    (row,) = csv.DictReader((tmp_path / "cases.csv").read_text().splitlines())
    assert (row["case"], row["prompt"]) == ("ball8", "box")
    assert float(row["dice"]) > 0.85
    assert float(row["inter_pivot_dice"]) > 0.5
    assert Image.open(tmp_path / "ball8_shell_plots.png").size == (1000, 340)


def test_infers_in_a_given_box_with_spatial_consistency(root, tmp_path):
    settings = {"checkpoint": root / "training" / "model.pt", "box": [3, 29] * 3, "consistency_samples": 3, **COARSE}
    run_bundle("inference", "paper", dataset_dir=root / "imagesTs", output_dir=tmp_path, **settings)
    report = json.loads((tmp_path / "ball8_report.json").read_text())
    assert report["structures"]["ball"]["volume_ml"] == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.25)
