"""Rebuild the shipped weights as OUTPUT_DIR/model.pt, or make calibrated weights from your own data.

Cross-validation on the training cases calibrates the volume interval. The first fold's model then goes on to learn from
all training cases. The test cases are scored at the end, and decide nothing.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from runs import Run, batch_settings, default_settings, evaluate, parser, run_all

from monai_ebp.data.writing import write_files
from monai_ebp.metrics.unprojection import calibrate_volume_error
from monai_ebp.networks.checkpoints import load_network, save_network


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
    options.add_argument("--folds", type=int, default=3)
    options.add_argument("--final_epochs", type=int, default=26, help="of the final model")
    arguments = options.parse_args()
    root, folds = arguments.output_dir, arguments.folds
    films = [folder for folder in (arguments.masked_films, arguments.films) if folder]
    shared = {**default_settings(arguments), "films_dir": films, **batch_settings(arguments)}

    models = {f"fold_{fold}": {**shared, "fold": fold, "folds": folds} for fold in range(folds)}
    results = run_all({name: Run(root / name, settings) for name, settings in models.items()}, arguments.workers)
    rows = [row for result in results.values() for row in result["evaluate"]["rows"]]
    scores = summarise(rows)

    onward = {"epochs": arguments.final_epochs, "checkpoint": str(root / "fold_0" / "model.pt"), "seed": 1}
    final = Run(root / "final", {**shared, **onward}, scored_films=arguments.scored_films)
    run_all({"final": final}, 1)
    network = load_network(final.folder / "model.pt", "xray_unprojection")
    network.settings["volume_error"] = scores["volume_error"]
    save_network(network, root / "model.pt")
    report = {"cross_validation": scores, "held_out": rows, "test": evaluate(final, root / "model.pt")}
    write_files({root / "report.json": {"format_version": 1, **report}})
    print(f"Cross-validation: {json.dumps(scores)}\nWeights: {root / 'model.pt'}")


if __name__ == "__main__":
    main()
