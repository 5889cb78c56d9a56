"""Moving another tool's mask onto the boundary, and editing it by clicks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.inferers.boundary import shipped_network
from monai_ebp.inferers.outline import OutlineInferer
from monai_ebp.transforms.label_map import MakeLabelMap
from monai_ebp.transforms.prompts import AttachPrompts
from monai_ebp.transforms.surfaces import FuseShells, TrimSurfaces

__all__ = ["RefineMask", "RefineMaskd"]

Clicks = Sequence[Sequence[float]] | None


class RefineMask(Transform):
    """Move each structure of a (1, X, Y, Z) label map onto its boundary in a CT, with the shipped weights.

    The map and the scan share a grid, and the scan is in Hounsfield units: keep a copy from before any scaling. Each
    value stays what it was, and an empty map stays empty. With clicks, the one structure is edited near them instead.
    """

    def __call__(  # type: ignore[override]
        self, mask: Tensor, image: MetaTensor, points: Clicks = None, background: Clicks = None
    ) -> MetaTensor:
        if mask.shape != image.shape:
            raise InputError(
                f"the mask's size {list(mask.shape)} is not the scan's {list(image.shape)}; "
                "give a label map with one channel, on the scan's grid"
            )
        labels = mask.as_subclass(Tensor).cpu()
        values = labels[labels != 0].unique().tolist()
        if any(value != int(value) or not 0 < value < 256 for value in values):
            raise InputError("a mask holds whole numbers from 0 to 255; apply AsDiscrete first")
        if (points or background) and len(values) != 1:
            raise InputError(f"clicks edit one structure, but the mask holds {len(values)}")
        network, organs = shipped_network(image.device), []
        for value in values:
            prompted = AttachPrompts()(image, None, None, points, background, (labels == value).to(torch.uint8))
            batch: Any = prompted[None]
            organs.append(replace(OutlineInferer()(batch, network)[0][0], name=str(value), value=int(value)))
        return MakeLabelMap()(TrimSurfaces()(FuseShells()(organs)), image)[0].to(mask.device, mask.dtype)  # type: ignore[return-value]


class RefineMaskd(MapTransform):
    """Dictionary form of :class:`RefineMask`. It takes clicks from the item's ``"points"`` and ``"background"``."""

    def __init__(
        self, keys: KeysCollection = "pred", image_key: str = "image", allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        given = data[self.image_key], data.get("points"), data.get("background")
        return {**data, **{key: RefineMask()(data[key], *given) for key in self.key_iterator(data)}}
