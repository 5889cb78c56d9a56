"""Train and score models with the bundle's own configs. A stopped run resumes."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monai.bundle import create_workflow

from monai_ebp.data.shapes import shape_files
from monai_ebp.data.writing import write_files
from monai_ebp.engines.overrides import check_overrides

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that both scripts take."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("dataset_dir", help="CT and labels in MSD layout")
    options.add_argument("output_dir", type=Path)
    options.add_argument("--shapes", help="a folder of further masks of the structure, without images")
    options.add_argument("--masked_films", help="a folder with images/ and masks/ of real X-rays, to learn from")
    options.add_argument("--films", help="a folder of real X-rays without masks, to learn from")
    options.add_argument("--scored_films", help="a folder with images/ and masks/ of other real X-rays, to score")
    return options


def split_shapes(folder: str | None) -> tuple[list[Path] | None, ...]:
    """Three fifths of the shapes to train on, a fifth to calibrate on, and a fifth to check the intervals on."""
    if folder is None:
        return None, None, None
    files = shape_files(folder)
    return [file for index, file in enumerate(files) if index % 5 > 1], files[0::5], files[1::5]


def training_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Training on all cases, and on the training shapes."""
    shapes = split_shapes(arguments.shapes)[0]
    return {"dataset_dir": arguments.dataset_dir, "shapes_dir": shapes, "fold": None, "val_interval": 10**6}


def run_bundle(configs: list[str | None], settings: dict[str, Any]) -> Any:
    """Run the named configs, merged in order, and return the finished workflow."""
    files = [str(CONFIGS / f"{name}.json") for name in configs if name]
    check_overrides(files, settings)
    settings = {key: "$None" if value is None else value for key, value in settings.items()}  # MONAI drops a None
    workflow = create_workflow(config_file=files, bundle_root=str(CONFIGS.parent), **settings)
    workflow.run()
    workflow.finalize()
    return workflow


def kept(path: Path, work: Callable[[], Any]) -> Any:
    """What `work` returns, which is stored at `path` and not done again."""
    if not path.exists():
        write_files({path: {"format_version": 1, "result": work()}})
    return json.loads(path.read_text())["result"]


def train(folder: Path, settings: dict[str, Any], overlay: str | None = None) -> dict[str, float]:
    """Train a model into `folder`, and return its steps and CPU minutes."""

    def work() -> dict[str, float]:
        started = time.process_time()
        workflow = run_bundle(["train", overlay], {**settings, "output_dir": str(folder)})
        steps = workflow.parser.get_parsed_content("train#trainer").steps
        return {"steps": steps, "cpu_minutes": (time.process_time() - started) / 60}

    return dict(kept(folder / "effort.json", work))


def score(checkpoint: Path, config: str, overlay: str | None = None, **settings: Any) -> list[dict[str, Any]]:
    """The rows of scores that ``evaluate`` or ``evaluate_films`` gives."""
    settings = {**settings, "checkpoint": str(checkpoint), "output_dir": None}
    workflow = run_bundle(["inference", config, overlay], settings)
    return list(workflow.parser.get_parsed_content("handlers")[-1].rows)
