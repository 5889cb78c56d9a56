"""Train and score models with the bundle's own configs, several at a time. A stopped run resumes."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai.bundle import create_workflow

from monai_ebp.data.writing import write_files
from monai_ebp.engines.overrides import check_overrides

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


@dataclass(frozen=True)
class Run:
    """One model to train.

    Attributes:
        folder: Where its weights, logs and scores go.
        settings: Overrides for training. With a ``fold``, the held-out cases are scored, otherwise the test cases.
        overlay: The name of an overlay config.
        scored_films: A folder of real films with masks, to be scored in 2D too.
    """

    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)
    overlay: str | None = None
    scored_films: str | None = None


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that both scripts take."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("dataset_dir", help="CT and labels in MSD layout")
    options.add_argument("output_dir", type=Path)
    options.add_argument("--masked_films", help="a folder with images/ and masks/ of real films, to learn from")
    options.add_argument("--films", help="a folder of real films without masks, to learn from")
    options.add_argument("--scored_films", help="a folder with images/ and masks/ of other real films, to score")
    options.add_argument("--epochs", type=int, default=8, help="of 100 steps, for each model")
    options.add_argument("--minutes", type=float, help="ends each training early")
    options.add_argument("--views", type=int, default=1, help="fresh films in a step of the default network")
    options.add_argument("--workers", type=int, default=1, help="models trained at once")
    return options


def default_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Training on all cases."""
    steps = {"epochs": arguments.epochs, "epoch_length": 100}
    return {
        "dataset_dir": arguments.dataset_dir,
        "minutes": arguments.minutes,
        "fold": None,
        "val_interval": 10**6,
        **steps,
    }


def batch_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The default network's batch: for each fresh pair, five replayed ones and two real films."""
    return {"views": arguments.views, "replayed": 5 * arguments.views, "real_per_step": 2 * arguments.views}


def evaluate(model: Run, checkpoint: Path) -> dict[str, Any]:
    """Score ``checkpoint`` in 3D and, if asked, in 2D."""
    held_out = {name: model.settings[name] for name in ("dataset_dir", "fold", "folds") if name in model.settings}
    jobs = {"evaluate": {**held_out, "split": "test" if held_out["fold"] is None else "validation"}}
    if model.scored_films:
        jobs["evaluate_films"] = {"dataset_dir": model.scored_films, "samples": 1}
    scores = {}
    for name, settings in jobs.items():
        output_dir = model.folder / name
        settings = {**settings, "checkpoint": str(checkpoint), "output_dir": str(output_dir)}
        workflow = run_bundle(["inference", name, model.overlay], {**settings, "handlers#0#output_dir": None})
        writer = workflow.parser.get_parsed_content("handlers")[-1]
        scores[name] = {"summary": writer.summary, "rows": writer.rows}
    return scores


def run_bundle(configs: list[str | None], settings: dict[str, Any]) -> Any:
    """Run the named configs, merged in order, and return the finished workflow."""
    files = [str(CONFIGS / f"{name}.json") for name in configs if name]
    check_overrides(files, settings)
    settings = {key: "$None" if value is None else value for key, value in settings.items()}  # MONAI drops a None
    workflow = create_workflow(config_file=files, bundle_root=str(CONFIGS.parent), **settings)
    workflow.run()
    workflow.finalize()
    return workflow


def train_and_score(model: Run) -> dict[str, Any]:
    """Returns, and keeps in ``result.json``, the training time and the scores."""
    result_path = model.folder / "result.json"
    if not result_path.exists():
        model.folder.mkdir(parents=True, exist_ok=True)
        with (model.folder / "log.txt").open("a", buffering=1) as log, redirect_stdout(log):
            started = time.process_time()
            workflow = run_bundle(["train", model.overlay], {**model.settings, "output_dir": str(model.folder)})
            trainer = workflow.parser.get_parsed_content("train#trainer")
            effort = {"steps": trainer.state.iteration, "minutes": trainer.seconds / 60}
            effort["cpu_minutes"] = (time.process_time() - started) / 60
            write_files({result_path: {"format_version": 1, **effort, **evaluate(model, model.folder / "model.pt")}})
    return dict(json.loads(result_path.read_text()))


def run_all(models: dict[Any, Run], workers: int) -> dict[Any, dict[str, Any]]:
    """The result of each model. If one fails, the others still finish before its error is raised."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = {name: pool.submit(train_and_score, model) for name, model in models.items()}
    return {name: future.result() for name, future in futures.items()}
