"""The benchmark's table and plots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.data.writing import atomic_path, write_files
from monai_ebp.errors import InputError
from monai_ebp.metrics.summary import summarise_scores

__all__ = ["PUBLISHED", "write_report"]

Row = Mapping[str, Any]

PUBLISHED = (
    ("EBP (published)", "true box", "21", "20", "92.01", "4.50", "96.48", "77.07"),
    ("VNet (published)", "true box", "21", "20", "92.94", "3.58", "97.35", "81.96"),
    ("RSTN (published)", "none", "21", "20", "89.70", "12.60", "97.25", "48.45"),
    ("Model zoo bundle (published)", "none", "32", "9", "96.1"),
)
"""Spleen Dice on MSD Task09, in the table's first columns."""

_PUBLISHED_NOTE = (
    "Published rows were not measured here, and are for MSD Task09 whatever the task above: table 2 of Ni et al. "
    "(CVPR 2019), and the model zoo's `spleen_ct_segmentation` on its own split, which also chose its checkpoint."
)
_SHIPPED_NOTE = (
    "Rows with shipped weights were not trained here, and had other data and more time than the rest. They are a fair "
    "test only if the scored cases are not among those that the bundle's model card lists as training data."
)
_COLUMNS = ("Method", "Prompt", "Trained on", "Scored", "Dice %", "Std", "Max", "Min", "Coarse Dice %")
_HEADER = (*_COLUMNS, "Surface Dice %", "HD95 mm", "Seconds a case", "Empty masks", "Training steps")


def write_report(rows: Sequence[Row], protocol: Mapping[str, Any], output_dir: Path) -> str:
    """Write ``cases.csv``, ``summary.json``, ``table.md``, ``dice.png`` and, for several set sizes, ``curve.png``.

    Returns:
        The table.
    """
    if not rows:
        raise InputError(f"{protocol['dataset_dir']}: no method scored any of {', '.join(protocol['organs'])}")
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.get("training_cases", 0)):
        groups[row["method"], row["prompt"], row["series"]].append(row)
    order = list(dict.fromkeys((row["method"], row["prompt"]) for row in rows))
    results = [
        {"method": key[0], "prompt": key[1], "series": key[2], **summarise_scores(groups[key])}
        for key in sorted(groups, key=lambda key: order.index(key[:2]))
    ]
    organs = [name for name in protocol["organs"] if any(row["structure"] == name for row in rows)]
    table = _table(results, organs, protocol)
    summary = {"format_version": 1, "protocol": protocol, "results": results}
    write_files({output_dir / "table.md": table, output_dir / "cases.csv": rows, output_dir / "summary.json": summary})
    figures = {"dice.png": _dice_plot(groups, results, organs)}
    trained = [result for result in results if result["series"] != "shipped"]
    if len({result["series"] for result in trained}) > 1:
        figures["curve.png"] = _curve_plot(trained, organs)
    for name, figure in figures.items():
        with atomic_path(output_dir / name) as path:
            figure.savefig(path, dpi=110)
    return table


def _cells(result: Row, scores: Row) -> list[str]:
    def mean(column: str, scale: float = 1, digits: int = 2) -> str:
        return f"{scale * scores[column]['mean']:.{digits}f}" if column in scores else ""

    counts = scores.get("training_cases")
    sizes = dict.fromkeys(f"{counts[end]:.0f}" for end in ("min", "max")) if counts else ["other data"]
    return [
        *(result["method"], result["prompt"], "-".join(sizes), str(scores["cases"])),
        *(f"{100 * scores['dice'][statistic]:.2f}" for statistic in ("mean", "std", "max", "min")),
        *(mean("coarse_dice", 100), mean("surface_dice", 100), mean("hd95_mm", digits=1), mean("seconds")),
        *(str(scores["empty_prediction"]), mean("training_steps", digits=0)),
    ]


def _table(results: Sequence[Row], organs: Sequence[str], protocol: Row) -> str:
    split = f"{protocol['folds']} folds" if protocol["split"] == "folds" else f"the {protocol['split']} split"
    lines = [f"# {Path(protocol['dataset_dir']).name}", ""]
    effort = f", {protocol['minutes']:g} training minutes" if "minutes" in protocol else ", no training,"
    lines += [f"{len(protocol['cases'])} cases, {split}{effort} on {protocol['device']}."]
    lines += ["", _SHIPPED_NOTE] if any(result["series"] == "shipped" for result in results) else []
    for organ in organs:
        body: list[Sequence[str]] = [_cells(r, r["structures"][organ]) for r in results if organ in r["structures"]]
        is_spleen = organ_key(organ) == "spleen"
        body = [_HEADER, ["---"] * len(_HEADER), *body, *(PUBLISHED if is_spleen else ())]
        lines += ["", f"## {organ}", ""]
        lines += [f"| {' | '.join([*cells, *[''] * (len(_HEADER) - len(cells))])} |" for cells in body]
        lines += ["", _PUBLISHED_NOTE] if is_spleen else []
    return "\n".join(lines) + "\n"


def _dice_plot(groups: Mapping[Any, Sequence[Row]], results: Sequence[Row], organs: Sequence[str]) -> Figure:
    figure = Figure((4.5 + 3 * len(organs), 1.3 + 0.35 * len(results)), layout="constrained")
    labels = [
        f"{r['method']}, {r['prompt'].replace('none', 'no prompt')}, {r['series'].replace('_', ' ')}" for r in results
    ]
    labels = [label.removesuffix(", shipped") for label in labels]
    for axes, organ in zip(figure.subplots(1, len(organs), sharey=True, squeeze=False)[0], organs, strict=True):
        for level, result in enumerate(results):
            rows = groups[result["method"], result["prompt"], result["series"]]
            if dice := [row["dice"] for row in rows if row["structure"] == organ]:
                axes.plot(dice, [level] * len(dice), "o", color="tab:blue", alpha=0.4)
                axes.plot(np.mean(dice), level, "|", color="black", markersize=16)
        axes.set_title(organ, parse_math=False)
        axes.set(xlabel="Dice of each case, and the mean", ylim=(len(results) - 0.5, -0.5))
        axes.set_yticks(range(len(results)), labels)
        axes.grid(alpha=0.3)
    return figure


def _curve_plot(results: Sequence[Row], organs: Sequence[str]) -> Figure:
    figure = Figure((3 + 3.5 * len(organs), 3.5), layout="constrained")
    for axes, organ in zip(figure.subplots(1, len(organs), sharey=True, squeeze=False)[0], organs, strict=True):
        curves = defaultdict(list)
        for result in results:
            if scores := result["structures"].get(organ):
                label = f"{result['method']}, {result['prompt'].replace('none', 'no prompt')}"
                curves[label].append((scores["training_cases"]["mean"], scores["dice"]["mean"]))
        for label, points in curves.items():
            axes.plot(*np.transpose(points), "o-", label=label)
        axes.set_title(organ, parse_math=False)
        axes.set(xlabel="Labelled training scans", ylabel="Mean Dice")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure
