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
from monai_ebp.inferers.boundary import CACHE_KEY, PROMPTS_KEY
from monai_ebp.shells.distance import bounding_window
from monai_ebp.shells.field import Field
from monai_ebp.shells.grid import VoxelGrid, apply_affine
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.fusion import shell_agreement
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["MakeLabelMap", "MakeLabelMapd", "coarse_label_map"]

REPORT_VERSION = 1


def _meets_padding(shells: Shells, scan: Tensor, grid: VoxelGrid) -> bool:
    """Tell whether shells end against the padding round a scanner's circular field of view."""
    shells = shells[:: len(shells) // 16 + 1]
    beyond = (shells.ending_points() + 3 * shells.directions).flatten(0, 2)
    voxels = apply_affine(torch.linalg.inv(grid.voxel_to_world), beyond[grid.contains(beyond)]).round().long()
    voxels = voxels.cpu().clamp(min=0).minimum(torch.tensor(grid.shape) - 1)
    return int((scan[voxels.unbind(1)] <= LOWEST_HU).sum()) > 0.02 * len(beyond)


class MakeLabelMap(Transform):
    """Paint each organ's surface on the grid of a (1, X, Y, Z) scan. Organs never overlap."""

    def __call__(self, organs: Sequence[OrganShells], image: MetaTensor) -> tuple[MetaTensor, dict[str, Any]]:  # type: ignore[override]
        """Return the uint8 label map and the report."""
        label_map = empty_label(image)
        for key in (PROMPTS_KEY, CACHE_KEY):
            label_map.meta.pop(key, None)
        labels = Field(label_map.as_tensor()[0], image.affine)
        scan = image.as_tensor()[0]
        windows = iter(paint_surfaces(labels, [(o.value, o.surface, o.prompt.box) for o in organs if o.surface]))
        structures = {
            o.name: self._describe(o, scan, labels, next(windows) if o.surface else (slice(1),) * 3) for o in organs
        }
        return label_map, {"format_version": REPORT_VERSION, "structures": structures}

    @staticmethod
    def _describe(organ: OrganShells, scan: Tensor, labels: Field, window: tuple[slice, ...]) -> dict[str, Any]:
        mask = labels.values[window] == organ.value
        extent = bounding_window(mask)
        prompt = "click" if len(organ.prompt.foreground_world) else None if organ.prompt.box is None else "box"
        entry = {"label": organ.value, "found": False, "volume_ml": 0.0, "confidence": None, "cut_off": False}
        if extent is not None and organ.surface is not None:
            axes = zip(window, extent, labels.grid.shape, strict=True)
            entry.update(
                found=True,
                volume_ml=round(int(mask.count_nonzero()) * labels.grid.voxel_ml, 2),
                confidence=round(shell_agreement(organ.shells, organ.surface), 4),
                cut_off=any(w.start + e.start == 0 or w.start + e.stop == size for w, e, size in axes)
                or _meets_padding(organ.shells, scan, labels.grid),
            )
        return {**entry, "prompt": prompt, "shells": len(organ.shells)}


def coarse_label_map(organs: Sequence[OrganShells], image: MetaTensor) -> MetaTensor:
    """Return the label map of the locator's masks, from which the shells started."""
    return MakeLabelMap()([replace(organ, surface=organ.coarse) for organ in organs], image)[0]


class MakeLabelMapd(Transform):
    """Dictionary form of :class:`MakeLabelMap`.

    ``"pred"`` becomes the label map, its shells move to ``"shells"``, and the report is put in ``"result"``.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        labels, report = MakeLabelMap()(data["pred"], data["image"])
        return {**data, "pred": labels, "shells": data["pred"], "result": report}
