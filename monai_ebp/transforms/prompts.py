"""Turning organ names, boxes and clicks into the prompts that the inferer reads from a scan's meta."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from monai_ebp.data.labelled import labelled_organs
from monai_ebp.data.organs import organ_names
from monai_ebp.data.sources import Source
from monai_ebp.data.volumes import read_label
from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.inferers.prompted import PROMPTS_KEY
from monai_ebp.shells.organ import Prompt

__all__ = ["AttachPrompts", "AttachPromptsd", "AttachTrueBoxesd", "label_box"]


def _with_prompts(image: MetaTensor, prompts: list[Prompt] | None) -> MetaTensor:
    return MetaTensor(image.as_tensor(), meta={**image.meta, PROMPTS_KEY: prompts})


def _numbers(name: str, value: Any, width: int, form: str) -> Tensor:
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError):
        numbers = torch.tensor(math.nan)
    if numbers.shape[-1:] != (width,) or not numbers.isfinite().all():
        raise InputError(f"{name} must be voxel indices as {form}, got {value!r}")
    return numbers.reshape(-1, width)


def _clicks(name: str, points: Any, scan: VoxelGrid) -> Tensor:
    if points is None or (isinstance(points, list | tuple) and not points):
        return torch.zeros(0, 3)
    voxels = _numbers(name, points, 3, "[[i,j,k],...]")
    for voxel in voxels:
        if (voxel < -0.5).any() or (voxel >= torch.tensor(scan.shape) - 0.5).any():
            where = ", ".join(f"{index:g}" for index in voxel.tolist())
            raise InputError(f"the click [{where}] is outside the scan, whose size is {list(scan.shape)}")
    return apply_affine(scan.voxel_to_world, (voxels + 0.5).floor()).float()


def _box(box: Any, scan: VoxelGrid) -> VoxelGrid:
    limits = _numbers("box", box, 6, "[i0,i1,j0,j1,k0,k1]").round().long().clamp(min=0).view(-1, 2).tolist()
    if len(limits) != 3:
        raise InputError(f"give one box, got {box!r}")
    region = scan[[slice(first, last) for first, last in limits]]
    if 0 in region.shape:
        raise InputError(f"the box {box} is empty: it holds no voxel of the scan, whose size is {list(scan.shape)}")
    return region


def _mask(source: Source, image: MetaTensor) -> Field:
    """Return the part of the scan's grid round a mask from any tool. Every value but 0 is inside."""
    if isinstance(source, Tensor) and not isinstance(source, MetaTensor):
        if source.shape[-3:] != image.shape[-3:]:
            raise InputError(
                f"the mask's size {list(source.shape)} is not the scan's, and it has no affine to place it"
            )
        source = MetaTensor(source.reshape(image.shape), affine=image.affine)
    inside = Field(read_label(source, like=image).as_tensor()[0] > 0, image.affine)
    window = bounding_window(inside.values, (2, 2, 2))
    if window is None:
        raise InputError(
            f"{'the mask' if isinstance(source, Tensor) else source} is empty, so there is nothing to outline"
        )
    return inside[window]


def _refuse_contradiction(inside_world: Tensor, outside_world: Tensor, scan: VoxelGrid) -> None:
    to_voxels = torch.linalg.inv(scan.voxel_to_world)
    inside, outside = (
        apply_affine(to_voxels, each.double()).round().long().tolist() for each in (inside_world, outside_world)
    )
    if both := [voxel for voxel in inside if voxel in outside]:
        raise InputError(f"the voxel {both[0]} is clicked as both inside and outside; remove one of the clicks")


def label_box(mask: Field, margin_mm: float) -> VoxelGrid | None:
    """Return the box round a boolean field plus a margin, or None if it is empty."""
    window = bounding_window(mask.values, [round(margin_mm / mm) for mm in mask.grid.spacing_mm])
    return None if window is None else mask.grid[window]


class AttachPrompts(Transform):
    """Say what to segment in a (1, X, Y, Z) scan. Positions are voxel indices of that scan.

    A box or clicks are for one organ. If ``organs`` does not name it, the locator's likeliest organ there is taken.
    """

    def __call__(
        self,
        image: MetaTensor,
        organs: str | Sequence[str] | None = None,
        box: Sequence[int] | None = None,
        points: Sequence[Sequence[float]] | None = None,
        background: Sequence[Sequence[float]] | None = None,
        mask: Source | None = None,
    ) -> MetaTensor:
        """Return the scan with its prompts.

        Args:
            image: the scan.
            organs: names, as a list or joined by commas; by default all that the weights know.
            box: ``[i0,i1,j0,j1,k0,k1]``, each range without its end.
            points: ``[[i,j,k],...]`` inside the organ.
            background: ``[[i,j,k],...]`` outside it.
            mask: a rough mask, for `OutlineInferer`.
        """
        scan = VoxelGrid(tuple(image.shape[1:]), image.affine.cpu().double())
        names = organ_names(organs)
        region = None if box is None else _box(box, scan)
        inside, outside = _clicks("points", points, scan), _clicks("background", background, scan)
        if region is not None and not region.contains(inside).all():
            raise InputError(f"a click of {points} is outside the box {box}")
        _refuse_contradiction(inside, outside, scan)
        rough = None if mask is None else _mask(mask, image)
        if region is None and rough is None and not len(inside):
            if len(outside) and not names:
                raise InputError("background clicks need the organ's name, a box, a mask or a click inside it")
            return _with_prompts(image, [Prompt(name, background_world=outside) for name in names] or None)
        if len(names) > 1:
            raise InputError(f"a box or a click is for one organ, but {len(names)} are named: {', '.join(names)}")
        return _with_prompts(image, [Prompt(names[0] if names else None, region, inside, outside, rough)])


class AttachPromptsd(MapTransform):
    """Dictionary form of :class:`AttachPrompts`.

    An item's own keys of the same names replace these arguments. So do the ``"label"``, ``"roi"`` and ``"foreground"``
    of a MONAI Label request.
    """

    def __init__(
        self,
        organs: str | Sequence[str] | None = None,
        box: Sequence[int] | None = None,
        points: Sequence[Sequence[float]] | None = None,
        background: Sequence[Sequence[float]] | None = None,
        mask: Source | None = None,
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys)
        self.defaults: dict[str, Any] = {
            "organs": organs,
            "box": box,
            "points": points,
            "background": background,
            "mask": mask,
        }

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        asked = {key: default if data.get(key) is None else data[key] for key, default in self.defaults.items()}
        if data.get("foreground"):
            asked["points"] = data["foreground"]
        if data.get("roi"):  # Slicer gives the two ends of each axis in either order.
            asked["box"] = _numbers("roi", data["roi"], 6, "six numbers").view(3, 2).sort().values.flatten().tolist()
        if isinstance(data.get("label"), str) and any(data.get(key) for key in ("foreground", "background", "roi")):
            asked["organs"] = [data["label"]]
        return {**data, **{key: AttachPrompts()(data[key], **asked) for key in self.key_iterator(data)}}


class AttachTrueBoxesd(MapTransform):
    """Prompt a scan with the box round each organ in its true ``"label"``, as the paper does. For scoring only."""

    def __init__(self, organs: Mapping[str, int], margin_mm: float = 8.0, keys: KeysCollection = "image") -> None:
        super().__init__(keys)
        self.organs, self.margin_mm = organs, margin_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        boxes = {name: label_box(mask, self.margin_mm) for name, mask in labelled_organs(data, self.organs).items()}
        prompts = [Prompt(name, box) for name, box in boxes.items() if box is not None]
        return {**data, **{key: _with_prompts(data[key], prompts) for key in self.key_iterator(data)}}
