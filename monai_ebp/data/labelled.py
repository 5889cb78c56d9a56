"""Which organs a case labels, and under which values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.geometry.field import Field

__all__ = ["declared_organs", "label_values", "labelled_organs"]


def label_values(data: Mapping[Hashable, Any], organs: Mapping[str, int]) -> dict[str, int]:
    """Return the value in a case's label file of each of `organs` that its data set knows, matched by name.

    Without ``data["labels"]``, the file is taken to be numbered as `organs` is.
    """
    values = {organ_key(name): value for name, value in data.get("labels", organs).items()}
    return {name: values[organ_key(name)] for name in organs if organ_key(name) in values}


def declared_organs(data: Mapping[Hashable, Any], organs: Mapping[str, int]) -> set[str]:
    """Return those of `organs` that ``data["labelled"]`` names: if one has no voxel, the patient lacks it."""
    declared = set(map(organ_key, data.get("labelled", ())))
    return {name for name in organs if organ_key(name) in declared}


def labelled_organs(
    data: Mapping[Hashable, Any], organs: Mapping[str, int], label_key: Hashable = "label"
) -> dict[str, Field]:
    """Return the boolean mask of each of `organs` that has a voxel in a case's label, or that the case declares."""
    label, declared = data[label_key], declared_organs(data, organs)
    masks = ((name, label.as_tensor()[0] == value) for name, value in label_values(data, organs).items())
    return {name: Field(mask, label.affine) for name, mask in masks if name in declared or mask.any()}
