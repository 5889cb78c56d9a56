"""Read a CT or a label from any supported source. Every front of the package reads through this module."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import psutil
import torch
from monai.data import MetaTensor
from scipy import ndimage

from monai_ebp.data.formats import open_volume
from monai_ebp.data.labels.maps import gather_labels, on_grid
from monai_ebp.data.labels.named import named_structures
from monai_ebp.data.labels.structure import paint_structures
from monai_ebp.data.sources import Source
from monai_ebp.data.stored import LOWEST_HU, StoredImage
from monai_ebp.errors import InputError

__all__ = ["LOWEST_HU", "check_ct", "empty_label", "read_ct", "read_label", "read_volume"]

_MAX_HU = 32767
_SAMPLED_VOXELS = 100_000
_MAX_FIELD_MM = (1200, 1200, 2600)  # wider than any bore, and longer than any patient


def read_ct(source: Source, series: str | int | None = None, keep_padding: bool = False) -> MetaTensor:
    """Read a CT as (1, X, Y, Z) Hounsfield units on its own grid, with a voxel-to-RAS-millimetre affine.

    Integers come back as int16 and anything else as float32. Padding below -1024 becomes -1024, and a NaN voxel takes
    the mean of its neighbours. A tensor that needs none of this is shared, not copied; none is ever changed.

    Args:
        source: a NIfTI, NRRD or MetaImage file, a DICOM series' folder, a multi-frame DICOM file, a zip of one of
            those, a `MetaTensor`, or an `itk`, SimpleITK or nibabel image.
        series: the number, UID or description of the DICOM series to take, if the folder holds several.
        keep_padding: share an int16 or float32 tensor whatever its padding, which saves going through it.

    Raises:
        InputError: the source is unreadable, or is not one 3D CT in Hounsfield units.
    """
    with open_volume(source, series) as stored:
        _check_field(stored.name, stored.shape, stored.voxel_to_world)
        values = _gather_hu(stored, keep_padding)
    _check_hu(stored.name, torch.from_numpy(values))
    return _as_meta_tensor(values.T, stored)


def check_ct(image: MetaTensor) -> None:
    """Refuse a (..., X, Y, Z) scan as `read_ct` would, for its values or its size. It reads a sample only.

    Raises:
        InputError: it is not in Hounsfield units, or its field of view is over 1,200 x 1,200 x 2,600 mm.
    """
    name = str(image.meta.get("filename_or_obj", "the MetaTensor"))
    _check_field(name, image.shape[-3:], image.affine.cpu().numpy().reshape(-1, 4, 4)[0])
    _check_hu(name, image.as_tensor().detach()[(0,) * (image.ndim - 3)].permute(2, 1, 0))


def read_label(source: Source, like: MetaTensor | None = None, values: Mapping[str, int] | None = None) -> MetaTensor:
    """Read a label as a (1, X, Y, Z) uint8 map, on the grid of the image `like` if one is given.

    Args:
        source: a label map in any form that `read_ct` takes. Given `like`, also a label whose structures have names:
            a DICOM SEG or RTSTRUCT, a `.seg.nrrd`, or a folder with a mask for each structure.
        like: the image.
        values: the value for each name to take from such a label. By default all keep the file's own numbers.

    Raises:
        InputError: the source is unreadable, holds anything but whole numbers from 0 to 255, or misses `like`.
    """
    if like is not None and (structures := named_structures(source, like, values)) is not None:
        labels = paint_structures(str(source), structures, like.shape[-3:], values)
    else:
        with open_volume(source) as stored:
            labels = gather_labels(stored)
        if like is None:
            return _as_meta_tensor(labels, stored)
        labels = on_grid(labels, stored, like)
    return MetaTensor(torch.from_numpy(labels)[None], meta=dict(like.meta))


def read_volume(source: Source) -> MetaTensor:
    """Read any volume, such as a map of probabilities, as (1, X, Y, Z) float32."""
    with open_volume(source) as stored:
        values = np.stack([plane.astype(np.float32) for plane in stored.slices])
    return _as_meta_tensor(values.T, stored)


def empty_label(like: MetaTensor) -> MetaTensor:
    """A (1, X, Y, Z) uint8 map of zeros that is written quickly, and on exactly the grid of the scan `like`."""
    return MetaTensor(torch.from_numpy(np.zeros(like.shape[-3:], np.uint8, order="F"))[None], meta=dict(like.meta))


def _as_meta_tensor(values: np.ndarray, stored: StoredImage) -> MetaTensor:
    meta = {
        **stored.meta,
        "filename_or_obj": stored.name,
        "original_affine": stored.voxel_to_world.copy(),
        "spatial_shape": np.array(stored.shape),
        "original_channel_dim": 0,
    }
    return MetaTensor(torch.from_numpy(values)[None], affine=torch.tensor(stored.voxel_to_world), meta=meta)


def _is_clean(values: torch.Tensor, keep_padding: bool) -> bool:
    in_memory_order = values.permute(sorted(range(3), key=values.stride, reverse=True))
    if keep_padding:
        return not values.is_floating_point() or bool(in_memory_order.sum().isfinite())
    low, high = in_memory_order.aminmax()
    return bool(low >= LOWEST_HU and high <= _MAX_HU)


def _gather_hu(stored: StoredImage, keep_padding: bool) -> np.ndarray:
    """The (Z, Y, X) voxels, cleaned a slice at a time so that only one copy of the scan is ever held."""
    dtype = np.int16 if stored.whole else np.float32
    given = stored.slices
    if isinstance(given, np.ndarray) and given.dtype == dtype and _is_clean(torch.from_numpy(given), keep_padding):
        return given
    if (
        math.prod(stored.shape) * np.dtype(dtype).itemsize
        > psutil.virtual_memory().available + psutil.swap_memory().free
    ):
        raise MemoryError(stored.name)  # Linux would grant it, and then kill the whole run
    values = np.empty(stored.shape[::-1], dtype)
    any_number = stored.whole
    for index, plane in enumerate(given):
        np.clip(plane, LOWEST_HU, _MAX_HU, out=values[index], casting="unsafe")
        if not stored.whole:
            finite = np.isfinite(plane)
            any_number = any_number or bool(finite.any())
            if not finite.all():
                _fill_from_neighbours(values[index], finite)
    if not any_number:
        raise InputError(f"{stored.name}: every voxel is NaN or infinite")
    return values


def _fill_from_neighbours(plane: np.ndarray, finite: np.ndarray) -> None:
    share = ndimage.uniform_filter(finite.astype(np.float32), 3)[~finite]
    total = ndimage.uniform_filter(np.where(finite, plane, 0), 3)[~finite]
    plane[~finite] = np.where(share > 0.05, total / np.maximum(share, 0.05), LOWEST_HU).clip(LOWEST_HU)


def _check_field(name: str, shape: Sequence[int], voxel_to_world: np.ndarray) -> None:
    field_mm = np.linalg.norm(voxel_to_world[:3, :3], axis=0) * shape
    if (np.sort(field_mm) > _MAX_FIELD_MM).any():
        size, limit = (" x ".join(f"{mm:,.0f}" for mm in sides) for sides in (field_mm, _MAX_FIELD_MM))
        raise InputError(
            f"{name}: its field of view of {size} mm is over the limit of {limit} mm; correct the header's voxel size"
        )


def _check_hu(name: str, values: torch.Tensor) -> None:
    """Any CT of a body has fat or air below -15 HU, even after clipping to a soft-tissue window."""
    stride = max(1, round((values.numel() / _SAMPLED_VOXELS) ** (1 / 3)))
    sample = values[::stride, ::stride, ::stride].float().cpu().numpy()

    def share(low: float, high: float) -> float:
        return np.count_nonzero((sample > low) & (sample < high)) / sample.size

    if share(-np.inf, -15) < 0.001:
        raise InputError(
            f"{name}: is not CT in Hounsfield units (HU): its values run from {sample.min():.4g} to "
            f"{sample.max():.4g}, with no fat or air; give the scan as it was before scaling"
        )
    if share(850, 1200) > 0.1 and share(-990, -150) < 0.005:
        raise InputError(f"{name}: is not in Hounsfield units (HU): tissue lies near 1000; apply the rescale intercept")
    # 1024 too low, soft tissue lies where air should and bone where lung should, and only dense bone reaches 0.
    as_air, as_lung, as_tissue = share(-1010, -900), share(-900, -300), share(-200, 200)
    if as_air > as_lung > max(as_tissue, 0.001) and as_tissue < 0.1 * as_air:
        raise InputError(
            f"{name}: is not in Hounsfield units (HU): tissue lies near -1000, as when the rescale intercept is "
            "applied twice; add 1024"
        )
