"""The data sets of the shipped weights, written as MSD roots. The model card describes and credits them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from monai.data import MetaTensor
from monai.transforms import Orientation, SpatialCrop

from monai_ebp.data.tasks import task_cases, task_labels
from monai_ebp.data.volumes import empty_label, read_ct, read_label
from monai_ebp.data.writing import write_files
from monai_ebp.geometry.grid import apply_affine

ORGANS = {
    name: value
    for value, name in enumerate(
        [
            *("spleen", "right kidney", "left kidney", "liver", "gallbladder", "esophagus", "stomach", "aorta"),
            *("inferior vena cava", "portal and splenic vein", "pancreas", "right adrenal gland", "left adrenal gland"),
        ],
        1,
    )
}
Entry = dict[str, Any]


class Labelling(NamedTuple):
    """Where a model's results for the ``unlabelled_cases`` were ``found``, and which of them serve as labels."""

    found: Path
    untrusted: tuple[str, ...]
    least_confidence: float


def write_root(folder: Path, labels: dict[str, int], entries: Sequence[Entry]) -> str:
    """Write a ``dataset.json`` and return its folder."""
    write_files({folder / "dataset.json": {"labels": {"background": 0, **labels}, "training": list(entries)}})
    return str(folder)


def _entry(case: Entry, weight: float, organs: Sequence[str], label: Path | None = None) -> Entry:
    return {"image": str(case["image"]), "label": str(label or case["label"]), "organs": organs, "weight": weight}


def _centre_world(label: MetaTensor, value: int) -> torch.Tensor:
    return apply_affine(label.affine, (label.as_tensor()[0] == value).nonzero().double().mean(0))


def _with_all_organs(case: Entry, whole_label: Path, liver: int, path: Path) -> Path:
    """Put a subject's full label map on its cropped scan, whose header has lost its place, by matching the livers."""
    if not path.exists():
        own, whole = read_label(case["label"]), read_label(whole_label)
        whole.affine[:3, 3] += _centre_world(own, case["labels"]["liver"]) - _centre_world(whole, liver)
        write_files({path: read_label(whole, like=read_ct(case["image"]))})
    return path


def _without_organs(scan: MetaTensor, name: str, folder: Path) -> Entry:
    case = {"image": folder / f"{name}.nii.gz", "label": folder / f"{name}_empty.nii.gz"}
    write_files({case["image"]: scan, case["label"]: empty_label(scan)})
    return case


def _upper_chest(case: Entry) -> MetaTensor:
    """Return the part of a chest scan from the upper 40% of its lungs on, where no abdominal organ can be."""
    upright = Orientation("RAS", labels=(("L", "R"), ("P", "A"), ("I", "S")))
    scan, lungs = upright(read_ct(case["image"])), upright(read_label(case["label"]))
    lowest = int(lungs.as_tensor()[0].nonzero()[:, 2].float().quantile(0.6))
    return SpatialCrop(roi_slices=[slice(None), slice(None), slice(lowest, None)])(scan)


def unlabelled_cases(data: Path) -> list[Entry]:
    """Return the training scans in which nobody labelled all the organs that they show."""
    tumours = [{"image": path, "case": path.name.split(".")[0]} for path in sorted(data.glob("unlabelled/hcc_*"))]
    return [*task_cases(data / "liver", fold=None), *task_cases(data / "chest", fold=None), *tumours]


def _model_labelled(case: Entry, found: Path, least_confidence: float, folder: Path) -> Entry:
    """Write a label of the organs that a model found and is sure of, under any that people labelled."""
    label = read_label(found / f"{case['case']}_seg.nii.gz")
    report = json.loads((found / f"{case['case']}_report.json").read_bytes())["structures"]
    given = ORGANS.keys() & case.get("labels", {}).keys()
    doubtful = {name for name, entry in report.items() if entry["found"] and entry["confidence"] < least_confidence}
    for name in doubtful | given:
        label[label == ORGANS[name]] = 0
    for name in given:
        label[read_label(case["label"]) == case["labels"][name]] = ORGANS[name]
    write_files({folder / f"{case['case']}.nii.gz": label})
    sure = [name for name in ORGANS if name in given or (report[name]["found"] and name not in doubtful)]
    weight = 0.6 if given else 0.3 if case["case"].startswith("hcc") else 0.2
    return _entry(case, weight, sure, folder / f"{case['case']}.nii.gz")


def assemble(data: Path, btcv: Path, folder: Path, held_out: Sequence[str], labelling: Labelling | None) -> list[str]:
    """Write the roots of one round."""
    btcv_labels, everything = task_labels(btcv), list(ORGANS)
    whole = task_cases(btcv, fold=None)
    rated = [_entry(case, 1.0, everything) for case in whole if case["case"] not in held_out]
    for case in task_cases(data / "abdomen", fold=None):
        name = f"{case['case']}.nii.gz"
        if case["case"] not in [each["case"] for each in whole]:
            label = _with_all_organs(case, data / "shapes" / "btcv" / name, btcv_labels["liver"], folder / name)
            rated.append(_entry(case, 0.7, everything, label))

    others = [
        _entry(_without_organs(read_ct(path), path.name.split(".")[0], folder), 0.15, everything)
        for path in sorted(data.glob("unlabelled/head_neck_*"))
    ]
    below_the_chest = [name for name in ORGANS if name not in ("aorta", "esophagus")]
    for case in task_cases(data / "chest", fold=None):
        others.append(
            _entry(_without_organs(_upper_chest(case), f"{case['case']}_upper", folder), 0.04, below_the_chest)
        )
    roots = []
    if labelling is None:
        livers = [_entry(case, 0.25, ["liver"]) for case in task_cases(data / "liver", fold=None)]
        roots.append(write_root(folder / "liver", task_labels(data / "liver"), livers))
    else:
        trusted = [case for case in unlabelled_cases(data) if not case["case"].startswith(labelling.untrusted)]
        others += [_model_labelled(case, labelling.found, labelling.least_confidence, folder) for case in trusted]
    return [write_root(folder / "others", ORGANS, others), write_root(folder / "btcv", btcv_labels, rated), *roots]
