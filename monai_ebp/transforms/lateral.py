"""Render the lateral view of an evaluation as a second exposure."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_ebp.geometry.draws import chance
from monai_ebp.projection.appearance import vary_appearance
from monai_ebp.projection.exposures import Misalignment, Variation, draw_lateral
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.pairs import render_film
from monai_ebp.transforms.drr import PrepareDRRCased

__all__ = ["RenderLaterald"]

_PIXELS, _FIELD_MM, _SOURCE_MM = 256, 384.0, 2000.0


class RenderLaterald(MapTransform):
    """Add a ``"lateral"`` X-ray of the item's CT, aimed at its target. The patient faces either way.

    Args:
        keys: The CT.
        label_key: The target.
        misalignment: How far the view may differ from a frontal one of the CT as it lies.
        appearance: The strength of the changes in appearance.
        seed: With the item's ``"case"``, it fixes the view.
    """

    def __init__(
        self,
        keys: str = "image",
        label_key: str = "label",
        misalignment: Misalignment | None = None,
        appearance: float = 0.6,
        seed: int = 0,
    ) -> None:
        super().__init__(keys)
        self.prepare, self.misalignment = PrepareDRRCased(keys, label_key), misalignment or Misalignment()
        self.appearance, self.seed = appearance, seed

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        still = Variation((_FIELD_MM, _FIELD_MM), (_SOURCE_MM, _SOURCE_MM), shift=0)
        with torch.random.fork_rng([]):
            torch.manual_seed(zlib.crc32(ascii((data.get("case"), self.seed)).encode()))
            exposure = draw_lateral(lambda points_mm: points_mm, still, self.misalignment, _PIXELS)
            film = vary_appearance(render_film(self.prepare(data), exposure)[None], self.appearance)[0]
            film = film.flip(1) if chance(0.5) else film
        stated = Geometry.from_view(size=_PIXELS, pixel_mm=exposure.stated_field_mm / _PIXELS, view="lateral")
        return {**data, "lateral": MetaTensor(film, affine=stated.pixel_to_world)}
