"""Load radiographs onto the square canvas that the X-ray networks take."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ebp.data.films import read_film, read_film_mask
from monai_ebp.data.sources import Source
from monai_ebp.errors import InputError
from monai_ebp.projection.film import Canvas, LateralView

__all__ = ["LoadFilm", "LoadFilmd"]

PixelSize = float | Sequence[float] | None


class LoadFilm(Transform):
    """Read a path or a `MetaTensor` as a `Canvas`. See `read_film`.

    Args:
        pixel_mm: The pixel size in the patient; by default the file's own.
    """

    def __init__(self, pixel_mm: PixelSize = None) -> None:
        self.pixel_mm = pixel_mm

    def __call__(self, data: Source, pixel_mm: PixelSize = None) -> Canvas:
        return Canvas(read_film(data, self.pixel_mm if pixel_mm is None else pixel_mm))


class LoadFilmd(MapTransform):
    """Dictionary twin of `LoadFilm`. The image becomes (1, 256, 256), and ``"canvas"`` holds the way back.

    A lateral view becomes a second channel, with its ``"lateral_canvas"``. An item's own ``"pixel_mm"``, ``"lateral"``
    and ``"lateral_pixel_mm"`` come first.

    Args:
        keys: The frontal view.
        pixel_mm: Its pixel size in the patient. A lateral view with no size of its own takes this too.
        mask_key: A 2D mask, which is read on the frontal file's pixel grid.
        lateral: The lateral view.
    """

    def __init__(
        self,
        keys: str = "image",
        pixel_mm: PixelSize = None,
        mask_key: str | None = None,
        lateral: Source | None = None,
    ) -> None:
        super().__init__(keys)
        self.mask_key, self.load = mask_key, LoadFilm(pixel_mm)
        self.lateral = Path(str(lateral)) if isinstance(lateral, str | int) else lateral

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        canvas = self.load(data[self.keys[0]], data.get("pixel_mm"))
        item, views = {**data, "canvas": canvas}, [canvas.image]
        meta: dict[str, Any] = {"filename_or_obj": canvas.film.name}
        if (lateral := data.get("lateral", self.lateral)) is not None:
            side = item["lateral_canvas"] = self._load_lateral(lateral, data, canvas)
            ratio = side.field_mm / canvas.field_mm if side.field_mm and canvas.field_mm else math.nan
            meta["lateral"] = LateralView(side.film.name, ratio, side.film.view == "lateral")
            views.append(side.image)
        item[self.keys[0]] = MetaTensor(torch.cat(views), meta=meta)
        if self.mask_key in item:
            item[self.mask_key] = read_film_mask(item[self.mask_key], canvas.film)
        return item

    def _load_lateral(self, source: Source, data: Mapping[Hashable, Any], frontal: Canvas) -> Canvas:
        film = read_film(source, data.get("lateral_pixel_mm"), "lateral")
        if film.patient and frontal.film.patient and film.patient != frontal.film.patient:
            raise InputError(f"{frontal.film.name}: does not match {film.name}: their PatientID differs")
        if film.pixel_mm is None and (self.load.pixel_mm or data.get("pixel_mm")):
            film = replace(film, pixel_mm=frontal.film.pixel_mm)
        return Canvas(film)
