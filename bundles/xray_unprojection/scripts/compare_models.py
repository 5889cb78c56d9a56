"""Rebuild the unprojection paper's table 1 on a data set, as OUTPUT_DIR/table.md, with the mean shape as baseline."""

from __future__ import annotations

from typing import Any

import torch
from monai.data import MetaTensor
from runs import Run, batch_settings, default_settings, parser, run_all

from monai_ebp.data.tasks import task_cases
from monai_ebp.data.volumes import read_label
from monai_ebp.data.writing import write_files
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.metrics.overlap import score_masks
from monai_ebp.metrics.unprojection import target_on_grid
from monai_ebp.projection.geometry import Geometry

PAPER_MODELS = ["unet", "unet_dropout", "unet_dropblock", "phiseg", "phiseg_no_fusion"]
OPTIMIZERS = {"adamw": "torch.optim.AdamW", "muon": "monai_ebp.engines.optimizer.ConvolutionMuon"}
BONE = {"target": [200, 3000], "structure": "bone"}
HEADING = "| Model | Dice | Volume ratio | Spread of Dice | Spread of ratio | 2D Dice | Steps | Minutes | CPU minutes |"


def centred_shape(label: MetaTensor) -> torch.Tensor:
    """A label on 64 voxels over 384 mm, about its centroid."""
    centroid_world = apply_affine(label.affine, label.as_tensor()[0].nonzero().double().mean(0))
    return target_on_grid(label, 64, Geometry.from_view(centroid_world, 64, 6).grid_to_world)


def mean_shape_row(dataset_dir: str) -> str:
    """The mean training shape, placed on each test case's true centroid."""
    shapes = {}
    for split in ("training", "test"):
        labels = (read_label(case["label"]).clamp(max=1) for case in task_cases(dataset_dir, split, fold=None))
        shapes[split] = [centred_shape(label) for label in labels]
    mean = torch.stack(shapes["training"]).float().mean(0) > 0.5
    scores = [score_masks(mean, truth, (6, 6, 6)) for truth in shapes["test"]]
    dice, ratio = (torch.tensor([score[name] for score in scores]) for name in ("dice", "volume_ratio"))
    cells = [f"{values.mean():.3f} ± {values.std(False):.3f}" for values in (dice, ratio)]
    return f"| mean shape | {' | '.join(cells)} | | | | | | |"


def model_row(name: str, result: dict[str, Any]) -> str:
    """± is the deviation between cases; a spread is the mean deviation between one case's samples."""
    (scores,) = result["evaluate"]["summary"]["structures"].values()
    cells = [f"{scores[key]['mean']:.3f} ± {scores[key]['std']:.3f}" for key in ("dice", "volume_ratio")]
    cells += [f"{scores[f'sample_{key}_std']['mean']:.3f}" for key in ("dice", "volume_ratio")]
    cells.append(f"{result['evaluate_films']['summary']['mean_dice']:.3f}" if "evaluate_films" in result else "")
    return (
        f"| {name} | {' | '.join(cells)} | {result['steps']} | {result['minutes']:.1f} | {result['cpu_minutes']:.1f} |"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--learning_rate", type=float, default=1e-4, help="of the paper's models")
    options.add_argument("--optimizer", default="adamw", choices=OPTIMIZERS, help="of the paper's models")
    options.add_argument("--schedule", default="constant", help="of the paper's models")
    options.add_argument("--size", type=int, default=64, help="of the paper's models")
    options.add_argument("--width", type=int, default=16, help="of the paper's models")
    options.add_argument("--batch", type=int, default=4, help="of the paper's models")
    options.add_argument("--paper_minutes", type=float, default=15, help="of training for each of the paper's models")
    arguments = options.parse_args()
    optimizer = {"_target_": OPTIMIZERS[arguments.optimizer], "params": "$list(@network_def.parameters())"}
    optimizer |= {"lr": "@learning_rate", "weight_decay": "@weight_decay"}
    paper = {**default_settings(arguments), "learning_rate": arguments.learning_rate, "schedule": arguments.schedule}
    paper |= {"optimizer": optimizer, "size": arguments.size, "width": arguments.width}
    paper |= {"cases_per_step": arguments.batch, "minutes": arguments.paper_minutes, "epochs": 10**6}
    ours = {**default_settings(arguments), **batch_settings(arguments)}
    plans: dict[str, tuple[dict[str, Any], str | None]] = {name: (paper, name) for name in PAPER_MODELS}
    plans["default"] = (ours, None)
    masked = arguments.masked_films and f"{arguments.masked_films}/images"
    if unlabelled := [folder for folder in (masked, arguments.films) if folder]:
        plans["phiseg_uda"] = ({**paper, "films_dir": unlabelled, "real_per_step": arguments.batch}, "phiseg_uda")
        plans["default_uda"] = ({**ours, "films_dir": unlabelled, "reconstructs": True}, None)
    plans["default_bone"] = ({**ours, **BONE}, None)

    models = {
        name: Run(arguments.output_dir / name, settings, overlay, None if "bone" in name else arguments.scored_films)
        for name, (settings, overlay) in plans.items()
    }
    rows = [model_row(name, result) for name, result in run_all(models, arguments.workers).items()]
    table = "\n".join([HEADING, "|---" * 9 + "|", mean_shape_row(arguments.dataset_dir), *rows]) + "\n"
    write_files({arguments.output_dir / "table.md": table})
    print(table)


if __name__ == "__main__":
    main()
