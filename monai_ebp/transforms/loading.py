"""Load a CT, and its label if there is one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ebp.data.sources import Source
from monai_ebp.data.volumes import read_ct, read_label

__all__ = ["LoadCT", "LoadCTd"]


class LoadCT(Transform):
    """Read a path or a `MetaTensor` as (1, X, Y, Z) Hounsfield units on its own grid. See `read_ct`.

    Args:
        series: the number, UID or description of the DICOM series to take from a folder that holds several.
    """

    def __init__(self, series: str | int | None = None) -> None:
        self.series = series

    def __call__(self, data: Source) -> MetaTensor:
        return read_ct(data, self.series)


class LoadCTd(MapTransform):
    """Dictionary twin of `LoadCT`. If the item has `label_key`, that label is read onto the first image's grid.

    A label whose structures have names takes its values from the item's ``"labels"``. See `read_label`.
    """

    def __init__(
        self, keys: KeysCollection = "image", label_key: str | None = "label", series: str | int | None = None
    ) -> None:
        super().__init__(keys)
        self.label_key = label_key
        self.load = LoadCT(series)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            item[key] = self.load(item[key])
        if item.get(self.label_key) is not None:
            item[self.label_key] = read_label(item[self.label_key], item[self.keys[0]], item.get("labels"))
        return item
