"""The steps from a labelled scan to the paper's training pairs, each usable alone.

Volumes are channel-first ``MetaTensor``s or `Field`s, and points are RAS millimetres. Where a label is wanted, a
dictionary of labels by organ gives a dictionary of results.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.distance import bounding_window, distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.sampling import ShellChannels, true_steps
from monai_ebp.shells.shells import Shells
from monai_ebp.transforms.on_keys import OnKeys

__all__ = ["RandPivots", "RandPivotsd", "SampleShells", "SampleShellsd", "SignedDistance", "SignedDistanced"]

Volume = MetaTensor | Field


def _field(volume: Volume) -> Field:
    return volume if isinstance(volume, Field) else Field(volume.as_tensor()[0], volume.affine)


def _mask(label: Volume, value: int | None) -> Field:
    labels = _field(label)
    return labels.holding(labels.values > 0 if value is None else labels.values == value)


class SignedDistance(Transform):
    """Turn a label into each voxel's distance to its surface in millimetres, positive inside (eq. 1).

    The surface runs along voxel faces, whatever the slice thickness, and the edge of the scan is no part of it.

    Args:
        limit_mm: where the distance is truncated (the paper's tau).
        value: the organ's value in the label; by default, anything above 0.
    """

    def __init__(self, limit_mm: float = 1.6, value: int | None = None) -> None:
        if not limit_mm > 0:
            raise InputError(f"limit_mm must be above 0, got {limit_mm}")
        self.limit_mm, self.value = limit_mm, value

    def __call__(self, label: Volume | Mapping[Any, Volume]) -> Any:
        if isinstance(label, Mapping):
            return {organ: self(each) for organ, each in label.items()}
        mask = _mask(label, self.value)
        distance_mm = torch.full_like(mask.values, -self.limit_mm, dtype=torch.float32)
        if (near := distance_field(mask, self.limit_mm)) is not None:
            distance_mm[mask.grid.window(near.grid.corners_world())] = near.values
        if isinstance(label, Field):
            return label.holding(distance_mm)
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
        value: the organ's value in the label; by default, anything above 0.
        depth_mm: given a signed distance for a label, inner pivots lie this deep. In a thin organ they lie a third
            as deep as its deepest point, so that they still reach all its parts.
        seed: makes every call draw the same numbers, so that a cache does not depend on the order of its filling.
    """

    def __init__(
        self,
        count: int = 32,
        margin_mm: float = 8.0,
        inside: bool = False,
        value: int | None = None,
        depth_mm: float = 0.0,
        seed: int | None = None,
    ) -> None:
        self.count, self.margin_mm, self.inside, self.value = count, margin_mm, inside, value
        self.depth_mm, self.seed = depth_mm, seed

    def __call__(self, label: Volume | Mapping[Any, Volume]) -> Any:
        if isinstance(label, Mapping):
            return {organ: self(each) for organ, each in label.items()}
        mask, draw = _mask(label, self.value), self.R if self.seed is None else np.random.RandomState(self.seed)
        window = bounding_window(mask.values, [round(self.margin_mm / mm) for mm in mask.grid.spacing_mm])
        if window is None:
            raise InputError("the label is empty, so there is nowhere to put pivots")
        box = mask[window]
        if self.inside:
            depths = _field(label).values[window]
            deep = box.values & (depths >= min(self.depth_mm, float(depths.max()) / 3)) if self.depth_mm else box.values
            choices = deep.nonzero().cpu()
            voxels = choices[draw.randint(len(choices), size=self.count)]
        else:
            voxels = torch.from_numpy(draw.randint(box.grid.shape, size=(self.count, 3)))
        jitter = torch.from_numpy(draw.uniform(-0.49, 0.49, (self.count, 3)))
        return apply_affine(box.voxel_to_world, voxels + jitter).to(mask.values.device, torch.float32)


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
        network: makes this network's own input instead, on its own directions, from the scan as its ``view`` gives it.
        channels: the arguments of :class:`~monai_ebp.shells.sampling.ShellChannels`.
    """

    def __init__(
        self,
        directions: Sequence[int] = (120, 120),
        radius_mm: float = 4.0,
        network: BoundaryNet | None = None,
        **channels: Any,
    ) -> None:
        self.grid = DirectionGrid(directions[0], directions[1], equal_area=True) if network is None else network.grid
        self.radius_mm, self.network, self.channels = radius_mm, network, ShellChannels(**channels)

    def shells(self, shells: Shells | Tensor) -> Shells:
        """Return shells as they are, and spheres for (N, 3) pivots."""
        return shells if isinstance(shells, Shells) else Shells.spheres(shells.float(), self.radius_mm, self.grid)

    def steps(self, distance: Volume, shells: Shells | Tensor) -> Tensor:
        """Return the (N, 1, polar, azimuth) steps that a signed distance asks for (eq. 3)."""
        reach = (torch.inf, 1) if self.network is None else (self.network.step_mm, self.network.lookahead)
        return true_steps(_field(distance), self.shells(shells), *reach)[:, None]

    def __call__(self, image: Volume, shells: Shells | Tensor, organ: int = 0) -> Tensor:  # type: ignore[override]
        """Return the images. ``organ`` is the organ's place in the network's list."""
        field = image if isinstance(image, Field) else _field(image.float())  # type: ignore[arg-type]
        if self.network is None:
            return self.channels.sample(field, self.shells(shells))
        return self.network.shell_images(field, self.shells(shells), organ)


class SampleShellsd(MapTransform):
    """Dictionary form of :class:`SampleShells`, whose arguments it takes by name.

    It reads pivots or shells at ``pivots_key``, and ``"organ"`` if there is one, and adds ``"shell_images"``. If
    ``distance_key`` names the output of :class:`SignedDistanced`, it adds the targets as ``"shell_steps"``.
    """

    def __init__(
        self, keys: str = "image", pivots_key: str = "pivots", distance_key: str | None = None, **settings: Any
    ) -> None:
        super().__init__(keys)
        self.pivots_key, self.distance_key, self.transform = pivots_key, distance_key, SampleShells(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        shells = self.transform.shells(data[self.pivots_key])
        result = {**data, "shell_images": self.transform(data[self.keys[0]], shells, data.get("organ", 0))}
        if self.distance_key is not None:
            result["shell_steps"] = self.transform.steps(data[self.distance_key], shells)
        return result
