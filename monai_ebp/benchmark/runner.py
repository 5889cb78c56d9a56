"""Training and scoring each method on each fold, keeping what is done so that a stopped run resumes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from monai_ebp.benchmark.methods import METHODS, Method
from monai_ebp.benchmark.report import write_report
from monai_ebp.benchmark.segmenter import Segmenter
from monai_ebp.benchmark.splits import Fold, make_folds
from monai_ebp.data.dataset_json import organ_key
from monai_ebp.data.organs import choose_organs
from monai_ebp.data.tasks import task_cases, task_labels
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_stored

__all__ = ["Protocol", "run_benchmark"]

_STAGES = ("training", "inference")
_FOR_TRAINING = ("minutes", "seed")  # a run of shipped weights alone leaves these open for a later run in its folder


@dataclass(frozen=True)
class Protocol:
    """What every method in one output folder shares.

    Args:
        dataset_dir: an MSD root.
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
    if unknown := {stage for stages in overrides.values() for stage in stages} - set(_STAGES):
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
    cases, test_cases = task_cases(root, fold=None), task_cases(root, "test") if protocol.split == "test" else []
    folds = make_folds(cases, protocol.split, protocol.folds, test_cases)
    sizes = {f"{n}_cases": [fold.reduced(n, protocol.seed) for fold in folds] for n in training_cases}
    shared = asdict(replace(protocol, dataset_dir=root, organs=list(organs)))
    shared["cases"] = [case["case"] for case in (*cases, *test_cases)]
    if all(method.shipped for method in chosen.values()):
        shared = {key: value for key, value in shared.items() if key not in _FOR_TRAINING}
    _pin(output_dir / "protocol.json", shared)
    for name in chosen:
        given = {stage: overrides.get(name, {}).get(stage) for stage in _STAGES}
        _pin(output_dir / name / "overrides.json", given)

    for name, method in chosen.items():
        series = {"shipped": folds} if method.shipped else sizes or {"all_cases": folds}
        for size, index in product(series, range(len(folds))):
            _run_fold(method, series[size][index], output_dir / name, Path(size, f"fold{index}"), settings)

    rows, table = None, ""
    while rows != (rows := _stored_rows(output_dir)):  # another process may have finished meanwhile
        table = write_report(rows, _read(output_dir / "protocol.json"), output_dir)
    return table


def _run_fold(method: Method, fold: Fold, home: Path, part: Path, settings: Mapping[str, Any]) -> None:
    """Train in `home / part` unless the weights are shipped, and score the cases that are not yet scored there."""
    folder, device, organs = home / part, settings["device"], settings["organs"]
    stored = _read(folder / "scores.json") or {"format_version": 1, "done": [], "rows": []}
    if not {name for name, _ in stored["done"]} <= {case["case"] for case in fold.scored}:
        raise InputError(f"{folder}: holds scores of cases that are not in this fold; choose another output folder")
    jobs = product(fold.scored, method.prompts)
    waiting = [(case, prompt) for case, prompt in jobs if [case["case"], prompt] not in stored["done"]]
    if not waiting:
        return
    print(f"{method.title}, {part}: {len(fold.scored)} cases to score", flush=True)
    run: dict[str, Any] = {"series": part.parent.name, "fold": part.name}
    if not method.shipped:
        method.train(fold.training, folder, **settings)
        run |= {"training_cases": len(fold.training), **_training_effort(folder)}
    segmenter = method.load(folder, device, organs)
    if not segmenter.organs:
        print(f"{method.title}: left out, since they know none of {', '.join(organs)}", flush=True)
        return
    finder = _finder(home.with_name("ebp"), part, device, organs) if "found box" in method.prompts else None
    spelling = {organ_key(name): name for name in organs}
    for case, prompt in waiting:
        if prompt != "found box" or finder is not None:
            for row in segmenter.score(case, prompt, finder):
                names = {"method": method.title, "prompt": prompt, "structure": spelling[organ_key(row["structure"])]}
                stored["rows"].append({"case": case["case"], **row, **names, **run})
            stored["done"].append([case["case"], prompt])
            write_files({folder / "scores.json": stored})


def _finder(home: Path, part: Path, device: str, organs: Sequence[str]) -> Segmenter | None:
    """The default model of the same fold, if this process or another has finished training it."""
    if not (home / part / "scores.json").exists():
        print("The found boxes come from the method ebp: run this again once that has finished.", flush=True)
        return None
    overrides = {stage: given for stage, given in _read(home / "overrides.json").items() if stage in _STAGES and given}
    return METHODS["ebp"].overridden(overrides).load(home / part, device, organs)


def _stored_rows(output_dir: Path) -> list[dict[str, Any]]:
    files = [path for name in METHODS for path in sorted((output_dir / name).glob("*/*/scores.json"))]
    return [row for path in files for row in _read(path)["rows"]]


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def _pin(path: Path, settings: Mapping[str, Any]) -> None:
    """Record settings, or refuse to mix results with those of an earlier run that gave them other values."""
    record = json.loads(json.dumps({"format_version": 1, **settings}, default=str))
    earlier = _read(path) or {}
    pinned = [key for key in record if key in earlier or (earlier and key not in _FOR_TRAINING)]
    if changed := [key for key in pinned if earlier.get(key) != record[key]]:
        raise InputError(
            f"{path}: the run in this folder differs in {', '.join(changed)}; choose another output folder"
        )
    if record.keys() - earlier.keys():
        write_files({path: earlier | record})


def _training_effort(folder: Path) -> dict[str, Any]:
    state = load_stored(folder / "training_state.pt", {"state"})["state"]
    return {"training_seconds": round(state["seconds"], 1), "training_steps": state["steps"]}
