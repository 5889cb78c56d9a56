"""Rebuild the shipped weights as OUTPUT_DIR/model.pt, or make calibrated weights from your own data.

Cross-validation on the training cases chooses among the candidates and calibrates the volume interval. The winner is
then trained on all training cases. The test cases are scored once, at the end, and decide nothing.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
from runs import Run, default_settings, evaluate, parser, run_all

from monai_ebp.data.writing import write_files
from monai_ebp.metrics.unprojection import calibrate_volume_error
from monai_ebp.networks.checkpoints import load_network, save_network

CANDIDATES: dict[str, dict[str, Any]] = {
    "mild": {"variation#warp_mm": 4.0, "variation#mirror_share": 0.0, "variation#rotation_deg": 5.0},
    "strong": {"variation#warp_mm": 8.0, "variation#mirror_share": 0.2, "variation#rotation_deg": 7.0},
}


def summarise(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Cross-validated scores. Each case's interval is calibrated on the other cases alone."""
    ratios = np.array([row["volume_ratio"] for row in rows])
    widths = [calibrate_volume_error(np.delete(ratios, index).tolist()) for index in range(len(ratios))]
    return {
        "cases": len(rows),
        "dice": float(np.mean([row["dice"] for row in rows])),
        "mean_absolute_volume_error": float(np.abs(ratios - 1).mean()),
        "volume_error": calibrate_volume_error(ratios.tolist()),
        "intervals_that_hold": int((np.abs(np.log(ratios)) <= widths).sum()),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--folds", type=int, default=4)
    options.add_argument("--candidates", nargs="+", default=list(CANDIDATES), choices=CANDIDATES)
    options.add_argument("--final_epochs", type=int, default=25, help="of the winner")
    arguments = options.parse_args()
    root, folds = arguments.output_dir, range(arguments.folds)
    films = [folder for folder in (arguments.masked_films, arguments.films) if folder]
    shared = {**default_settings(arguments), "films_dir": films, "views": arguments.views}
    shared["real_per_step"] = 2 * arguments.views

    trials = {
        (name, fold): Run(root / f"{name}_{fold}", {**shared, **CANDIDATES[name], "fold": fold, "folds": len(folds)})
        for name in arguments.candidates
        for fold in folds
    }
    results = run_all(trials, arguments.workers)
    rows = {name: [row for fold in folds for row in results[name, fold]["evaluate"]["rows"]] for name, _ in trials}
    scores = {name: summarise(rows[name]) for name in rows}
    winner = max(scores, key=lambda name: scores[name]["dice"])
    print(json.dumps({"cross_validation": scores, "winner": winner}, indent=2), flush=True)

    settings = {**shared, **CANDIDATES[winner], "epochs": arguments.final_epochs}
    final = Run(root / "final", settings, scored_films=arguments.scored_films)
    run_all({winner: final}, 1)
    network = load_network(final.folder / "model.pt", "xray_unprojection")
    network.settings["volume_error"] = scores[winner]["volume_error"]
    save_network(network, root / "model.pt")
    report = {"cross_validation": scores, "winner": winner, "held_out": rows[winner]}
    write_files({root / "report.json": {"format_version": 1, **report, "test": evaluate(final, root / "model.pt")}})
    print(f"{root / 'model.pt'}: 90% interval up to {math.expm1(scores[winner]['volume_error']):.1%} above the volume")


if __name__ == "__main__":
    main()
