"""The last step of EBP: surfaces become a label map on the scan's grid, and a report."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from monai_ebp.data.volumes import LOWEST_HU, empty_label
from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.geometry.threads import side_by_side
from monai_ebp.inferers.prompted import PROMPTS_KEY
from monai_ebp.shells.organ import SMALLEST_ML, OrganShells
from monai_ebp.surface.confidence import shell_agreement, shell_confidence
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["MakeLabelMap", "MakeLabelMapd"]

REPORT_VERSION = 1
_NOT_FOUND = {"found": False, "volume_ml": 0.0, "confidence": None, "shell_agreement": None, "cut_off": False}
Window = tuple[slice, ...]


def _obey_clicks(organ: OrganShells, labels: Field, window: Window) -> Window:
    """Give each clicked voxel its class, however coarse the surface is. Returns a window that holds them too."""
    to_voxels = torch.linalg.inv(labels.voxel_to_world)
    for clicks, inside in ((organ.prompt.background_world, False), (organ.prompt.foreground_world, True)):
        for voxel in apply_affine(to_voxels, clicks.double()).round().long().tolist():
            if inside:
                labels.values[tuple(voxel)] = organ.value
                window = tuple(
                    slice(min(w.start, at), max(w.stop, at + 1)) for w, at in zip(window, voxel, strict=True)
                )
            elif labels.values[tuple(voxel)] == organ.value:
                labels.values[tuple(voxel)] = 0
    return window


def _meets_padding(mask: Tensor, scan: Tensor) -> bool:
    """Tell whether a mask ends against the padding round a scanner's circular field of view."""
    step = max(min(mask.shape[:2]) // 40, 1)
    mask, padding = mask[::step, ::step, ::2], scan[::step, ::step, ::2] <= LOWEST_HU
    rim = torch.zeros_like(mask)
    for axis in (0, 1):
        rim |= mask.roll(1, axis) | mask.roll(-1, axis)
    rim &= ~mask
    return int((rim & padding).count_nonzero()) > 0.02 * int(rim.count_nonzero())


class MakeLabelMap(Transform):
    """Paint each organ's surface on the grid of a (1, X, Y, Z) scan, and report on it. Organs never overlap.

    Args:
        least_confidence: a mask with less is marked for review.
    """

    def __init__(self, least_confidence: float = 0.8) -> None:
        self.least_confidence = least_confidence

    def __call__(self, organs: Sequence[OrganShells], image: MetaTensor) -> tuple[MetaTensor, dict[str, Any]]:  # type: ignore[override]
        """Return the uint8 label map and the report."""
        label_map = empty_label(image)
        label_map.meta.pop(PROMPTS_KEY, None)
        labels, structures = Field(label_map.as_tensor()[0], image.affine), {}
        # Shells know one organ only, and close over a vein within it. The detail network weighs organs together.
        judges = [o.surface if o.edits or o.zoomed is None else o.zoomed for o in organs if o.surface]
        surfaces = [(o.value, o.surface, o.prompt.box) for o in organs if o.surface]
        windows = iter(paint_surfaces(labels, surfaces, judges))
        placed = [(o, _obey_clicks(o, labels, next(windows) if o.surface else (slice(0, 1),) * 3)) for o in organs]
        scan = image.as_tensor()[0].cpu()
        entries = side_by_side(lambda each: self._measure(each[0], scan, labels, each[1]), placed)
        for organ, entry in zip(organs, entries, strict=True):
            structures[organ.name] = {
                "label": organ.value,
                **(entry or {**_NOT_FOUND, "review": []}),
                "prompt": organ.prompt.kind,
                "shells": len(organ.shells),
            }
        notes = list(dict.fromkeys(note for organ in organs for note in organ.notes))
        return label_map, {"format_version": REPORT_VERSION, "structures": structures, "notes": notes}

    def _measure(self, organ: OrganShells, scan: Tensor, labels: Field, window: Window) -> dict[str, Any] | None:
        mask = torch.from_numpy(labels.values[window].numpy() == organ.value)
        extent = bounding_window(mask)
        if extent is None:
            return None
        axes = zip(window, extent, labels.grid.shape, strict=True)
        cut_off = any(w.start + e.start == 0 or w.start + e.stop == size for w, e, size in axes)
        cut_off = cut_off or _meets_padding(mask, scan[window])
        volume_ml = int(np.count_nonzero(mask.numpy())) * labels.grid.voxel_ml
        if volume_ml < SMALLEST_ML and organ.start is not None and not organ.prompt.kind:  # all that neighbours left
            labels.values[window][mask.nonzero(as_tuple=True)] = 0
            return None
        agreement, confidence = None, organ.confidence
        if organ.surface is not None and len(organ.shells):
            agreement = shell_agreement(organ.shells, organ.surface)
            confidence = shell_confidence(agreement, organ, organ.surface) if confidence is None else confidence

        review = list(organ.review)
        if confidence is not None and confidence < self.least_confidence:
            review.append("low confidence")
        if organ.usual_ml and (volume_ml > organ.usual_ml[1] or (volume_ml < organ.usual_ml[0] and not cut_off)):
            review.append("unusual size: {:,.0f} to {:,.0f} ml is usual".format(*organ.usual_ml))
        measures = {"confidence": confidence, "shell_agreement": agreement}
        rounded = {name: None if value is None else round(value, 4) for name, value in measures.items()}
        return {"found": True, "volume_ml": round(volume_ml, 2), **rounded, "cut_off": cut_off, "review": review}


class MakeLabelMapd(MapTransform):
    """Dictionary form of :class:`MakeLabelMap`, whose arguments it takes by name.

    The one key becomes the label map, its shells move to ``shells_key``, and the report is put in ``report_key``.
    """

    def __init__(
        self,
        keys: KeysCollection = "pred",
        image_key: str = "image",
        shells_key: str = "shells",
        report_key: str = "result",
        **settings: Any,
    ) -> None:
        super().__init__(keys)
        self.image_key, self.shells_key, self.report_key = image_key, shells_key, report_key
        self.transform = MakeLabelMap(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        (key,) = self.keys
        labels, report = self.transform(data[key], data[self.image_key])
        return {**data, key: labels, self.shells_key: data[key], self.report_key: report}
