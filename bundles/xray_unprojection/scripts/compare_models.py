"""Rebuild the unprojection paper's table 1 on a data set, as OUTPUT_DIR/table.md, with the mean shape as baseline."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from runs import kept, parser, score, train, training_settings

from monai_ebp.data.tasks import task_cases
from monai_ebp.data.volumes import read_label
from monai_ebp.data.writing import write_files
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.metrics.overlap import score_masks
from monai_ebp.metrics.unprojection import target_on_grid
from monai_ebp.projection.geometry import Geometry

PAPER_MODELS = ["unet", "unet_dropout", "unet_dropblock", "phiseg", "phiseg_no_fusion"]
HEADING = "| Model | Dice | Volume ratio | Spread of Dice | Spread of ratio | 2D Dice | CPU minutes |"


def centred_shape(label: MetaTensor) -> torch.Tensor:
    """A label on 32 voxels over 384 mm, about its centroid."""
    centroid_world = apply_affine(label.affine, label.as_tensor()[0].nonzero().double().mean(0))
    return target_on_grid(label, 32, Geometry.from_view(centroid_world, 32, 12).grid_to_world)


def mean_shape_row(dataset_dir: str) -> str:
    """The mean training shape, placed on each test case's true centroid."""
    shapes = {}
    for split in ("training", "test"):
        labels = (read_label(case["label"]).clamp(max=1) for case in task_cases(dataset_dir, split, fold=None))
        shapes[split] = [centred_shape(label) for label in labels]
    mean = torch.stack(shapes["training"]).float().mean(0) > 0.5
    scores = [score_masks(mean, truth, (12, 12, 12)) for truth in shapes["test"]]
    dice, ratio = (torch.tensor([score[name] for score in scores]) for name in ("dice", "volume_ratio"))
    return f"| mean shape | {spread(dice.tolist())} | {spread(ratio.tolist())} | | | | |"


def spread(values: list[float]) -> str:
    """The mean, and the deviation between cases."""
    return f"{np.mean(values):.3f} ± {np.std(values):.3f}"


def model_row(folder: Path, settings: dict[str, Any], overlay: str, scored_films: str | None) -> str:
    """Train and score one overlay as it ships. A spread is the mean deviation between one case's samples."""
    effort, model = train(folder, settings, overlay), folder / "model.pt"
    rows = kept(folder / "test.json", partial(score, model, "evaluate", overlay, dataset_dir=settings["dataset_dir"]))
    cells = [spread([row[key] for row in rows]) for key in ("dice", "volume_ratio")]
    cells += [f"{np.mean([row[f'sample_{key}_std'] for row in rows]):.3f}" for key in ("dice", "volume_ratio")]
    flat = partial(score, model, "evaluate_films", overlay, dataset_dir=scored_films, samples=1)
    cells.append(f"{np.mean([row['dice'] for row in kept(folder / 'films.json', flat)]):.3f}" if scored_films else "")
    return f"| {overlay} | {' | '.join(cells)} | {effort['cpu_minutes']:.1f} |"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, help="in place of the overlays' own")
    arguments = options.parse_args()
    shared = training_settings(arguments) | ({"epochs": arguments.epochs} if arguments.epochs else {})
    plans = dict.fromkeys(PAPER_MODELS, shared)
    masked = arguments.masked_films and f"{arguments.masked_films}/images"
    if unlabelled := [folder for folder in (masked, arguments.films) if folder]:
        plans["phiseg_uda"] = {**shared, "films_dir": unlabelled}
    rows = [model_row(arguments.output_dir / name, plan, name, arguments.scored_films) for name, plan in plans.items()]
    table = "\n".join([HEADING, "|---" * 7 + "|", mean_shape_row(arguments.dataset_dir), *rows]) + "\n"
    write_files({arguments.output_dir / "table.md": table})
    print(table)


if __name__ == "__main__":
    main()
