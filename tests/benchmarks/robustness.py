"""Measure how EBP's accuracy holds under changed scans, what its confidence is worth, and what it finds falsely.

    python tests/benchmarks/robustness.py DATASET [--checkpoint MODEL] [--csv FILE]

DATASET is an MSD root. Its test cases are scored if they have labels, and otherwise its validation split.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from scipy.spatial import KDTree

from monai_ebp.api import inference_config
from monai_ebp.data.labelled import labelled_organs
from monai_ebp.data.tasks import task_cases
from monai_ebp.data.writing import write_files
from monai_ebp.geometry.distance import bounding_window, distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.geometry.pooling import pool
from monai_ebp.transforms.loading import LoadCTd


def as_scan(field):
    return MetaTensor(field.values[None], affine=field.voxel_to_world)


def thicker(hu, masks):
    """Average slices to twice their thickness, or to 5 mm if that is more. The truth is resampled to the new slices."""
    thick = pool(hu, (0, 0, max(2 * hu.grid.spacing_mm[2], 5.0)))
    truths = {}
    for name, mask in masks.items():
        truths[name] = thick.holding(torch.zeros_like(thick.values, dtype=torch.bool))
        if (distance := distance_field(mask, 6.0)) is not None:
            part = truths[name][thick.grid.window(distance.grid.corners_world())]
            part.values.copy_(distance.sample(part.grid.points_world()) > 0)
    return thick, truths


def organ_window(masks):
    return bounding_window(torch.stack([mask.values for mask in masks.values()]).any(0))


def narrower(hu, masks):
    """Keep the box round the organs, less 5% at each side in the plane and 15% at each end."""
    cuts = [int(share * (s.stop - s.start)) for share, s in zip((0.05, 0.05, 0.15), organ_window(masks), strict=True)]
    window = [slice(s.start + cut, s.stop - cut) for cut, s in zip(cuts, organ_window(masks), strict=True)]
    return hu[window], {name: mask[window] for name, mask in masks.items()}


def retoned(change):
    return lambda hu, masks: (hu.holding(change(hu.values)), masks)


CHANGES = {
    "clean": retoned(lambda hu: hu),
    "thicker slices": thicker,
    "noise of 30 HU": retoned(lambda hu: hu + 30 * torch.randn_like(hu)),
    "smaller field of view": narrower,
    "30 HU brighter": retoned(lambda hu: hu + 30),
    "30 HU darker": retoned(lambda hu: hu - 30),
    "half the enhancement": retoned(lambda hu: hu - 0.5 * (hu - 45).clamp(0, 200)),
    "1.5 times the enhancement": retoned(lambda hu: hu + 0.5 * (hu - 45).clamp(0, 200)),
}


def stray_pieces(pred, truth):
    """Count the pieces of over 2 ml that lie 30 mm or more from the true organ."""
    if (window := bounding_window(pred)) is None:
        return 0
    pieces, count = ndimage.label(pred[window].numpy())
    organ = KDTree(points_world(truth)[::7])
    parts = (points_world(truth[window].holding(torch.from_numpy(pieces == number))) for number in range(1, count + 1))
    return sum(
        len(part) * truth.grid.voxel_ml > 2 and organ.query(part[::7], distance_upper_bound=30)[0].min() >= 30
        for part in parts
    )


def points_world(mask):
    part = mask[bounding_window(mask.values)]
    return apply_affine(part.voxel_to_world, part.values.nonzero().float()).numpy()


def score(evaluator, scan, masks):
    item = evaluator.process({"image": scan})
    for name, entry in item["result"]["structures"].items():
        if name in masks and masks[name].values.any():
            pred, truth = item["pred"].as_tensor() == entry["label"], masks[name]
            dice = float(
                2 * (pred & truth.values).count_nonzero() / (pred.count_nonzero() + truth.values.count_nonzero())
            )
            row = {"structure": name, "dice": dice, "confidence": entry["confidence"], "marked": bool(entry["review"])}
            yield {**row, "strays": stray_pieces(pred[0], truth)}


def beyond_the_organs(hu, masks):
    """Yield the real parts of a scan, 50 mm long or more, that lie 30 mm clear of every labelled organ."""
    levels, step_mm = organ_window(masks)[2], hu.grid.spacing_mm[2]
    for part in (slice(max(levels.start - int(30 / step_mm), 0)), slice(levels.stop + int(30 / step_mm), None)):
        if hu.values[:, :, part].shape[2] * step_mm >= 50:
            yield as_scan(hu[:, :, part])


def without(hu, mask):
    """Put fat in an organ's place."""
    window = bounding_window(mask.values, (4, 4, 2))
    gone, values = torch.from_numpy(ndimage.binary_dilation(mask.values[window], iterations=2)), hu.values.clone()
    values[window][gone] = -90 + 12 * torch.randn(int(gone.sum()))
    return as_scan(hu.holding(values))


def enlarged(hu, mask, volume_ml=1900):
    """Paste an organ, grown downwards and inwards, over all that is round it. Returns the scan and its mask."""
    points, middle = torch.from_numpy(points_world(mask)), hu.grid.corners_world().mean(0).float()
    outwards = torch.nn.functional.normalize((points.mean(0) - middle) * torch.tensor([1, 1, 0]), dim=0)
    anchor = points.mean(0) + outwards * ((points - points.mean(0)) @ outwards).max()
    anchor[2] = points[:, 2].max()
    growth = (volume_ml / len(points) / mask.grid.voxel_ml) ** (torch.tensor([0.27, 0.27, 0.46]))
    motion = torch.block_diag(growth.diag(), torch.ones(1, 1)).double()
    motion[:3, 3] = anchor * (1 - growth)
    window = bounding_window(mask.values, (2, 2, 2))
    share, texture = (each[window].holding(each.values[window].float()).moved(motion) for each in (mask, hu))
    scan, truth = hu.holding(hu.values.clone()), mask.holding(torch.zeros_like(mask.values))
    window = hu.grid.window(share.grid.corners_world())
    truth.values[window] = share.on(hu.grid[window]).values > 0.5
    scan.values[window] = torch.where(truth.values[window], texture.on(hu.grid[window]).values, hu.values[window])
    return as_scan(scan), truth


def unusual_patients(evaluator, hu, masks):
    """Yield a line on each organ's removal, and on a giant spleen. These scans are made up, and show no accuracy."""
    for name in ("spleen", "right kidney", "left kidney", "gallbladder"):
        if name in masks and masks[name].values.any():
            entry = evaluator.process({"image": without(hu, masks[name])})["result"]["structures"][name]
            yield f"{name} removed: {entry['volume_ml']:.0f} ml found, review {entry['review']}"
    scan, truth = enlarged(hu, masks["spleen"])
    (row,) = score(evaluator, scan, {"spleen": truth})
    yield f"spleen of {truth.values.count_nonzero() * truth.grid.voxel_ml:.0f} ml: {row}"


def made_without_organs():
    yield "air", MetaTensor(-1000 + 10 * torch.randn(1, 128, 128, 96), affine=torch.diag(torch.tensor([2, 2, 2.5, 1])))


def report(rows, organs):
    dice = defaultdict(list)
    for row in rows:
        dice[row["kind"], row["structure"]].append(row["dice"])
        dice[row["kind"], "all"].append(row["dice"])
    names = [name for name in (*organs, "all") if ("clean", name) in dice]
    print(f"| Mean Dice | {' | '.join(names)} | Masks | Change |\n{'|---' * (len(names) + 3)}|")
    for kind in dict.fromkeys(row["kind"] for row in rows):
        means = " | ".join(f"{np.mean(dice[kind, name]):.3f}" if dice[kind, name] else "" for name in names)
        change = np.mean(dice[kind, "all"]) - np.mean(dice["clean", "all"])
        print(f"| {kind} | {means} | {len(dice[kind, 'all'])} | {change:+.3f} |")
    for title, kinds in (("clean", ["clean"]), ("clean and changed", CHANGES)):
        found = [row for row in rows if row["kind"] in kinds and row["confidence"] is not None]
        gap, poor = (
            np.mean([abs(row["confidence"] - row["dice"]) for row in found]),
            [r for r in found if r["dice"] < 0.7],
        )
        print(f"\n{len(found)} masks of {title} scans: confidence is {gap:.3f} from Dice;", end=" ")
        marked, poor_marked = (sum(row["marked"] for row in each) for each in (found, poor))
        print(f"{marked} are marked, with {poor_marked} of the {len(poor)} under 0.7;", end=" ")
        print(f"{sum(row['strays'] for row in found)} stray pieces.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--split", choices=("evaluation", "validation"), default="evaluation")
    parser.add_argument("--changes", nargs="*", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--unusual", action="store_true", help="also remove organs, and enlarge the spleen")
    parser.add_argument("--csv", type=Path, help="write a row for each mask")
    given = parser.parse_args()
    torch.manual_seed(0)
    evaluator = inference_config("ebp_organs", given.checkpoint).get_parsed_content("evaluator")
    organs, cases = evaluator.network.organs, task_cases(given.dataset_dir, given.split)
    rows, empty_scans = [], list(made_without_organs())
    for case in cases:
        item = LoadCTd()(case)
        hu, masks = Field(item["image"].as_tensor()[0].float(), item["image"].affine), labelled_organs(item, organs)
        for kind in dict.fromkeys(["clean", *given.changes]):
            changed, truths = CHANGES[kind](hu, masks)
            rows += [{"case": case["case"], "kind": kind, **row} for row in score(evaluator, as_scan(changed), truths)]
        for line in unusual_patients(evaluator, hu, masks) if given.unusual else ():
            print(case["case"], line)
        empty_scans += [("real, beyond the organs", scan) for scan in beyond_the_organs(hu, masks)]
    print(f"{len(cases)} cases\n")
    report(rows, organs)
    found = defaultdict(list)
    for kind, scan in empty_scans:
        found[kind].append(bool(evaluator.process({"image": scan})["pred"].any()))
    print(
        "Scans without organs in which one is found:", "; ".join(f"{k} {sum(v)} of {len(v)}" for k, v in found.items())
    )
    if given.csv:
        write_files({given.csv: rows})


if __name__ == "__main__":
    main()
