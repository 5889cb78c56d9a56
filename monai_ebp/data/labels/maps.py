"""Label maps: reading their values, and putting them on the grid of their image."""

from __future__ import annotations

import itertools

import numpy as np
from monai.data import MetaTensor
from nibabel.affines import apply_affine
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from scipy import ndimage

from monai_ebp.data.stored import StoredImage
from monai_ebp.errors import InputError

__all__ = ["gather_labels", "on_grid"]


def gather_labels(stored: StoredImage) -> np.ndarray:
    """The (X, Y, Z) uint8 values, with a first axis of layers if the file has channels."""
    values = np.empty(stored.shape[::-1] + (stored.channels,) * (stored.channels > 1), np.uint8)
    for index, plane in enumerate(stored.slices):
        with np.errstate(invalid="ignore"):
            values[index] = plane if stored.whole else np.rint(plane)
        if plane.dtype != np.uint8 and (wrong := ~(np.abs(values[index] - plane) < 0.05)).any():
            raise InputError(f"{stored.name}: labels are whole numbers from 0 to 255, not {plane[wrong][0]:g}")
    return values.T


def on_grid(values: np.ndarray, stored: StoredImage, like: MetaTensor) -> np.ndarray:
    """The (X, Y, Z) `values` of `stored` on the grid of `like`, which they must overlap."""
    shape = tuple(like.shape[-3:])
    label_to_image = np.linalg.solve(like.affine.numpy(), stored.voxel_to_world)
    turn = io_orientation(label_to_image)
    turned = apply_orientation(values, turn)
    turned_to_image = label_to_image @ inv_ornt_aff(turn, values.shape)
    corners = np.array(list(itertools.product(*[(0, length - 1) for length in turned.shape])))
    landed = apply_affine(turned_to_image, corners)
    if turned.shape == shape and np.abs(landed - corners).max() < 0.5:
        return np.asfortranarray(turned)

    image_name = like.meta.get("filename_or_obj", "")
    apart = (landed.max(axis=0) < -0.5).any() or (landed.min(axis=0) > np.array(shape) - 0.5).any()
    if apart:
        raise InputError(f"{stored.name}: does not overlap its image {image_name}")
    if shape in (turned.shape, values.shape):
        raise InputError(
            f"{stored.name}: has the shape of its image {image_name} but does not overlap it voxel for voxel; "
            "one of the two headers is wrong"
        )
    image_to_label = np.linalg.inv(label_to_image)
    resampled = ndimage.affine_transform(values, image_to_label, output_shape=shape, order=0, mode="grid-constant")
    if np.count_nonzero(resampled) < 0.5 * np.count_nonzero(values) * abs(np.linalg.det(label_to_image)):
        raise InputError(f"{stored.name}: most of what it labels does not overlap its image {image_name}")
    return np.asfortranarray(resampled)
