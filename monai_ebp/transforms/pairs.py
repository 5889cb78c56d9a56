"""The steps from a labelled scan to the paper's training pairs, each usable alone.

Volumes are channel-first ``MetaTensor``s, and points are RAS millimetres.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.sampling import ShellChannels, true_steps
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.on_keys import OnKeys
from monai_ebp.transforms.prompts import label_box

__all__ = ["RandPivots", "RandPivotsd", "SampleShells", "SampleShellsd", "SignedDistance", "SignedDistanced"]


def _field(volume: MetaTensor) -> Field:
    return Field(volume.as_tensor()[0], volume.affine)


def _mask(label: MetaTensor, value: int | None) -> Field:
    labels = _field(label)
    return labels.holding(labels.values.bool() if value is None else labels.values == value)


class SignedDistance(Transform):
    """Turn a label into each voxel's distance to its surface in millimetres, positive inside (eq. 1).

    The surface runs along voxel faces, whatever the slice thickness, and the edge of the scan is no part of it.

    Args:
        limit_mm: where the distance is truncated (the paper's tau).
        value: the organ's value in the label; by default, anything but 0.
    """

    def __init__(self, limit_mm: float = 1.6, value: int | None = None) -> None:
        if not limit_mm > 0:
            raise InputError(f"limit_mm must be above 0, got {limit_mm}")
        self.limit_mm, self.value = limit_mm, value

    def __call__(self, label: MetaTensor) -> MetaTensor:
        mask = _mask(label, self.value)
        distance_mm = torch.full_like(mask.values, -self.limit_mm, dtype=torch.float32)
        if (near := distance_field(mask, self.limit_mm)) is not None:
            distance_mm[mask.grid.window(near.grid.corners_world())] = near.values
        return MetaTensor(distance_mm[None], meta=dict(label.meta))


class SignedDistanced(OnKeys):
    """Dictionary form of :class:`SignedDistance`, whose arguments it takes by name."""

    transform_type = SignedDistance


class RandPivots(Randomizable, Transform):
    """Draw (count, 3) pivots evenly from the box round a label or, with ``inside``, from the label itself.

    Args:
        count: how many.
        margin_mm: how far the box reaches beyond the label.
        inside: draw inner pivots only.
        value: the organ's value in the label; by default, anything but 0.
    """

    def __init__(self, count: int = 32, margin_mm: float = 8.0, inside: bool = False, value: int | None = None) -> None:
        self.count, self.margin_mm, self.inside, self.value = count, margin_mm, inside, value

    def __call__(self, label: MetaTensor) -> Tensor:
        mask = _mask(label, self.value)
        box = label_box(mask, 0.0 if self.inside else self.margin_mm)
        if box is None:
            raise InputError("the label is empty, so there is nowhere to put pivots")
        if self.inside:
            choices = mask.values[mask.grid.window(box.corners_world())].nonzero().cpu()
            voxels = choices[self.R.randint(len(choices), size=self.count)]
        else:
            voxels = torch.from_numpy(self.R.randint(box.shape, size=(self.count, 3)))
        jitter = torch.from_numpy(self.R.uniform(-0.49, 0.49, (self.count, 3)))
        return apply_affine(box.voxel_to_world, voxels + jitter).to(label.device, torch.float32)


class RandPivotsd(Randomizable, MapTransform):
    """Dictionary form of :class:`RandPivots`, whose arguments it takes by name. Adds ``pivots_key``."""

    def __init__(self, keys: str = "label", pivots_key: str = "pivots", **settings: Any) -> None:
        MapTransform.__init__(self, keys)
        self.pivots_key, self.transform = pivots_key, RandPivots(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.transform.R = self.R
        return {**data, self.pivots_key: self.transform(data[self.keys[0]])}


class SampleShells(Transform):
    """Sample a scan on shells, as (N, boundary + inner, polar, azimuth) images (eq. 5). The defaults are the paper's.

    Args:
        directions: rows and columns of the direction grid, for shells that are given as pivots.
        radius_mm: the radius of those shells.
        channels: the arguments of :class:`~monai_ebp.shells.sampling.ShellChannels`.
    """

    def __init__(self, directions: Sequence[int] = (120, 120), radius_mm: float = 4.0, **channels: Any) -> None:
        self.grid = DirectionGrid(directions[0], directions[1], equal_area=True)
        self.radius_mm, self.channels = radius_mm, ShellChannels(**channels)

    def shells(self, shells: Shells | Tensor) -> Shells:
        """Return shells as they are, and spheres for (N, 3) pivots."""
        return shells if isinstance(shells, Shells) else Shells.spheres(shells.float(), self.radius_mm, self.grid)

    def __call__(self, image: MetaTensor, shells: Shells | Tensor) -> Tensor:  # type: ignore[override]
        return self.channels.sample(_field(image.float()), self.shells(shells))  # type: ignore[arg-type]


class SampleShellsd(MapTransform):
    """Dictionary form of :class:`SampleShells`, whose arguments it takes by name.

    It reads pivots or shells at ``pivots_key`` and adds ``"shell_images"``. If ``distance_key`` names the output of
    :class:`SignedDistanced`, it adds the (N, 1, polar, azimuth) targets as ``"shell_steps"`` (eq. 3).
    """

    def __init__(
        self, keys: str = "image", pivots_key: str = "pivots", distance_key: str | None = None, **settings: Any
    ) -> None:
        super().__init__(keys)
        self.pivots_key, self.distance_key, self.transform = pivots_key, distance_key, SampleShells(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        shells = self.transform.shells(data[self.pivots_key])
        result = {**data, "shell_images": self.transform(data[self.keys[0]], shells)}
        if self.distance_key is not None:
            result["shell_steps"] = true_steps(_field(data[self.distance_key]), shells, torch.inf)[:, None]
        return result
