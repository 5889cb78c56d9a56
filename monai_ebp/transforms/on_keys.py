"""The dictionary twin of an array transform."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform

__all__ = ["OnKeys"]


class OnKeys(MapTransform):
    """Applies ``transform_type(**settings)`` to the value of each key."""

    transform_type: Callable[..., Transform]

    def __init__(self, keys: KeysCollection = "pred", allow_missing_keys: bool = False, **settings: Any) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = self.transform_type(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
