"""Rebuild the shipped weights by self-training. The model card describes the data; a stopped run resumes.

Round 0 learns from the labelled scans and from scans painted from label maps. Each later round starts from the
weights before it, and also learns from the organs that those weights find in the scans which nobody labelled.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from monai.bundle import run
from monai.transforms import SpatialCrop
from monai_ebp.benchmark.paint import paint_dataset

from monai_ebp.data.tasks import task_cases, task_labels
from monai_ebp.data.volumes import empty_label, read_ct, read_label
from monai_ebp.data.writing import write_files
from monai_ebp.networks.checkpoints import load_network, save_network

BUNDLE = Path(__file__).resolve().parents[1]
DRAW_WEIGHTS = {"abdomen": 2.0, "liver": 1.0, "chest": 0.45, "upper chest": 0.12, "painted": 0.14}
CPU_BATCH = {"patch": [64, 56, 32], "cache_mb": 8000}
GPU_BATCH = {"cases_per_step": 6, "shells_per_case": 20, "patch": [80, 64, 64], "epoch_length": 500, "cache_mb": 20_000}
LEAST_AGREEMENT = 0.935
"""An organ on which the shells agree less than this stays unlabelled."""
LEAKING = {
    "liver_5": ["right kidney"],
    "4dlung_113": ["spleen"],
    "lidc_0002": ["liver", "spleen"],
    "lidc_0293": ["liver"],
    "lungdx_A0001": ["liver"],
}
"""So do these, whose overlays show leaks into the bowel or stomach that self-training would only entrench."""


def run_bundle(config: str, **settings: Any) -> None:
    """Run one of the bundle's configs."""
    run(config_file=str(BUNDLE / "configs" / config), bundle_root=str(BUNDLE), **settings)


def model_label(case: dict[str, Any], organs: dict[str, int], found: Path, folder: Path) -> dict[str, Any]:
    """Write a label with the case's own organs and, for the others, those in ``found``. Returns its entry."""
    given = read_label(case["label"])
    label = read_label(found / f"{case['case']}_seg.nii.gz")
    report = json.loads((found / f"{case['case']}_report.json").read_text())["structures"]
    doubtful = [name for name, entry in report.items() if entry["found"] and entry["shell_agreement"] < LEAST_AGREEMENT]
    doubtful += LEAKING.get(case["case"], [])
    for name, value in organs.items():
        if name in doubtful or name in case["labels"]:
            label[label == value] = 0
    for name in organs.keys() & case["labels"].keys():
        label[given == case["labels"][name]] = organs[name]
    path = folder / f"{case['case']}.nii.gz"
    write_files({path: label})
    return {"label": str(path), "organs": [name for name in organs if name in case["labels"] or name not in doubtful]}


def upper_chest(case: dict[str, Any], organs: dict[str, int], folder: Path) -> dict[str, Any]:
    """Write the part of an RAS chest scan that holds the upper third of its lungs, where none of the organs can be."""
    lowest = int(read_label(case["label"]).as_tensor()[0].nonzero()[:, 2].float().quantile(0.67))
    scan = SpatialCrop(roi_slices=[slice(None), slice(None), slice(lowest, None)])(read_ct(case["image"]))
    image, label = (folder / f"{case['case']}_{part}.nii.gz" for part in ("upper", "empty"))
    write_files({image: scan, label: empty_label(scan)})
    return {"image": str(image), "label": str(label), "organs": list(organs), "weight": DRAW_WEIGHTS["upper chest"]}


def assemble(roots: dict[str, Path], held_out: list[str], teacher: Path | None, folder: Path) -> list[str]:
    """Write the ``dataset.json`` of one round, and return the roots to train on."""
    organs = task_labels(roots["abdomen"])
    sets = {name: task_cases(root, fold=None) for name, root in roots.items()}
    if teacher is None:
        del sets["chest"]
    else:
        scans = [case["image"] for name in ("liver", "chest") for case in sets[name]]
        thorough = {"inferer#pivots": 80, "checkpoint": str(teacher)}
        run_bundle("inference.json", dataset_dir=scans, output_dir=str(folder / "found"), **thorough)
    for name, cases in sets.items():
        relabel = teacher is not None and name in ("liver", "chest")
        entries = [
            {
                "image": case["image"],
                "label": case["label"],
                "organs": case.get("labelled"),
                "weight": DRAW_WEIGHTS[name],
            }
            | (model_label(case, organs, folder / "found", folder / name) if relabel else {})
            for case in cases
            if not case["case"].startswith(tuple(held_out))
        ]
        if name == "chest":
            entries += [upper_chest(case, organs, folder / name) for case in cases]
        labels = {value: organ for organ, value in (organs if relabel else cases[0]["labels"]).items()}
        write_files({folder / name / "dataset.json": {"labels": {0: "background", **labels}, "training": entries}})
    return [str(folder / name) for name in sets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the MSD-layout roots abdomen, liver and chest, and shapes/btcv")
    parser.add_argument("work", type=Path, help="where everything is written; the result is model.pt")
    parser.add_argument("--minutes", type=float, nargs="+", default=[20, 28, 43, 75], help="of training in each round")
    parser.add_argument("--hold-out", nargs="+", default=[], metavar="CASE", help="subjects to keep out of training")
    arguments = parser.parse_args()
    data, work = arguments.data.resolve(), arguments.work.resolve()
    torch.backends.cudnn.benchmark = True

    roots = {name: data / name for name in ("abdomen", "liver", "chest")} | {"painted": work / "painted"}
    if not (roots["painted"] / "dataset.json").exists():
        paint_dataset(data / "shapes" / "btcv", roots["painted"], copies=3, extremities=8)
    teacher = None
    for index, minutes in enumerate(arguments.minutes):
        folder = work / f"round{index}"
        if not (folder / "finished.pt").exists():
            run_bundle(
                "train.json",
                dataset_dir=assemble(roots, arguments.hold_out, teacher, folder),
                output_dir=str(folder),
                checkpoint=teacher and str(teacher),
                minutes=minutes,
                epochs=10_000,
                seed=index,
                fold="$None",
                **(GPU_BATCH if torch.cuda.is_available() else CPU_BATCH),
            )
            save_network(load_network(folder / "model.pt", "ebp_organs"), folder / "finished.pt", half=True)
        teacher = folder / "finished.pt"
    (work / "model.pt").write_bytes((folder / "finished.pt").read_bytes())


if __name__ == "__main__":
    main()
