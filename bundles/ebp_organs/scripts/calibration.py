"""Measure the ``calibration`` setting of the shipped weights, on scans that a model has not learnt from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage, optimize

from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.inferers.boundary import ElasticBoundaryInferer
from monai_ebp.surface.pieces import stays_whole
from monai_ebp.transforms.label_map import MakeLabelMap
from monai_ebp.transforms.surfaces import FuseShells, TrimSurfaces

LOCATOR_SHARES, SHARES = (0.2, 0.35, 0.5), (0.0, 0.5, 0.8, 1.0)
LEAST_GAIN = 0.003
"""All organs have one locator share, except one that gains this much Dice from another in every case."""
LEAST_MENDED = 0.02
"""Shells are run for an organ only if they raise its mean Dice, and mend this share of a case's error on average."""
LEAST_WEIGHTS = (0, 0, 0.2)
"""Two scans show few gross errors, so a disagreement between the networks always costs some confidence."""


def usual_anatomy(label_maps: Sequence[Path], values: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    """Return each organ's ``usual_ml``, ``place_mm`` and ``one_piece`` over whole label maps."""
    volumes, places, cut, masks = (defaultdict(list) for _ in range(4))
    for path in label_maps:
        label = read_label(path)
        sparse = Field(label.as_tensor()[0], label.affine)[::2, ::2, :]
        voxels, voxel_ml = sparse.values, sparse.grid.voxel_ml
        where = voxels.nonzero()
        own = {name: where[voxels[where.unbind(1)] == value] for name, value in values.items()}
        own = {name: each for name, each in own.items() if len(each)}
        centres = {
            name: apply_affine(label.affine, each.median(0).values * torch.tensor([2.0, 2, 1]))
            for name, each in own.items()
        }
        origin = torch.stack(list(centres.values())).quantile(0.5, dim=0)
        for name, each in own.items():
            volumes[name].append(len(each) * voxel_ml)
            places[name].append((centres[name] - origin).numpy())
            cut[name].append(int(each[:, 2].max()) == voxels.shape[2] - 1)
            part = sparse[[slice(low, high + 1) for low, high in zip(*each.aminmax(dim=0), strict=True)]]
            masks[name].append(part.holding(part.values == values[name]))
    organs = {}
    for name in values:
        low, middle, high = np.quantile(np.log(volumes[name]), [0.16, 0.5, 0.84])
        spread = 2.5 * (high - low) / 2
        longer = 4 if np.mean(cut[name]) > 0.5 else 1  # it goes on into the chest
        usual_ml = [float(f"{ml:.2g}") for ml in (np.exp(middle - spread), longer * np.exp(middle + spread))]
        organs[name] = {"usual_ml": usual_ml, "place_mm": np.median(places[name], 0).round().tolist()}
        organs[name]["one_piece"] = stays_whole(masks[name])
    return organs


def _harder(scan: MetaTensor) -> Iterator[MetaTensor]:
    """Yield the scan without contrast, and with thick slices and noise, so that poor masks are measured too."""
    hu = scan.as_tensor().float()
    yield MetaTensor(torch.where(hu > 40, 40 + 0.25 * (hu - 40), hu), scan.affine)
    thick = torch.from_numpy(ndimage.uniform_filter1d(hu.numpy(), 3))
    yield MetaTensor(thick + 60 * torch.randn(hu.shape, generator=torch.Generator().manual_seed(0)), scan.affine)


def _dice(organs: Sequence[Any], scan: MetaTensor, truth: torch.Tensor, values: Mapping[str, int]) -> dict[str, float]:
    found = MakeLabelMap()(TrimSurfaces()(FuseShells()(organs)), scan)[0].as_tensor().numpy().ravel("F")
    true = truth.numpy().ravel("F")
    either = np.flatnonzero(found | true)
    masks = {organ.name: (found[either] == organ.value, true[either] == values[organ.name]) for organ in organs}
    return {name: 2 * (a & b).sum() / max(a.sum() + b.sum(), 1) for name, (a, b) in masks.items()}


def calibrate(network: Any, cases: Sequence[Mapping[str, Any]], label_maps: Sequence[Path]) -> dict[str, Any]:
    """Return the setting. ``label_maps`` number their organs as the held-out ``cases`` do."""
    values = cases[0]["labels"]
    organs = usual_anatomy(label_maps, values)
    network.settings["calibration"] = {"organs": organs}
    loaded = [(scan := read_ct(case["image"]), read_label(case["label"], scan).as_tensor()) for case in cases]

    by_share = []
    for share in LOCATOR_SHARES:
        for entry in organs.values():
            entry |= {"locator_share": share, "shell_share": 0.0}
        cases_dice = [_dice(ElasticBoundaryInferer()(s[None], network)[0], s, truth, values) for s, truth in loaded]
        by_share.append([[dice[name] for name in organs] for dice in cases_dice])
    scores = np.array(by_share)
    common = int(scores.mean((1, 2)).argmax())
    sure_gains = (scores - scores[common]).min(1)
    for entry, gains in zip(organs.values(), sure_gains.T, strict=True):
        best = int(gains.argmax()) if gains.max() >= LEAST_GAIN else common
        entry |= {"locator_share": LOCATOR_SHARES[best], "shell_share": 1.0}

    by_share = []
    for scan, truth in loaded:
        (found,) = ElasticBoundaryInferer()(scan[None], network)
        by_share.append(
            [_dice([replace(o, shell_share=share) for o in found], scan, truth, values) for share in SHARES]
        )
    for name, entry in organs.items():
        wrong = np.array([[1 - dice[name] for dice in case] for case in by_share])
        mended = (1 - wrong / wrong[:, :1]).mean(0)
        useful = (mended >= LEAST_MENDED) & (wrong.mean(0) < wrong[:, 0].mean())
        entry["shell_share"] = SHARES[int(np.where(useful, mended, 0).argmax())]

    measures, errors = [], []
    for scan, truth in loaded:
        for variant in (scan, *_harder(scan)):
            (found,) = ElasticBoundaryInferer()(variant[None], network)
            dice = _dice(found, variant, truth, values)
            measures += [(1, *organ.doubts) for organ in found if organ.doubts]
            errors += [1 - dice[organ.name] for organ in found if organ.doubts]
    fit = optimize.least_squares(
        lambda w: np.dot(measures, w) - errors, [0.01, 1, 0.5], bounds=(LEAST_WEIGHTS, 5), loss="soft_l1", f_scale=0.03
    )
    print(f"Confidence is {np.abs(fit.fun).mean():.3f} from Dice on {len(errors)} held-out masks")
    return {"error_weights": fit.x.round(3).tolist(), "organs": organs}
