"""Volume errors on rendered patients that a model has not seen, and the intervals that follow from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_ebp.data.shapes import read_atlas
from monai_ebp.inferers.unprojection import UnprojectionInferer
from monai_ebp.networks.unprojector import Unprojector
from monai_ebp.projection.exposures import Misalignment, Variation
from monai_ebp.projection.geometry import Geometry
from monai_ebp.transforms.drr import PrepareDRRCased, RandDRRPair, SelectTargetd
from monai_ebp.transforms.film_loading import LoadFilmd
from monai_ebp.transforms.loading import LoadCTd

#: The setting that holds each interval, and the views that it is for.
INTERVALS = {"volume_error": ("image",), "two_view_error": ("image", "lateral")}
_OFFSETS = np.linspace(-0.5, 1.5, 9)
_WHOLE_CHESTS = Variation((360.0, 450.0), (2000.0, 2000.0), front_share=0.0, shift=0.03, shape_share=1.0)


def patients(cases: Sequence[Mapping[str, Any]], shapes: Sequence[Path] | None, draws: int) -> Iterator[dict[str, Any]]:
    """Prepared cases: each shape on `draws` of the scans in turn or, without shapes, each scan `draws` times."""
    prepare = Compose([LoadCTd(), SelectTargetd(), PrepareDRRCased(atlas=read_atlas(shapes))])
    scans = [prepare(case) for case in cases]
    for turn in range(draws * len(shapes or scans)):
        scan = scans[turn % len(scans)]
        yield {**scan, "shapes": replace(scan["shapes"], choices=[turn // draws])} if shapes else scan


def volume_ratios(network: Unprojector, cases: Iterator[dict[str, Any]], seed: int = 0) -> list[dict[str, Any]]:
    """For each patient the lungs' depth over width and, under each key of `INTERVALS`, estimated over true volumes.

    There is a volume for each of a range of offsets to the logits; see `ratios_at`.
    """
    pairs = RandDRRPair(network.size, network.film_size, _WHOLE_CHESTS, 0.6, Misalignment()).set_random_state(seed)
    inferer, rows = UnprojectionInferer(2, check=False), []
    for case in cases:
        pair = pairs.from_case(case)
        truth, field_mm = pair["label"][0], pair["field_mm"]
        true_ml = Geometry.from_view(size=network.size, pixel_mm=field_mm / network.size).volumes_ml(truth)
        depth, width, _ = (truth > 0.5).nonzero().float().std(0)
        row: dict[str, Any] = {"depth_over_width": float(depth / width)}
        pixel_mm = field_mm / network.film_size
        sizes = {"pixel_mm": pixel_mm, "lateral_pixel_mm": pixel_mm * float(pair["width_ratio"])}
        for name, views in INTERVALS.items():
            item = LoadFilmd()({**sizes, **{view: MetaTensor(pair[view]) for view in views}})
            (result,) = inferer(item["image"][None], network)
            masks = result.samples.logit(1e-6).mean(0) > torch.tensor(_OFFSETS).float().view(-1, 1, 1, 1)
            row[name] = (item["canvas"].volumes_ml(masks) / true_ml).tolist()
        rows.append(row)
    return rows


def ratios_at(rows: Sequence[Mapping[str, Any]], name: str, offset: float) -> list[float]:
    """The volume ratios under `name` in rows of `volume_ratios`, had `offset` been taken from the logits."""
    return [float(np.interp(offset, _OFFSETS, row[name])) for row in rows]


def unbiased_offset(rows: Sequence[Mapping[str, Any]], name: str) -> float:
    """The offset that makes the median volume ratio 1. A threshold fills the gaps of vessels, so it is positive."""
    return float(np.interp(-1, -np.median([row[name] for row in rows], axis=0), _OFFSETS))


def coverage(ratios: Sequence[float], error: Sequence[float]) -> dict[str, float]:
    """How an interval fares on cases with these volume ratios."""
    logs = np.log(ratios)
    return {
        "cases": len(logs),
        "mean_absolute_volume_error": float(np.abs(np.expm1(logs)).mean()),
        "intervals_that_hold": float(((logs <= error[0]) & (-logs <= error[1])).mean()),
    }
