"""Rebuild the shipped weights from nothing. The model card describes the data; a stopped run resumes.

The model's four networks learn apart, each through ``train.json``, and are joined after each round. From the second
round on they also learn from the organs that the last round's model finds in the scans which nobody labelled.
The calibration comes from the last model that had cases held out.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibration import calibrate
from monai.bundle import run
from training_data import assemble, unlabelled_cases

from monai_ebp.data.tasks import task_cases
from monai_ebp.networks.checkpoints import load_network, save_network

BUNDLE = Path(__file__).resolve().parents[1]
VALIDATION = ("btcv_0021", "btcv_0034")
PARTS = {"locator": ("locator", 2), "zoom": ("zoom", 4), "shells": ("body", 4), "pose": ("pose", 6)}
"""For each network: its attribute in the model, and the cases that a step draws."""


@dataclass(frozen=True)
class Round:
    """Hundreds of steps for each network that learns, settings of ``train.json``, and the cases that are held out."""

    epochs: dict[str, int]
    settings: dict[str, Any]
    held_out: tuple[str, ...] = VALIDATION


ROUNDS = [
    Round({"locator": 24, "zoom": 20, "shells": 20, "pose": 20}, {"unusual_share": 0.0}),
    Round({"locator": 26, "zoom": 30}, {"learning_rate": 0.003, "unusual_share": 0.1}, held_out=()),
]


def run_bundle(config: str, **settings: Any) -> None:
    """Run one of the bundle's configs."""
    run(config_file=str(BUNDLE / "configs" / config), bundle_root=str(BUNDLE), **settings)


def train_part(part: str, index: int, roots: list[str], start: Path | None, folder: Path) -> None:
    """Train one network for one round."""
    run_bundle(
        "train.json",
        dataset_dir=roots,
        output_dir=str(folder / part),
        checkpoint=start and str(start),
        network_defaults={"pose": True},
        networks=[part],
        epochs=ROUNDS[index].epochs[part],
        cases_per_step=PARTS[part][1],
        patch=[56, 48, 40],
        boxes=4,
        unnamed_share=0.3 if part == "zoom" else 0.0,
        cache_mb=8000,
        seed=index,
        fold="$None",
        **ROUNDS[index].settings,
    )
    (folder / part / "finished").touch()


def join(parts: list[str], start: Path | None, folder: Path) -> None:
    """Write the round's ``model.pt``."""
    model = load_network(start or folder / parts[0] / "model.pt", "ebp_organs")
    for part in parts:
        trained = load_network(folder / part / "model.pt", "ebp_organs").get_submodule(PARTS[part][0])
        model.get_submodule(PARTS[part][0]).load_state_dict(trained.state_dict())
    save_network(model, folder / "model.pt", half=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds abdomen, liver, chest, unlabelled and shapes/btcv")
    parser.add_argument("btcv", type=Path, help="the MSD root of the whole BTCV scans")
    parser.add_argument("work", type=Path, help="where everything is written; the result is model.pt")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="train these for one round, beside other processes")
    given = parser.parse_args()
    data, start = given.data.resolve(), None
    for index, plan in enumerate(ROUNDS):
        folder = given.work.resolve() / f"round{index}"
        if not (folder / "model.pt").exists():
            listing = folder / "data" / "roots.txt"
            if not listing.exists():
                found = start and folder / "found"
                if found:
                    scans = [str(case["image"]) for case in unlabelled_cases(data)]
                    run_bundle("inference.json", dataset_dir=scans, output_dir=str(found), checkpoint=str(start))
                listing.write_text(
                    "\n".join(assemble(data, given.btcv.resolve(), listing.parent, plan.held_out, found))
                )
            for part in given.only or plan.epochs:
                if not (folder / part / "finished").exists():
                    train_part(part, index, listing.read_text().splitlines(), start, folder)
            if given.only:
                return
            join(list(plan.epochs), start, folder)
        start = folder / "model.pt"
        if plan.held_out:
            validated = start
    cases = [case for case in task_cases(given.btcv, fold=None) if case["case"] in VALIDATION]
    label_maps = sorted((data / "shapes" / "btcv").glob("*.nii.gz"))
    model: Any = load_network(folder / "model.pt", "ebp_organs")
    model.settings["calibration"] = calibrate(load_network(validated, "ebp_organs"), cases, label_maps)
    save_network(model, given.work / "model.pt", half=True)


if __name__ == "__main__":
    main()
