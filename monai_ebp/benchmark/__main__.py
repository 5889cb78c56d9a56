"""Train and score EBP beside voxel-wise baselines on a task in MSD layout. Run it again to resume."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.apps import DecathlonDataset

from monai_ebp.benchmark.methods import METHODS
from monai_ebp.benchmark.runner import Protocol, run_benchmark
from monai_ebp.benchmark.splits import SPLITS
from monai_ebp.errors import InputError

__all__ = ["main"]


def _download(dataset_dir: Path) -> None:
    if dataset_dir.name not in DecathlonDataset.resource:
        raise InputError(f"{dataset_dir}: to download, name the folder one of {', '.join(DecathlonDataset.resource)}")
    if not (dataset_dir / "dataset.json").exists():
        dataset_dir.parent.mkdir(parents=True, exist_ok=True)
        try:
            DecathlonDataset(dataset_dir.parent, dataset_dir.name, "training", download=True, cache_num=0)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{dataset_dir}: the download failed: {error}") from error


def _overrides(settings: Sequence[Sequence[str]]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for method, stage, key, text in settings:
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            value = text
        overrides.setdefault(method, {}).setdefault(stage, {})[key] = value
    return overrides


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m monai_ebp.benchmark", description=__doc__)
    add = parser.add_argument
    add("dataset_dir", type=Path, help="an MSD root, such as data/Task09_Spleen")
    add("-o", "--output-dir", type=Path, required=True)
    add("--download", action="store_true", help="fetch the MSD task that the folder is named after, unless it is there")
    add(
        "--split",
        choices=SPLITS,
        default=Protocol.split,
        help="21/20, 32/9, k folds, or labelsTs (%(default)s)",
    )
    add("--folds", type=int, default=Protocol.folds, help="for --split folds (%(default)s)")
    add("--minutes", type=float, default=Protocol.minutes, help="training time of each model (%(default)s)")
    add(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=list(METHODS),
        help="all; shipped ones are not trained",
    )
    add("--organs", nargs="+", help="all of the task's by default")
    add("--training-cases", nargs="+", type=int, default=[], metavar="N", help="set sizes, for a curve of Dice")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seed", type=int, default=Protocol.seed)
    add(
        "--set",
        nargs=4,
        action="append",
        default=[],
        metavar=("METHOD", "STAGE", "KEY", "VALUE"),
        help="override a key of a method's config; STAGE is training or inference",
    )
    given = parser.parse_args(arguments)
    protocol = Protocol(
        given.dataset_dir, given.split, given.folds, given.minutes, given.organs, given.device, given.seed
    )
    try:
        if given.download:
            _download(given.dataset_dir)
        print(run_benchmark(protocol, given.output_dir, given.methods, given.training_cases, _overrides(given.set)))
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
