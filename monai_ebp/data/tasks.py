"""Labelled data sets in the layout of the Medical Segmentation Decathlon (MSD) or of nnU-Net."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from monai_ebp.data.cases import Folders, as_paths, find_images, name_cases
from monai_ebp.data.dataset_json import organ_key, read_dataset_json
from monai_ebp.data.suffixes import case_stem, visible_entries
from monai_ebp.errors import InputError

__all__ = ["held_out", "task_cases", "task_labels"]

Split = Literal["training", "validation", "test", "evaluation"]


def task_labels(dataset_dir: Folders) -> dict[str, int]:
    """Return `{organ name: label value}`, without the background.

    Several roots are merged by organ name. An organ keeps the spelling and the value that it has in the first root
    that names it; if an earlier organ has that value, it gets the lowest free one.
    """
    merged: dict[str, int] = {}
    for root in as_paths(dataset_dir):
        for name, value in read_dataset_json(root)["labels"].items():
            if organ_key(name) not in map(organ_key, merged):
                merged[name] = next(free for free in (value, *range(1, 256)) if free not in merged.values())
    return merged


def held_out(cases: Sequence[Mapping[str, Any]], fold: int, folds: int) -> list[bool]:
    """Tell which cases a fold validates on: every `folds`-th name in text order, starting from number `fold`.

    Cases of the same name in several folders stay together, and a lone name is never held out.
    """
    names = [case_stem(Path(case["image"])) for case in cases]
    subjects = sorted(set(names))
    chosen = set(subjects[fold::folds]) if len(subjects) > 1 else set()
    return [name in chosen for name in names]


def task_cases(
    dataset_dir: Folders, split: Split = "training", fold: int | None = 0, folds: int = 5
) -> list[dict[str, Any]]:
    """Return `[{"image", "label", "case", "labels": {organ name: value in that label file}}]`.

    An entry's `"weight"` in `dataset.json` passes through, and its `"organs"` become `"labelled"`.

    Args:
        dataset_dir: one root, or a list of roots that are merged by organ name.
        split: "test" is `imagesTs` with `labelsTs`, and is empty without those labels. "evaluation" is the test split
            if there is one, else the validation split.
        fold: see `held_out`; `None` holds nothing out. A `"validation"` list in `dataset.json` replaces the rule for
            its root.
        folds: the number of folds.
    """
    if split not in ("training", "validation", "test", "evaluation"):
        raise InputError(f"split {split!r} is none of training, validation, test, evaluation")
    if fold is not None and not (folds > 1 and 0 <= fold < folds):
        raise InputError(f"fold {fold} of {folds} does not exist: folds must be 2 or more, and fold counts from 0")
    if split == "evaluation":
        cases = task_cases(dataset_dir, "test") or task_cases(dataset_dir, "validation", fold, folds)
        if not cases:
            raise InputError(f"{dataset_dir}: has neither labelled test cases nor a validation split to score")
        return cases

    spelling = {organ_key(name): name for name in task_labels(dataset_dir)}
    cases = [case for root in as_paths(dataset_dir) for case in _root_cases(root, split == "test", spelling)]
    names = name_cases([Path(case["image"]) for case in cases])
    chosen = []
    for case, name, in_fold in zip(cases, names, held_out(cases, fold or 0, max(folds, 1)), strict=True):
        listed = case.pop("listed_for_validation")
        validates = fold is not None and (in_fold if listed is None else listed)
        if split == "test" or validates == (split == "validation"):
            chosen.append({**case, "case": name})
    return chosen


def _root_cases(root: Path, test: bool, spelling: dict[str, str]) -> list[dict[str, Any]]:
    task = read_dataset_json(root)
    if test:
        entries = [entry for entry in task["test"] if "label" in entry]
        if not entries and _labels_by_stem(root / "labelsTs"):
            entries = _pair_folders(root / "imagesTs", root / "labelsTs")
    else:
        entries = task["training"] or _pair_folders(root / "imagesTr", root / "labelsTr")
        if not entries:
            raise InputError(f"{root}: has no training cases, in dataset.json or in imagesTr")
        entries = [entry for entry in entries if entry["image"] not in [each["image"] for each in task["validation"]]]
        entries += task["validation"]

    cases = []
    for entry in sorted(entries, key=lambda entry: entry["image"]):
        case = {**entry, "labels": {spelling[organ_key(name)]: value for name, value in task["labels"].items()}}
        if "organs" in entry:
            case["labelled"] = [spelling[organ_key(name)] for name in case.pop("organs")]
        case["listed_for_validation"] = entry in task["validation"] if task["validation"] else None
        cases.append(case)
    return cases


def _pair_folders(images: Path, labels: Path) -> list[dict[str, Any]]:
    """An image without a label gets the path that its label should have, so that reading names the missing file."""
    by_stem, entries = _labels_by_stem(labels), []
    for image in find_images(images):
        top = image.relative_to(images).parts[:1]  # a patient's folder, which may hold its series further down
        label = next(filter(None, map(by_stem.get, (case_stem(image), *top))), labels / f"{case_stem(image)}.nii.gz")
        entries.append({"image": str(image), "label": str(label)})
    return entries


def _labels_by_stem(folder: Path) -> dict[str, Path]:
    """Label files at any depth, and the folders that hold one case's masks. `a_seg.dcm` is also the label of `a`."""
    entries = visible_entries(folder) if folder.is_dir() else []
    folders = [path for path in entries if path.is_dir() and os.listdir(path)]
    files = [path for path in entries if case_stem(path) != path.name and path.is_file()]
    files = [*(path for within in folders for path in find_images(within) if path.is_file()), *files]
    shortened = {re.sub(r"[._](seg|rtstruct)$", "", case_stem(path)): path for path in files}
    return shortened | {path.name: path for path in folders} | {case_stem(path): path for path in files}
