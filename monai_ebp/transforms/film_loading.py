"""Load a radiograph onto the square canvas that the X-ray networks take."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ebp.data.films import read_film, read_film_mask
from monai_ebp.data.sources import Source
from monai_ebp.projection.film import Canvas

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

    An item's own ``"pixel_mm"`` comes first. With `mask_key`, that 2D mask is read on the file's pixel grid.
    """

    def __init__(self, keys: str = "image", pixel_mm: PixelSize = None, mask_key: str | None = None) -> None:
        super().__init__(keys)
        self.mask_key, self.load = mask_key, LoadFilm(pixel_mm)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        canvas = self.load(data[self.keys[0]], data.get("pixel_mm"))
        item = {**data, "canvas": canvas}
        item[self.keys[0]] = MetaTensor(canvas.image, meta={"filename_or_obj": canvas.film.name})
        if self.mask_key in item:
            item[self.mask_key] = read_film_mask(item[self.mask_key], canvas.film)
        return item
