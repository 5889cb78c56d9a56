"""Load a CT, and its label if there is one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ebp.data.fingerprints import stamp
from monai_ebp.data.sources import Source, source_files
from monai_ebp.data.volumes import read_ct, read_label

__all__ = ["LoadCT", "LoadCTd"]

_remembered: dict[Hashable, MetaTensor] = {}


class LoadCT(Transform):
    """Read a path or a `MetaTensor` as (1, X, Y, Z) Hounsfield units on its own grid. See `read_ct`.

    Args:
        series: the number, UID or description of the DICOM series to take from a folder that holds several.
        remember: keep the last scan, and hand out the same voxels until its files change. Do not write to them.
    """

    def __init__(self, series: str | int | None = None, remember: bool = False) -> None:
        self.series, self._remember = series, remember

    def __call__(self, data: Source) -> MetaTensor:
        if not self._remember or not (files := source_files(data)):
            return read_ct(data, self.series)
        key = (stamp(files), getattr(data, "key", None), self.series)
        if (scan := _remembered.get(key)) is None:
            _remembered.clear()
            scan = _remembered[key] = read_ct(data, self.series)
        return MetaTensor(scan.as_tensor(), meta=dict(scan.meta))


class LoadCTd(MapTransform):
    """Dictionary twin of `LoadCT`. If the item has `label_key`, that label is read onto the first image's grid.

    A label whose structures have names takes its values from the item's ``"labels"``. See `read_label`.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        label_key: str | None = "label",
        series: str | int | None = None,
        remember: bool = False,
    ) -> None:
        super().__init__(keys)
        self.label_key = label_key
        self.load = LoadCT(series, remember)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            item[key] = self.load(item[key])
        if item.get(self.label_key) is not None:
            item[self.label_key] = read_label(item[self.label_key], item[self.keys[0]], item.get("labels"))
        return item
