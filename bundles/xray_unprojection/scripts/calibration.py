"""Volume errors on rendered patients that a model has not seen, and the offsets and intervals that follow from them."""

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
from monai_ebp.metrics.unprojection import calibrate_volume_error
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.projection.exposures import Misalignment, Variation
from monai_ebp.projection.geometry import Geometry
from monai_ebp.transforms.drr import PrepareDRRCased, RandDRRPair, SelectTargetd
from monai_ebp.transforms.film_loading import LoadFilmd
from monai_ebp.transforms.loading import LoadCTd

Rows = Sequence[Mapping[str, Any]]

#: The setting that holds each interval, and the views that it is for.
INTERVALS = {"volume_error": ("image",), "two_view_error": ("image", "lateral")}
#: The shares of volumes that may be too large and too small. One view makes shallow chests too large, and nearly all
#: such misses fall on the shallowest quarter.
_MISSES = {"volume_error": (0.02, 0.05), "two_view_error": (0.05, 0.05)}
_OFFSETS = np.linspace(-1.0, 1.5, 11)
_WHOLE_CHESTS = Variation((360.0, 450.0), (2000.0, 2000.0), front_share=0.0, shift=0.03, shape_share=1.0)
_OWN_CHESTS = replace(_WHOLE_CHESTS, stretch=0.04, warp_mm=3.0)  # as much change as a borrowed shape gets


def _patients(cases: Rows, shapes: Sequence[Path] | None, draws: int) -> Iterator[dict[str, Any]]:
    prepare = Compose([LoadCTd(), SelectTargetd(), PrepareDRRCased(atlas=read_atlas(shapes))])
    scans = [prepare(case) for case in cases]
    for turn in range(draws * len(shapes or scans)):
        scan = scans[turn % len(scans)]
        yield {**scan, "shapes": replace(scan["shapes"], choices=[turn // draws])} if shapes else scan


def volume_ratios(
    checkpoint: Path, cases: Rows, shapes: Sequence[Path] | None, draws: int, seed: int = 0
) -> list[dict[str, Any]]:
    """Render each shape on `draws` of the scans in turn or, without shapes, each scan `draws` times.

    Returns:
        For each patient the lungs' depth over width and, under each key of `INTERVALS`, estimated over true volumes:
        one for each of a range of offsets to the logits. `ratios_at` picks from them.
    """
    network: Any = load_network(checkpoint, "xray_unprojection")
    variation = _WHOLE_CHESTS if shapes else _OWN_CHESTS
    pairs = RandDRRPair(network.size, network.film_size, variation, 0.6, Misalignment()).set_random_state(seed)
    inferer, rows = UnprojectionInferer(2, check=False), []
    for case in _patients(cases, shapes, draws):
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


def unbiased_offsets(rows: Rows) -> dict[str, float]:
    """The offsets that make the median ratio 1 in rows of `volume_ratios`."""
    return {name: float(np.interp(-1, -np.median([row[name] for row in rows], axis=0), _OFFSETS)) for name in INTERVALS}


def ratios_at(rows: Rows, offsets: Mapping[str, float]) -> list[dict[str, float]]:
    """Rows of `volume_ratios` with the one ratio that `offsets`, taken from the logits, would give."""
    return [
        {**row, **{name: float(np.interp(offsets[name], _OFFSETS, row[name])) for name in INTERVALS}} for row in rows
    ]


def intervals(rows: Rows) -> dict[str, list[float]]:
    """Both intervals, from rows of `ratios_at`."""
    return {name: calibrate_volume_error([row[name] for row in rows], *_MISSES[name]) for name in INTERVALS}


def coverage(ratios: Sequence[float], error: Sequence[float]) -> dict[str, float]:
    """How an interval fares on cases with these volume ratios."""
    logs, (below, above) = np.log(ratios), error
    return {
        "cases": len(logs),
        "mean_absolute_volume_error": float(np.abs(np.expm1(logs)).mean()),
        "intervals_that_hold": float(((logs <= below) & (-logs <= above)).mean()),
    }
