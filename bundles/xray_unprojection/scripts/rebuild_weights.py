"""Rebuild the shipped weights as OUTPUT_DIR/model.pt, or make calibrated weights from your own data.

The first cross-validated model goes on to learn from all training cases. The intervals are calibrated on the scans
that each cross-validated model has not seen, and on shapes that no model has. The test cases are scored at the end,
and decide nothing.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from calibration import INTERVALS, Rows, coverage, intervals, ratios_at, unbiased_offsets, volume_ratios
from runs import kept, parser, score, split_shapes, train, training_settings

from monai_ebp.data.tasks import task_cases
from monai_ebp.data.writing import write_files
from monai_ebp.networks.checkpoints import load_network, save_network

_DRAWS_OF_A_SHAPE, _DRAWS_OF_A_SCAN = 3, 12


@dataclass(frozen=True)
class Fold:
    """A cross-validated model's folder, its offsets, and its rows of `ratios_at` on the scans that it has not seen."""

    folder: Path
    offsets: dict[str, float]
    held_out: Rows


def learn_fold(arguments: argparse.Namespace, settings: dict[str, Any], fold: int) -> Fold:
    """Train one cross-validated model. Its offsets, like the final model's, come from its own training scans."""
    folder, split = arguments.output_dir / f"fold_{fold}", {"fold": fold, "folds": arguments.folds}
    train(folder, {**settings, **split, "epochs": arguments.epochs})
    seen, unseen = (task_cases(arguments.dataset_dir, part, **split) for part in ("training", "validation"))
    ratios, shapes = partial(volume_ratios, folder / "model.pt", seed=fold), split_shapes(arguments.shapes)[1]
    offsets = unbiased_offsets(kept(folder / "bias.json", partial(ratios, seen, shapes, 1 if shapes else 5)))
    held_out = kept(folder / "held_out.json", partial(ratios, unseen, None, _DRAWS_OF_A_SCAN))
    return Fold(folder, offsets, ratios_at(held_out, offsets))


def save_calibrated(source: Path, target: Path, offsets: dict[str, float], errors: dict[str, list[float]]) -> Path:
    """Copy a checkpoint, with offsets and intervals."""
    network: Any = load_network(source, "xray_unprojection")
    network.settings |= {**errors, "offsets": [offsets[name] for name in INTERVALS]}
    save_network(network, target)
    return target


def score_views(checkpoint: Path, laterals: int, **cases: Any) -> dict[str, list[dict[str, Any]]]:
    """Rows for one view, and for two with each of so many random lateral exposures."""
    rows = partial(score, checkpoint, "evaluate", samples=2, **cases)
    both = [row for seed in range(laterals) for row in rows(with_lateral=True, seed=seed)]
    return dict(zip(INTERVALS, (rows(), both), strict=True))


def summarise(scored: list[dict[str, list[dict[str, Any]]]]) -> dict[str, Any]:
    """The means over the results of `score_views`."""
    summary = {}
    for name in INTERVALS:
        rows = [row for each in scored for row in each[name]]
        summary[name] = {
            "cases": len(rows),
            "dice": float(np.mean([row["dice"] for row in rows])),
            "mean_absolute_volume_error": float(np.mean([abs(row["volume_ratio"] - 1) for row in rows])),
            "intervals_that_hold": float(np.mean([row.get("interval_holds", False) for row in rows])),
        }
    return summary


def cross_validate(arguments: argparse.Namespace, folds: list[Fold], on_shapes: Rows) -> dict[str, Any]:
    """Score each fold's model, with intervals to which its held-out scans have given nothing."""
    scored = []
    for index, fold in enumerate(folds):
        errors = intervals([*on_shapes, *(row for other in folds if other is not fold for row in other.held_out)])
        model = save_calibrated(fold.folder / "model.pt", fold.folder / "calibrated.pt", fold.offsets, errors)
        cases = {"dataset_dir": arguments.dataset_dir, "split": "validation", "fold": index, "folds": len(folds)}
        scored.append(kept(fold.folder / "scores.json", partial(score_views, model, 3, **cases)))
    return summarise(scored)


def check_intervals(rows: Rows, errors: dict[str, list[float]]) -> dict[str, Any]:
    """The `coverage` of rows of `ratios_at`, and of their shallowest and deepest chests."""
    rows, quarter = sorted(rows, key=lambda row: row["depth_over_width"]), max(len(rows) // 4, 1)
    groups = {"unseen_shapes": rows, "shallowest_quarter": rows[:quarter], "deepest_quarter": rows[-quarter:]}
    return {
        key: {name: coverage([row[name] for row in group], errors[name]) for name in INTERVALS}
        for key, group in groups.items()
    }


def rebuild(arguments: argparse.Namespace) -> dict[str, Any]:
    """Train, calibrate and score."""
    root, dataset_dir, settings = arguments.output_dir, arguments.dataset_dir, training_settings(arguments)
    settings["films_dir"] = [folder for folder in (arguments.masked_films, arguments.films) if folder]
    _, for_calibration, for_check = split_shapes(arguments.shapes)
    folds = [learn_fold(arguments, settings, fold) for fold in range(arguments.folds)]
    final, start = root / "final" / "model.pt", {"checkpoint": str(folds[0].folder / "model.pt"), "seed": 1}
    train(final.parent, {**settings, **start, "epochs": arguments.final_epochs})

    ratios = partial(volume_ratios, final, task_cases(dataset_dir, fold=None))
    rows = kept(root / "calibration.json", partial(ratios, for_calibration, _DRAWS_OF_A_SHAPE))
    offsets = unbiased_offsets(rows)
    on_shapes = ratios_at(rows, offsets) if for_calibration else []
    errors = intervals([*on_shapes, *(row for fold in folds for row in fold.held_out)])
    shipped = save_calibrated(final, root / "model.pt", offsets, errors)

    report = {"intervals": errors, "offsets": offsets, "cross_validation": cross_validate(arguments, folds, on_shapes)}
    if for_check:
        checked = kept(root / "check.json", partial(ratios, for_check, _DRAWS_OF_A_SHAPE, 1))
        report |= check_intervals(ratios_at(checked, offsets), errors)
    if task_cases(dataset_dir, "test"):
        scoring = partial(score_views, shipped, 5, dataset_dir=dataset_dir, split="test")
        report["test"] = summarise([kept(root / "test.json", scoring)])
    if arguments.scored_films:
        scoring_2d = partial(score, shipped, "evaluate_films", dataset_dir=arguments.scored_films, samples=1)
        report["dice_2d"] = float(np.mean([row["dice"] for row in kept(root / "films.json", scoring_2d)]))
    return report


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--folds", type=int, default=3)
    options.add_argument("--epochs", type=int, default=4, help="of 100 steps, for each cross-validated model")
    options.add_argument("--final_epochs", type=int, default=33, help="of the final model")
    arguments = options.parse_args()
    write_files({arguments.output_dir / "report.json": {"format_version": 1, **rebuild(arguments)}})
    print(f"Weights: {arguments.output_dir / 'model.pt'}\nScores: {arguments.output_dir / 'report.json'}")


if __name__ == "__main__":
    main()
