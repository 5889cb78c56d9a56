"""Volumes and Hounsfield units under a mask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ebp.geometry.distance import bounding_window

__all__ = ["measure_labels", "with_changed_mask", "with_hu"]

_NO_HU = {"mean_hu": None, "std_hu": None}


def measure_labels(mask: MetaTensor, scan: MetaTensor | None = None) -> dict[int, dict[str, Any]]:
    """For each value in a (1, X, Y, Z) uint8 mask: ``volume_ml``, ``cut_off`` and, given its scan, the HU.

    The standard deviation is that of the voxels themselves, with no correction for sampling.
    """
    labels = mask.as_tensor()[0].cpu()
    window = bounding_window(labels)
    if window is None:
        return {}
    part = labels[window].numpy().T
    inside = part > 0
    values = part[inside]
    counts = np.bincount(values)
    faces = [labels.select(axis, end) for axis in range(3) for end in (0, -1)]
    reached = [
        stop for span, size in zip(window, labels.shape, strict=True) for stop in (not span.start, span.stop == size)
    ]
    at_edge = {int(value) for face, hit in zip(faces, reached, strict=True) if hit for value in torch.unique(face)}
    voxel_ml = abs(float(mask.affine.det())) / 1000
    figures: dict[int, dict[str, Any]] = {
        value: {"volume_ml": round(int(counts[value]) * voxel_ml, 2), "cut_off": value in at_edge}
        for value in np.flatnonzero(counts).tolist()
    }
    if scan is not None:
        hu = scan.as_tensor()[0][window].cpu().numpy().T[inside].astype(np.float64)
        sums, squares = np.bincount(values, hu), np.bincount(values, hu * hu)
        for value, entry in figures.items():
            mean = float(sums[value] / counts[value])
            variance = max(float(squares[value] / counts[value]) - mean**2, 0)
            entry |= {"mean_hu": round(mean, 2), "std_hu": round(variance**0.5, 2)}
    return figures


def with_hu(report: Mapping[str, Any], mask: MetaTensor, scan: MetaTensor) -> dict[str, Any]:
    """The report, with ``mean_hu`` and ``std_hu`` for each structure."""
    figures = measure_labels(mask, scan)
    structures = {
        name: {**entry, **{key: figures.get(entry["label"], _NO_HU)[key] for key in _NO_HU}}
        for name, entry in report["structures"].items()
    }
    return {**report, "structures": structures}


def with_changed_mask(structures: Mapping[str, Any], figures: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    """A report's structures with the `figures` of a mask that a user changed, and none of the model's doubts."""
    named = {entry["label"] for entry in structures.values()}
    added = {f"label {value}": {"label": value} for value in figures if value not in named}
    scaled = all(entry["volume_ml"] is not None for entry in structures.values())
    changed = {}
    for name, entry in {**structures, **added}.items():
        own = figures.get(entry["label"], {"volume_ml": 0.0, "cut_off": False})
        changed[name] = {
            "label": entry["label"],
            "found": entry["label"] in figures,
            **own,
            "volume_ml": own["volume_ml"] if scaled else None,
            "cut_off": entry["label"] in figures and (own["cut_off"] or entry.get("cut_off", False)),
        }
    return changed
