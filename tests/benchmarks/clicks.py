"""Measure prompts as a user gives them, through `segment` and `outline`. True labels serve only to simulate them.

    python tests/benchmarks/clicks.py organs BTCV -o OUT       five corrections of each organ in the test cases
    python tests/benchmarks/clicks.py structures SCAN MASK NAMES.csv -o OUT     structures that no model learnt
    python tests/benchmarks/clicks.py masks SCAN MASK NAMES.csv -o OUT          true masks, degraded
    python tests/benchmarks/clicks.py plot -o OUT

Each click is at the deepest point of the larger error, which is the missed part or the excess, by volume.
"""

import argparse
import csv
import json
import warnings
from pathlib import Path

import edt
import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from skimage.segmentation import random_walker

import monai_ebp
from monai_ebp.data.tasks import task_cases
from monai_ebp.data.volumes import read_ct, read_label

LEARNT = (
    "spleen",
    "kidney_",
    "liver",
    "gallbladder",
    "esophagus",
    "stomach",
    "aorta",
    "inferior_vena",
    "portal",
    "pancreas",
    "adrenal",
)


class Truth:
    """A structure's mask, and the window of the scan in which results are compared with it."""

    def __init__(self, labels, value, affine):
        self.spacing = affine[:3, :3].norm(dim=0).numpy()
        self.own = ndimage.find_objects((value == labels.T).view(np.uint8))[0][::-1]
        self.window = tuple(
            slice(max(s.start - int(40 / mm), 0), s.stop + int(40 / mm))
            for s, mm in zip(self.own, self.spacing, strict=True)
        )
        self.mask = labels[self.window] == value
        self.box = [end for side in self.own for end in (side.start, side.stop)]
        self.ml = self.mask.sum() * self.spacing.prod() / 1000
        self.filling = self.mask.sum() / np.prod([side.stop - side.start for side in self.own])

    def dice(self, found):
        return float(2 * np.count_nonzero(found[self.window] & self.mask) / (np.count_nonzero(found) + self.mask.sum()))

    def click(self, found):
        """Return the keyword and the voxel of the next click."""
        errors = {"points": self.mask & ~found[self.window], "background": found[self.window] & ~self.mask}
        kind = max(errors, key=lambda name: np.count_nonzero(errors[name]))
        part = ndimage.find_objects(errors[kind].view(np.uint8))[0]
        depth = edt.edt(np.ascontiguousarray(errors[kind][part]), anisotropy=self.spacing, black_border=True)
        voxel = np.unravel_index(depth.argmax(), depth.shape)
        return kind, [int(at + a.start + b.start) for at, a, b in zip(voxel, part, self.window, strict=True)]


def interact(answer, truth, count, found):
    """Return the Dice before and after each click, and how many answers left a clicked voxel in the wrong class."""
    clicks, dice, disobeyed = {"points": [], "background": []}, [truth.dice(found)], 0
    while len(dice) <= count:
        if dice[-1] < 1:
            kind, voxel = truth.click(found)
            clicks[kind].append(voxel)
            found = answer(**clicks)
            disobeyed += any(found[tuple(v)] != (name == "points") for name, voxels in clicks.items() for v in voxels)
        dice.append(truth.dice(found))
    return {"dice": dice, "disobeyed": disobeyed}


def inside(mask):
    return mask.as_tensor()[0].numpy() > 0


def walk(hu, truth, box=None, points=(), background=()):
    """scikit-image's random walker, at 3 mm or more. A box seeds its middle as inside and all round it as outside.

    Without a box, the outside is seeded 100 mm from the clicks.
    """
    reach = (100 / truth.spacing).astype(int)
    low, high = np.reshape(box, (3, 2)).T if box else (np.min(points, 0) - reach, np.max(points, 0) + reach)
    step = np.maximum(np.ceil(3 / truth.spacing - 0.3), np.ceil((high - low) / 40)).astype(int)
    window = tuple(slice(max(a - s, 0), b + s, s) for a, b, s in zip(low, high, step, strict=True))
    first, values = np.array([side.start for side in window]), hu[window].clip(-1000, 1000) / 1000.0
    seeds = np.pad(np.zeros(np.maximum(np.array(values.shape) - 2, 1), np.uint8), 1, constant_values=2)
    seeds = seeds[tuple(slice(size) for size in values.shape)]
    for voxels, seed in (([(low + high) // 2] if box else [], 1), (points, 1), (background, 2)):
        for at in (np.rint((np.array(voxel) - first) / step).astype(int) for voxel in voxels):
            if (at >= 0).all() and (at <= values.shape).all():
                seeds[tuple(slice(max(i - (seed == 1), 0), i + 1 + (seed == 1)) for i in at)] = seed
    with warnings.catch_warnings(action="ignore"):
        small = random_walker(values, seeds, spacing=truth.spacing * step, mode="cg_j", tol=1e-2) == 1
    found = np.zeros(hu.shape, bool, order="F")
    part = found[
        tuple(slice(max(a - s // 2, 0), a - s // 2 + n * s) for a, s, n in zip(first, step, small.shape, strict=True))
    ]
    part[:] = np.kron(small, np.ones(step, bool))[tuple(slice(size) for size in part.shape)]
    return found


def organs(given):
    for case in task_cases(given.inputs[0], "evaluation"):
        scan = read_ct(case["image"])
        labels = read_label(case["label"], like=scan).as_tensor()[0].numpy()
        for name, value in case["labels"].items():
            if (labels == value).any():

                def answer(name=name, scan=scan, **clicks):
                    return inside(monai_ebp.segment(scan, name, **clicks))

                yield {
                    "case": case["case"],
                    "name": name,
                    **interact(answer, Truth(labels, value, scan.affine), 5, answer()),
                }


def labelled_structures(given):
    scan = read_ct(given.inputs[0])
    labels = read_label(given.inputs[1], like=scan).as_tensor()[0].numpy()
    with open(given.inputs[2], newline="") as file:
        names = {int(row["id"]): row["structure"] for row in csv.DictReader(file)}
    for value in np.flatnonzero(np.bincount(labels.ravel("K")))[1:]:
        truth = Truth(labels, value, scan.affine)
        if truth.ml >= 1:
            yield scan, names[value], truth


def structures(given):
    for scan, name, truth in labelled_structures(given):
        if name.startswith(LEARNT):
            continue
        hu, row = scan.as_tensor()[0].numpy(), {"name": name, "compact": bool(truth.ml >= 10 and truth.filling >= 0.1)}
        tools = {
            "outline": lambda scan=scan, **prompts: inside(monai_ebp.outline(scan, **prompts)),
            "random walker": lambda hu=hu, truth=truth, **prompts: walk(hu, truth, **prompts),
        }
        for tool, answer in tools.items():

            def boxed(answer=answer, truth=truth, **clicks):
                return answer(box=truth.box, **clicks)

            yield {**row, "tool": tool, "start": "box", **interact(boxed, truth, 5, boxed())}
            yield {**row, "tool": tool, "start": "clicks", **interact(answer, truth, 10, np.zeros_like(hu, bool))}


def masks(given):
    for scan, name, truth in labelled_structures(given):
        if truth.ml < 10 or truth.filling < 0.1:
            continue
        depth = edt.sdf(np.ascontiguousarray(truth.mask), anisotropy=truth.spacing)
        shift = np.rint(np.array([3, -3, 2.5]) / truth.spacing)
        degraded = {"dilated": depth >= -3, "eroded": depth > 3, "shifted": ndimage.shift(truth.mask, shift, order=0)}
        for kind, part in degraded.items():
            if part.any():
                rough = np.zeros(scan.shape[1:], bool, order="F")
                rough[truth.window] = part
                found = inside(
                    monai_ebp.outline(scan, mask=MetaTensor(torch.from_numpy(rough.view(np.uint8))[None], scan.affine))
                )
                yield {
                    "name": name,
                    "known": name.startswith(LEARNT),
                    "kind": kind,
                    "dice": [truth.dice(rough), truth.dice(found)],
                }


def groups(rows):
    """The Dice curves of each set of rows that differ only in their case and structure."""
    curves = {}
    for row in rows:
        key = tuple((k, v) for k, v in row.items() if k not in ("case", "name", "dice", "disobeyed"))
        curves.setdefault(key, []).append(row["dice"])
    return {key: np.array(dice) for key, dice in sorted(curves.items())}


def plot(folder):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    ((_, dice),) = groups(json.loads((folder / "organs.json").read_text())).items()
    left.plot(dice.mean(0), "o-")
    left.set(title=f"Correcting {len(dice)} organ masks", ylabel="Mean Dice", xlabel="Clicks")
    for key, dice in groups(json.loads((folder / "structures.json").read_text())).items():
        settings = dict(key)
        axes, first = (middle, 0) if settings["start"] == "box" else (right, 1)
        label = f"{settings['tool']}, {len(dice)} {'compact' if settings['compact'] else 'thin or small'}"
        style = {
            "color": "C0" if settings["tool"] == "outline" else "C1",
            "linestyle": "-" if settings["compact"] else ":",
        }
        axes.plot(range(first, dice.shape[1]), dice.mean(0)[first:], marker="o", markersize=4, label=label, **style)
    middle.set(title="Unknown structures, from a box", xlabel="Clicks", ylim=(0, 1))
    right.set(title="Unknown structures, no box", xlabel="Clicks", ylim=(0, 1))
    figure.legend(*middle.get_legend_handles_labels(), loc="outside lower right", ncols=4, fontsize=8, frameon=False)
    figure.savefig(folder / "clicks.png", dpi=100)


def main():
    jobs = {"organs": organs, "structures": structures, "masks": masks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=[*jobs, "plot"])
    parser.add_argument("inputs", nargs="*", type=Path)
    parser.add_argument("-o", "--output-dir", type=Path, required=True)
    given = parser.parse_args()
    if given.job == "plot":
        return plot(given.output_dir)
    rows = list(jobs[given.job](given))
    given.output_dir.mkdir(parents=True, exist_ok=True)
    (given.output_dir / f"{given.job}.json").write_text(json.dumps(rows))
    for key, dice in groups(rows).items():
        print(dict(key), f"{len(dice)} masks; mean Dice {dice.mean(0).round(3)}")
        costs = -np.diff(dice)
        print(f"  {np.mean(dice[:, -1] < dice[:, 0]):.0%} end worse")
        print(f"  {np.sum(costs > 0.01)} of {costs.size} steps cost over 0.01, and the worst {costs.max():.3f}")
    disobeyed = sum(row.get("disobeyed", 0) for row in rows if row.get("tool") != "random walker")
    print(f"Answers of ours that disobeyed a click: {disobeyed}")


if __name__ == "__main__":
    main()
