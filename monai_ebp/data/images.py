"""Images that `itk`, SimpleITK or nibabel hold in memory, as `MetaTensor`s."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel.spatialimages import SpatialImage

from monai_ebp.data.nifti import header_geometry
from monai_ebp.data.stored import LPS_TO_RAS, itk_affine
from monai_ebp.errors import InputError

__all__ = ["from_library"]


def from_library(image: Any) -> Any:
    """Return an `itk`, SimpleITK or nibabel image as a `MetaTensor` (X, Y, ...) in RAS, and anything else as it is."""
    if isinstance(image, SpatialImage):
        return _from_nibabel(image)
    if not hasattr(image, "GetSpacing"):
        return image
    if hasattr(image, "GetPixelID"):
        import SimpleITK

        values, direction = SimpleITK.GetArrayFromImage(image), image.GetDirection()
    else:
        import itk

        values, direction = itk.array_from_image(image), itk.array_from_matrix(image.GetDirection())
    meta = {}
    if values.ndim > len(image.GetSpacing()):  # colour
        values, meta = np.moveaxis(values, -1, 0), {"original_channel_dim": -1}
    return _tensor(values.T, LPS_TO_RAS @ itk_affine(direction, image.GetSpacing(), image.GetOrigin()), meta)


def _from_nibabel(image: Any) -> MetaTensor:
    name = image.get_filename()
    affine, meta = header_geometry(image.header, image.affine)
    try:
        values = np.asanyarray(image.dataobj)
    except (OSError, EOFError) as error:
        raise InputError(f"{name}: is cut short, damaged or gone") from error
    return _tensor(values, affine, {**meta, "filename_or_obj": name} if name else meta)


def _tensor(values: np.ndarray, affine: np.ndarray, meta: dict[str, Any]) -> MetaTensor:
    if values.dtype.kind not in "biuf":
        raise InputError(f"the image holds {values.dtype} voxels, not one number a voxel")
    native = np.promote_types(values.dtype, np.int8) if values.dtype.itemsize > 1 else values.dtype
    values = np.require(np.asarray(values), native, "W")
    values = values.copy() if min(values.strides, default=0) < 0 else values
    return MetaTensor(torch.from_numpy(values), affine=torch.from_numpy(affine), meta=meta)
