"""Rebuild the shipped weights from nothing. The model card describes the data; a stopped run resumes.

The model's five networks learn apart, each through ``train.json``, and are joined after each round. From the second
round on they also learn from the organs that the last round's model finds in the scans which nobody labelled.
The calibration comes from each network as it was before it saw the two held-out scans.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibration import calibrate
from monai.bundle import run
from training_data import ORGANS, Labelling, assemble, unlabelled_cases

from monai_ebp.data.tasks import task_cases
from monai_ebp.networks.boundary import ElasticBoundaryNet
from monai_ebp.networks.checkpoints import load_network, save_network

BUNDLE = Path(__file__).resolve().parents[1]
VALIDATION = ("btcv_0021", "btcv_0034")
NETWORK = {"pose": True, "zoom_widths": [32, 64, 128], "detail_mm": [1.8, 1.8, 3.0]}
LARGE_ORGANS = {"spleen": 6, "right kidney": 4, "left kidney": 4, "liver": 10, "stomach": 2, "aorta": 2}
UNUSUAL = {"removable": ["spleen", "right kidney", "left kidney", "gallbladder"], "enlargeable": ["spleen"]}
PARTS: dict[str, dict[str, Any]] = {
    "locator": {"cases_per_step": 2, "patch": [56, 48, 40], **UNUSUAL},
    "detail": {"cases_per_step": 3, "patch": [64, 64, 32], "unusual_share": 0.04, **UNUSUAL},
    "zoom": {"cases_per_step": 4, "boxes": 4, "unnamed_share": 0.3},
    "shells": {"cases_per_step": 4},
    "pose": {"cases_per_step": 6},
}
"""Each network's settings of ``train.json``."""


@dataclass(frozen=True)
class Round:
    """One round of training.

    Args:
        parts: the networks that learn, each with further settings. An epoch is 100 steps.
        held_out: the cases that are left out.
        untrusted: scans whose names start so give no model labels, since the model takes other things there for organs.
        least_confidence: an organ that the last model found with less stays unlabelled.
    """

    parts: dict[str, dict[str, Any]]
    held_out: tuple[str, ...] = VALIDATION
    untrusted: tuple[str, ...] = ()
    least_confidence: float = 0.8


ROUNDS = [
    Round(
        {
            "locator": {"epochs": 24, "unusual_share": 0.0},
            "zoom": {"epochs": 20, "unusual_share": 0.0},
            "shells": {"epochs": 20},
            "pose": {"epochs": 20},
        }
    ),
    Round(
        {
            "locator": {"epochs": 26, "learning_rate": 0.003, "unusual_share": 0.1},
            "zoom": {"epochs": 30, "learning_rate": 0.003, "unusual_share": 0.1},
        },
        held_out=(),
    ),
    Round(
        {
            "locator": {"epochs": 22, "long_run": True, "learning_rate": 0.003, "unusual_share": 0.15},
            "detail": {"epochs": 55},
            "zoom": {"epochs": 25, "learning_rate": 0.003, "unnamed_share": 0.65, "unusual_share": 0.1},
            "shells": {"epochs": 35, "learning_rate": 0.003, "organ_weights": LARGE_ORGANS},
        },
        untrusted=("hcc",),
    ),
    Round(
        {"detail": {"epochs": 34, "learning_rate": 0.002}, "pose": {"epochs": 15, "learning_rate": 0.002}},
        held_out=(),
        untrusted=("hcc_011",),
        least_confidence=0.7,
    ),
    Round(
        {
            "locator": {"epochs": 46, "long_run": True, "learning_rate": 0.0025, "unusual_share": 0.1},
            "detail": {"epochs": 48, "learning_rate": 0.002, "unusual_share": 0.06},
        },
        held_out=(),
        untrusted=("hcc_011", "lidc_0004"),
        least_confidence=0.7,
    ),
]


def run_bundle(config: str, **settings: Any) -> None:
    """Run one of the bundle's configs."""
    run(config_file=str(BUNDLE / "configs" / config), bundle_root=str(BUNDLE), **settings)


def joined(work: Path, rounds: int, unseen: bool = False) -> Any:
    """Return the model after so many rounds; with ``unseen``, each network as it was before it saw ``VALIDATION``."""
    model, spoilt = ElasticBoundaryNet(ORGANS, **NETWORK).eval(), set()
    for index, plan in enumerate(ROUNDS[:rounds]):
        spoilt |= plan.parts.keys() if unseen and not plan.held_out else set()
        for part in plan.parts.keys() - spoilt:
            trained = load_network(work / f"round{index}" / part / "model.pt", "ebp_organs")
            name = part.replace("shells", "body")
            model.get_submodule(name).load_state_dict(trained.get_submodule(name).state_dict())
    return model


def train_part(part: str, index: int, roots: list[str], work: Path) -> None:
    """Train one network for one round."""
    folder = work / f"round{index}"
    save_network(joined(work, index), folder / f"{part}_start.pt")
    run_bundle(
        "train.json",
        dataset_dir=roots,
        output_dir=str(folder / part),
        checkpoint=str(folder / f"{part}_start.pt"),
        networks=[part],
        cache_mb=8000,
        seed=index,
        fold="$None",
        **{"false_share": 0} | PARTS[part] | ROUNDS[index].parts[part],
    )
    (folder / part / "finished").touch()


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
                labelling = Labelling(found, plan.untrusted, plan.least_confidence) if found else None
                roots = assemble(data, given.btcv.resolve(), listing.parent, plan.held_out, labelling)
                listing.write_text("\n".join(roots))
            for part in given.only or plan.parts:
                if not (folder / part / "finished").exists():
                    train_part(part, index, listing.read_text().splitlines(), given.work.resolve())
            if given.only:
                return
            save_network(joined(given.work, index + 1), folder / "model.pt", half=True)
        start = folder / "model.pt"
    cases = [case for case in task_cases(given.btcv, fold=None) if case["case"] in VALIDATION]
    label_maps = sorted((data / "shapes" / "btcv").glob("*.nii.gz"))
    model: Any = load_network(folder / "model.pt", "ebp_organs")
    model.settings["calibration"] = calibrate(joined(given.work, len(ROUNDS), unseen=True), cases, label_maps)
    save_network(model, given.work / "model.pt", half=True)


if __name__ == "__main__":
    main()
