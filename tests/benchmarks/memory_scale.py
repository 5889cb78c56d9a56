"""Show that memory does not follow the number of scans, on links to the embedded sample.

python tests/benchmarks/memory_scale.py
"""

import argparse
import json
import tempfile
from pathlib import Path

import psutil
from ignite.engine import Events
from monai.bundle import create_workflow

from monai_ebp.paths import BUNDLES, SAMPLE_CT

BUNDLE = BUNDLES / "ebp_organs"
MASK = Path(__file__).parents[1] / "assets" / "lidc_0001_mask.nii.gz"


def linked_task(root, count):
    for folder, source in (("imagesTr", SAMPLE_CT), ("labelsTr", MASK.resolve())):
        (root / folder).mkdir(parents=True)
        for number in range(count):
            (root / folder / f"{number}.nii.gz").symlink_to(source)
    labels = {"background": 0, "spleen": 1, "right kidney": 2, "left kidney": 3, "liver": 4}
    (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return root


def resident_mb(config, engine, **settings):
    """Run a config, and return the resident memory after each iteration of its engine."""
    workflow = create_workflow(config_file=str(BUNDLE / "configs" / config), bundle_root=BUNDLE, **settings)
    sizes = []
    getattr(workflow, engine).add_event_handler(
        Events.ITERATION_COMPLETED, lambda: sizes.append(round(psutil.Process().memory_info().rss / 2**20))
    )
    workflow.run()
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=20, help="for inference; default: 20")
    parser.add_argument("--steps", type=int, default=30, help="of training, each with a new scan; default: 30")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scans = linked_task(folder / "scans", arguments.scans)
        sizes = resident_mb("inference.json", "evaluator", workflow_type="infer", dataset_dir=scans, output_dir=folder)
        print(f"MB after each of {arguments.scans} scans: {sizes}", flush=True)
        settings = {"fold": None, "epochs": 1, "epoch_length": arguments.steps, "train#dataloader#steps_per_swap": 1}
        task = linked_task(folder / "task", 400)
        sizes = resident_mb("train.json", "trainer", dataset_dir=task, output_dir=folder, cache_mb=100, **settings)
        print(f"MB after each step on 400 scans, with a cache of 100 MB: {sizes}", flush=True)


if __name__ == "__main__":
    main()
