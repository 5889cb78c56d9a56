"""Training and scoring each method on each fold, keeping what is done so that a stopped run resumes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from monai_ebp.benchmark.methods import METHODS, load_scoring
from monai_ebp.benchmark.report import write_report
from monai_ebp.benchmark.splits import Case, make_folds
from monai_ebp.data.organs import choose_organs
from monai_ebp.data.tasks import task_cases, task_labels
from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.data.writing import write_files
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_stored
from monai_ebp.transforms.prompts import AttachTrueBoxesd

__all__ = ["Protocol", "run_benchmark"]


@dataclass(frozen=True)
class Protocol:
    """What every method in one output folder shares.

    Args:
        dataset_dir: an MSD root. Only its training cases are used.
        split: see `make_folds`.
        folds: for the split "folds".
        minutes: each method's training time on each fold. Loading the cases is not counted.
        organs: names; all of the task's by default.
        device: where to train and score.
        seed: for the weights, the augmentation and the choice of fewer training cases.
    """

    dataset_dir: Path
    split: str = "paper"
    folds: int = 5
    minutes: float = 15.0
    organs: Sequence[str] | None = None
    device: str = "cpu"
    seed: int = 0


def run_benchmark(
    protocol: Protocol,
    output_dir: Path,
    methods: Sequence[str] = tuple(METHODS),
    training_cases: Sequence[int] = (),
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
) -> str:
    """Do whatever `output_dir` does not hold yet, write the report on all that it then holds, and return the table.

    Args:
        protocol: the data, the split and the training time.
        output_dir: processes that run different methods may share it.
        methods: keys of `METHODS`.
        training_cases: train on this many cases, for each number given; on all by default.
        overrides: for a method's key, ``"training"`` and ``"inference"`` overrides of the bundle's configs.
    """
    overrides = overrides or {}
    if unknown := {*methods, *overrides} - set(METHODS):
        raise InputError(f"unknown method {min(unknown)!r}: choose from {', '.join(METHODS)}")
    if unknown := {stage for stages in overrides.values() for stage in stages} - {"training", "inference"}:
        raise InputError(f"overrides are for 'training' or 'inference', not for {min(unknown)!r}")
    if not protocol.minutes > 0:
        raise InputError(f"minutes must be positive, not {protocol.minutes}")
    chosen = {name: method.overridden(overrides.get(name, {})) for name, method in METHODS.items() if name in methods}
    root = protocol.dataset_dir.resolve()
    organs = choose_organs(task_labels(root), protocol.organs)
    settings = {"dataset_dir": root, "organs": tuple(organs)}
    settings |= {key: getattr(protocol, key) for key in ("minutes", "device", "seed")}
    if taken := {key for method in chosen.values() for key in (*method.training, *method.inference)} & set(settings):
        raise InputError(f"{min(taken)} is the same for every method, and cannot be overridden for one")
    cases = task_cases(root, fold=None)
    folds = list(enumerate(make_folds(cases, protocol.split, protocol.folds)))
    parts = {
        f"{count or 'all'}_cases/fold{index}": fold.reduced(count, protocol.seed) if count is not None else fold
        for count, (index, fold) in product(training_cases or [None], folds)  # type: ignore[list-item]
    }
    shared = asdict(replace(protocol, dataset_dir=root, organs=list(organs))) | {"cases": [c["case"] for c in cases]}
    _pin(output_dir / "protocol.json", shared)
    for name in chosen:
        _pin(output_dir / name / "overrides.json", overrides.get(name, {}))

    for (part, fold), (name, method) in product(parts.items(), chosen.items()):
        folder = output_dir / name / part
        stored = _read(folder / "scores.json") or {"format_version": 1, "done": [], "rows": []}
        prompts = [prompt for prompt in method.prompts if prompt != "found box" or "ebp" in chosen]
        waiting = [
            (c, prompt) for c, prompt in product(fold.scored, prompts) if [c["case"], prompt] not in stored["done"]
        ]
        if not waiting:
            continue
        print(f"{method.title}, {part}: {len(fold.training)} training cases, {len(fold.scored)} to score", flush=True)
        method.train(fold.training, folder, **settings)
        evaluator = method.load(folder, protocol.device)
        finder = chosen["ebp"].load(output_dir / "ebp" / part, protocol.device) if "found box" in prompts else None
        run = _training_effort(folder) | {"fold": folder.name, "training_cases": len(fold.training)}
        run["series"] = folder.parent.name
        for case, prompt in waiting:
            rows = _score(case, prompt, evaluator, finder, organs)
            stored["rows"] += [{"method": method.title, "prompt": prompt, **row, **run} for row in rows]
            stored["done"].append([case["case"], prompt])
            write_files({folder / "scores.json": stored})
    files = [path for name in METHODS for path in sorted((output_dir / name).glob("*/*/scores.json"))]
    return write_report([row for path in files for row in _read(path)["rows"]], shared, output_dir)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def _pin(path: Path, settings: Mapping[str, Any]) -> None:
    """Record settings, or refuse to mix results with those of an earlier run that had others."""
    record = json.loads(json.dumps({"format_version": 1, **settings}, default=str))
    earlier = _read(path) or record
    if changed := [key for key in {**earlier, **record} if earlier.get(key) != record.get(key)]:
        raise InputError(
            f"{path}: the run in this folder differs in {', '.join(changed)}; choose another output folder"
        )
    write_files({path: record})


def _training_effort(folder: Path) -> dict[str, Any]:
    state = load_stored(folder / "training_state.pt", {"state"})["state"]
    return {"training_seconds": round(state["seconds"], 1), "training_steps": state["steps"]}


def _score(
    case: Case, prompt: str, evaluator: CaseEvaluator, finder: CaseEvaluator | None, organs: Mapping[str, int]
) -> list[dict[str, Any]]:
    """Score each organ that a case labels. The seconds run from the scan's file to the mask of all organs."""
    scoring = load_scoring(evaluator.network)
    started = perf_counter()
    image = read_ct(case["image"])
    seconds = perf_counter() - started
    truth: dict[Any, Any] = {**case, "image": image, "label": read_label(case["label"], like=image)}
    item = {"image": AttachTrueBoxesd(organs)(truth)["image"] if prompt == "true box" else image}
    started = perf_counter()
    if prompt == "found box" and finder is not None:
        item = {"image": AttachTrueBoxesd(organs)({"image": image, "label": finder.process(item)["pred"]})["image"]}
    item = evaluator.process(item)
    seconds += perf_counter() - started
    scores = scoring(truth | item)["scores"]
    return [{"case": case["case"], **row, "seconds": round(seconds, 3)} for row in scores]
