"""Rebuild the shipped weights as OUTPUT_DIR/model.pt, or make calibrated weights from your own data.

The first cross-validated model goes on to learn from all training cases. Its intervals are calibrated on shapes that
it has not seen or, without shapes, on the cross-validation. The test cases are scored at the end, and decide nothing.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from calibration import INTERVALS, coverage, patients, ratios_at, unbiased_offset, volume_ratios
from runs import kept, parser, score, split_shapes, train, training_settings

from monai_ebp.data.tasks import task_cases
from monai_ebp.data.writing import write_files
from monai_ebp.metrics.unprojection import calibrate_volume_error
from monai_ebp.networks.checkpoints import load_network, save_network

_DRAWS_OF_A_SHAPE, _DRAWS_OF_A_SCAN = 3, 10


def score_views(checkpoint: Path, laterals: int, **cases: Any) -> dict[str, list[dict[str, Any]]]:
    """Rows for one view, and for two with each of so many random lateral exposures."""
    rows = partial(score, checkpoint, "evaluate", samples=2, **cases)
    both = [row for seed in range(laterals) for row in rows(with_lateral=True, seed=seed)]
    return dict(zip(INTERVALS, (rows(), both), strict=True))


def ratios_on_unseen(
    model: Path, cases: list[dict[str, Any]], shapes: list[Path] | None, seed: int = 0
) -> list[dict[str, Any]]:
    """See `volume_ratios`."""
    draws = _DRAWS_OF_A_SHAPE if shapes else _DRAWS_OF_A_SCAN
    return volume_ratios(load_network(model, "xray_unprojection"), patients(cases, shapes, draws), seed)


def summarise(rows: list[dict[str, Any]], error: list[float]) -> dict[str, Any]:
    """The mean Dice and the `coverage` of rows of scores."""
    ratios = [row["volume_ratio"] for row in rows]
    return {"dice": float(np.mean([row["dice"] for row in rows])), **coverage(ratios, error)}


def rebuild(arguments: argparse.Namespace) -> dict[str, Any]:
    """Train, calibrate and score."""
    root, dataset_dir, folds = arguments.output_dir, arguments.dataset_dir, arguments.folds
    shared = training_settings(arguments)
    shared["films_dir"] = [folder for folder in (arguments.masked_films, arguments.films) if folder]
    _, for_calibration, for_check = split_shapes(arguments.shapes)
    held_out, calibration = [], []
    for fold in range(folds):
        folder, split = root / f"fold_{fold}", {"fold": fold, "folds": folds}
        train(folder, {**shared, **split, "epochs": arguments.epochs})
        scoring = partial(score_views, folder / "model.pt", 2, dataset_dir=dataset_dir, split="validation", **split)
        held_out.append(kept(folder / "scores.json", scoring))
        if not for_calibration:
            calibration += ratios_on_unseen(folder / "model.pt", task_cases(dataset_dir, "validation", **split), None)

    final, cases = root / "final" / "model.pt", task_cases(dataset_dir, fold=None)
    start = {"checkpoint": str(root / "fold_0" / "model.pt"), "seed": 1}
    train(final.parent, {**shared, **start, "epochs": arguments.final_epochs})
    if for_calibration:
        calibration = kept(root / "calibration.json", partial(ratios_on_unseen, final, cases, for_calibration))
    offsets = {name: unbiased_offset(calibration, name) for name in INTERVALS}
    errors = {name: calibrate_volume_error(ratios_at(calibration, name, offsets[name])) for name in INTERVALS}
    network = load_network(final, "xray_unprojection")
    network.settings |= {**errors, "offsets": list(offsets.values())}
    save_network(network, shipped := root / "model.pt")

    scored = {"cross_validation": {name: [row for fold in held_out for row in fold[name]] for name in INTERVALS}}
    if task_cases(dataset_dir, "test"):
        scored["test"] = kept(
            root / "test.json", partial(score_views, shipped, 5, dataset_dir=dataset_dir, split="test")
        )
    report: dict[str, Any] = {"intervals": errors, "offsets": offsets}
    report |= {key: {name: summarise(rows[name], errors[name]) for name in INTERVALS} for key, rows in scored.items()}
    if for_check:
        checked = kept(root / "check.json", partial(ratios_on_unseen, final, cases, for_check, 1))
        shallow = sorted(checked, key=lambda row: row["depth_over_width"])[: len(checked) // 4]
        for key, rows in {"unseen_shapes": checked, "shallowest_quarter": shallow}.items():
            report[key] = {name: coverage(ratios_at(rows, name, offsets[name]), errors[name]) for name in INTERVALS}
    if arguments.scored_films:
        scoring_2d = partial(score, shipped, "evaluate_films", dataset_dir=arguments.scored_films, samples=1)
        report["dice_2d"] = float(np.mean([row["dice"] for row in kept(root / "films.json", scoring_2d)]))
    return report


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--folds", type=int, default=3)
    options.add_argument("--epochs", type=int, default=5, help="of 100 steps, for each cross-validated model")
    options.add_argument("--final_epochs", type=int, default=18, help="of the final model")
    arguments = options.parse_args()
    write_files({arguments.output_dir / "report.json": {"format_version": 1, **rebuild(arguments)}})
    print(f"Weights: {arguments.output_dir / 'model.pt'}\nScores: {arguments.output_dir / 'report.json'}")


if __name__ == "__main__":
    main()
