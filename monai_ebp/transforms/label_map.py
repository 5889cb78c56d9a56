"""The last step of EBP: surfaces become a label map on the scan's grid, and a report."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from monai_ebp.data.volumes import LOWEST_HU, empty_label
from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.inferers.boundary import CACHE_KEY, PROMPTS_KEY
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.confidence import confidence, shell_agreement
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["MakeLabelMap", "MakeLabelMapd", "coarse_label_map"]

REPORT_VERSION = 1

# On slabs cut from the training scans, nearly all false finds had less confidence than this, and the shipped weights'
# true ones had 0.9 or more. Larger and whole finds stay, since a hard organ or a young model is never so sure.
_LEAST_FRAGMENT_CONFIDENCE = 0.8
_FRAGMENT_ML = 100.0
_NOT_FOUND = {"found": False, "volume_ml": 0.0, "confidence": None, "shell_agreement": None, "cut_off": False}


def _meets_padding(shells: Shells, scan: Tensor, grid: VoxelGrid) -> bool:
    """Tell whether shells end against the padding round a scanner's circular field of view."""
    shells = shells[:: len(shells) // 16 + 1]
    beyond = (shells.ending_points() + 3 * shells.directions).flatten(0, 2)
    voxels = apply_affine(torch.linalg.inv(grid.voxel_to_world), beyond[grid.contains(beyond)]).round().long()
    voxels = voxels.cpu().clamp(min=0).minimum(torch.tensor(grid.shape) - 1)
    return int((scan[voxels.unbind(1)] <= LOWEST_HU).sum()) > 0.02 * len(beyond)


def _paint(organs: Sequence[OrganShells], image: MetaTensor) -> tuple[MetaTensor, list[tuple[slice, ...]]]:
    """Return the label map, and the window of it that holds each organ."""
    label_map = empty_label(image)
    for key in (PROMPTS_KEY, CACHE_KEY):
        label_map.meta.pop(key, None)
    labels = Field(label_map.as_tensor()[0], image.affine)
    windows = iter(paint_surfaces(labels, [(o.value, o.surface, o.prompt.box) for o in organs if o.surface]))
    return label_map, [next(windows) if o.surface else (slice(1),) * 3 for o in organs]


def _measure(organ: OrganShells, scan: Tensor, labels: Field, window: tuple[slice, ...]) -> dict[str, Any] | None:
    mask = labels.values[window] == organ.value
    extent = bounding_window(mask)
    if extent is None or organ.surface is None:
        return None
    axes = zip(window, extent, labels.grid.shape, strict=True)
    at_edge = any(w.start + e.start == 0 or w.start + e.stop == size for w, e, size in axes)
    agreement = shell_agreement(organ.shells, organ.surface)
    return {
        "found": True,
        "volume_ml": round(int(mask.count_nonzero()) * labels.grid.voxel_ml, 2),
        "confidence": round(confidence(agreement, organ, organ.surface), 4),
        "shell_agreement": round(agreement, 4),
        "cut_off": at_edge or _meets_padding(organ.shells, scan, labels.grid),
    }


def _is_doubtful_fragment(organ: OrganShells, entry: Mapping[str, Any], scan: VoxelGrid) -> bool:
    """Tell whether a small find at the scan's edge is unsure, or hangs from its top with no other organ in sight.

    A loop of bowel at the top of a pelvis scan can look just like the tip of an organ that lies above it.
    """
    if organ.surface is None or not entry["cut_off"] or entry["volume_ml"] >= _FRAGMENT_ML:
        return False
    points = organ.surface.grid.points_world()[organ.surface.values.cpu() > 0]
    at_top = not scan.contains(points + torch.tensor([0, 0, max(scan.spacing_mm) + 3])).all()
    return bool(entry["confidence"] < _LEAST_FRAGMENT_CONFIDENCE or (organ.alone and at_top))


class MakeLabelMap(Transform):
    """Paint each organ's surface on the grid of a (1, X, Y, Z) scan. Organs never overlap.

    A small, doubtful find at the scan's edge is withheld, unless a box or a click asked for it.
    """

    def __call__(self, organs: Sequence[OrganShells], image: MetaTensor) -> tuple[MetaTensor, dict[str, Any]]:  # type: ignore[override]
        """Return the uint8 label map and the report."""
        label_map, windows = _paint(organs, image)
        labels, structures = Field(label_map.as_tensor()[0], image.affine), {}
        for organ, window in zip(organs, windows, strict=True):
            prompt = "click" if len(organ.prompt.foreground_world) else None if organ.prompt.box is None else "box"
            entry = _measure(organ, image.as_tensor()[0], labels, window) or _NOT_FOUND
            if withheld := prompt is None and _is_doubtful_fragment(organ, entry, labels.grid):
                labels.values[window].masked_fill_(labels.values[window] == organ.value, 0)
                entry = _NOT_FOUND
            extra = {"withheld": withheld, "prompt": prompt, "shells": len(organ.shells)}
            structures[organ.name] = {"label": organ.value, **entry, **extra}
        return label_map, {"format_version": REPORT_VERSION, "structures": structures}


def coarse_label_map(organs: Sequence[OrganShells], image: MetaTensor) -> MetaTensor:
    """Return the label map of the locator's masks, from which the shells started."""
    return _paint([replace(organ, surface=organ.coarse) for organ in organs], image)[0]


class MakeLabelMapd(Transform):
    """Dictionary form of :class:`MakeLabelMap`.

    ``"pred"`` becomes the label map, its shells move to ``"shells"``, and the report is put in ``"result"``.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        labels, report = MakeLabelMap()(data["pred"], data["image"])
        return {**data, "pred": labels, "shells": data["pred"], "result": report}
