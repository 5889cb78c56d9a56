"""Read a radiograph from any supported source. Every front of the package reads films through `read_film`."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image, ImageOps
from scipy import ndimage

from monai_ebp.data.cases import Folders, as_paths, find_cases, find_images
from monai_ebp.data.dicom.files import is_dicom
from monai_ebp.data.dicom.film import check_film_shape, read_dicom_film
from monai_ebp.data.formats import on_disk, open_file, tensor_affine
from monai_ebp.data.images import from_library
from monai_ebp.data.sources import Selection, Source
from monai_ebp.data.stored import LUMA, StoredImage
from monai_ebp.data.suffixes import VOLUME_SUFFIXES, case_stem, suffix_of
from monai_ebp.errors import InputError
from monai_ebp.projection.film import Film

__all__ = ["SOURCE_DEPTH_KEY", "film_cases", "film_picture", "read_film", "read_film_mask"]

#: The key under which a rendered film's metadata holds its `Geometry.source_depth_mm`.
SOURCE_DEPTH_KEY = "source_depth_mm"
_FIELD_MM_RANGE = (60.0, 1200.0)


def read_film(source: Source, pixel_mm: float | Sequence[float] | None = None, view: str = "frontal") -> Film:
    """Read one radiograph of any size and bit depth, grey or colour.

    Args:
        source: A PNG, JPEG, TIFF, BMP, NIfTI, NRRD, MetaImage or DICOM file, or a `MetaTensor` in MONAI's order,
            (columns, rows), with or without a channel.
        pixel_mm: The pixel size in the patient, as one number or as (between columns, between rows). It replaces
            the file's own.
        view: "frontal" or "lateral". A file that says otherwise is refused.

    Raises:
        InputError: The source is unreadable or is not one 2D image, or `pixel_mm` is impossible.
    """
    film = _read(source, view)
    if film.view not in (None, view):
        advice = "give the frontal one, with this as lateral" if view == "frontal" else "give a lateral one as lateral"
        raise InputError(f"{film.name}: is a {film.view} view, not a {view} one; {advice}")
    finite = torch.from_numpy(np.isfinite(film.stored.numpy()))
    if np.count_nonzero(finite) < 0.9 * finite.numel():
        raise InputError(f"{film.name}: more than a tenth of its pixels are NaN or infinite")
    if not finite.all():
        nearest = ndimage.distance_transform_edt(~finite.numpy(), return_distances=False, return_indices=True)
        film = replace(film, stored=film.stored[tuple(torch.from_numpy(nearest))])
    if pixel_mm is not None:
        sizes: list[Any] = list(pixel_mm) if isinstance(pixel_mm, list | tuple) else [pixel_mm] * 2
        if len(sizes) != 2 or not all(
            isinstance(size, int | float | np.number) and 0 < size < math.inf for size in sizes
        ):
            raise InputError(f"pixel_mm {pixel_mm!r} is not one or two positive numbers")
        film = replace(film, pixel_mm=(float(sizes[0]), float(sizes[1])), scale_note="pixel_mm, as given")
    if film.pixel_mm is None:
        return film
    field_mm = max(size * count for size, count in zip(film.pixel_mm, film.stored.shape, strict=True))
    if _FIELD_MM_RANGE[0] <= field_mm <= _FIELD_MM_RANGE[1]:
        return film
    problem = f"would make the X-ray {field_mm:.0f} mm across, which is not plausible"
    if pixel_mm is not None:
        raise InputError(f"{film.name}: pixel_mm {pixel_mm} {problem}")
    return replace(film, pixel_mm=None, scale_note=f"the file's pixel size {problem}")


def read_film_mask(source: Source, like: Film) -> torch.Tensor:
    """Read a 2D mask, non-zero inside, that has the pixel grid of the film `like`."""
    mask = _read(source)
    if mask.stored.shape != like.stored.shape:
        raise InputError(f"{mask.name}: is {tuple(mask.stored.shape)}, but its X-ray is {tuple(like.stored.shape)}")
    return mask.stored > (mask.stored.max() / 2 if mask.stored.max() > 127 else 0)  # 0 and 255 blur when resized


def film_cases(dataset_dir: Folders | None) -> list[dict[str, str]]:
    """List films. Those of a folder with `images/` and `masks/` get the mask of the same name as their `"label"`."""
    cases: list[dict[str, str]] = []
    for root in as_paths(dataset_dir or []):
        if not (root / "masks").is_dir():
            cases += find_cases(root, "xray")
            continue
        masks = {case_stem(mask): str(mask) for mask in find_images(root / "masks", "xray")}
        for case in find_cases(root / "images", "xray"):
            if (stem := case_stem(Path(case["image"]))) not in masks:
                raise InputError(f"{case['image']}: has no mask of the same name in {root / 'masks'}")
            cases.append({**case, "label": masks[stem]})
    return cases


def film_picture(film: torch.Tensor) -> Image.Image:
    """A film (1, columns, rows) as a 16-bit picture, with the thickest part white."""
    values = torch.as_tensor(film).cpu().numpy()[0].T
    return Image.fromarray(np.rint(values * (65535 / max(values.max(), 1e-6))).astype(np.uint16))


def _read(source: Source, view: str = "frontal") -> Film:
    source = from_library(source)
    if isinstance(source, torch.Tensor):
        return _from_tensor(MetaTensor(source) if not isinstance(source, MetaTensor) else source, view)
    if not isinstance(source, str | os.PathLike | Selection):
        kinds = "a path, a MetaTensor, or an itk, SimpleITK or nibabel image"
        raise InputError(f"an X-ray must be {kinds}, not {type(source).__name__}")
    named = source if isinstance(source, Selection) else Path(source).expanduser()
    if isinstance(named, Path) and not named.is_file():
        raise InputError(f"{named}: {'is a folder, not one X-ray' if named.is_dir() else 'no such file'}")
    with on_disk(source, "xray") as part:
        return replace(_read_file(part.path, view), name=str(named))


def _read_file(path: Path, view: str) -> Film:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about non-conforming headers, which they quote
            if suffix_of(path, VOLUME_SUFFIXES):
                return _from_stored(open_file(path), view)
            return read_dicom_film(path) if is_dicom(path) else _read_picture(path)
    except (InputError, PermissionError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: its header claims more pixels than the size limit") from error
    except Exception as error:  # each decoder has its own kinds
        raise InputError(f"{path}: is cut short, damaged or not an image") from error


def _read_picture(path: Path) -> Film:
    with Image.open(path) as stored:
        frames = 1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)  # a camera's JPEG with a thumbnail
        check_film_shape(str(path), (*stored.size, frames))
        picture = ImageOps.exif_transpose(stored)
    if picture.mode in ("L", "I", "F") or picture.mode.startswith("I;"):
        grey = np.asarray(picture).astype(np.float32)
    else:
        colour = np.asarray(picture.convert("RGBA"))
        grey = colour[..., :3] @ LUMA * (colour[..., 3] / np.float32(255))
    return Film(str(path), torch.from_numpy(grey).T, scale_note="a picture file holds no pixel size")


def _from_stored(stored: StoredImage, view: str) -> Film:
    check_film_shape(stored.name, stored.shape)
    planes = [plane[..., :3] @ LUMA if stored.channels > 1 else plane.copy() for plane in stored.slices]
    return _from_grid(stored.name, np.reshape(planes, stored.shape[::-1]).T, stored.voxel_to_world, view)


def _from_tensor(tensor: MetaTensor, view: str) -> Film:
    name = str(tensor.meta.get("filename_or_obj", "the MetaTensor"))
    values = tensor.as_tensor().detach().cpu().float().numpy()
    channel_last = tensor.meta.get("original_channel_dim") == -1 and values.ndim == 3
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and values.shape[0] in (3, 4):
        values = np.moveaxis(values[:3], 0, -1) @ LUMA
    elif values.ndim == 3 and channel_last and values.shape[-1] in (3, 4):
        values = values[..., :3] @ LUMA
    check_film_shape(name, values.shape)
    film = _from_grid(name, values, tensor_affine(tensor), view)
    if Path(name).is_file() and is_dicom(Path(name)):  # MONAI's readers neither see a zero spacing nor correct one
        original = _read(name)
        if original.stored.shape != film.stored.shape:
            return Film(name, film.stored, scale_note="the tensor no longer has its DICOM file's pixel grid")
        return replace(original, stored=film.stored)
    return replace(film, source_depth_mm=float(tensor.meta.get(SOURCE_DEPTH_KEY, film.source_depth_mm)))


def _from_grid(name: str, values: np.ndarray, affine: np.ndarray, view: str) -> Film:
    """A coronal affine turns a frontal film, and a sagittal one a lateral film. Any other says nothing of anatomy."""
    axes = [axis for axis, length in enumerate(values.shape) if length > 1]
    if axes[-1] > 2:
        raise InputError(f"{name}: is a series in time, not one 2D X-ray")
    pixels = torch.from_numpy(values.squeeze().astype(np.float32))
    steps = affine[:3, axes].T
    spacing = np.linalg.norm(steps, axis=1)
    normal = np.cross(*steps)
    if not np.isfinite(affine).all() or not normal.any():
        return Film(name, pixels)
    film = Film(name, pixels, (float(spacing[0]), float(spacing[1])), "the file's spacing, taken to be in the patient")
    if np.abs(normal).argmax() != (1 if view == "frontal" else 0):
        film = replace(film, flips=(1,) if steps[0, 0] < 0 < steps[1, 1] else ())  # dcm2niix stores rows bottom first
        placeholder = np.allclose(spacing, 1)
        return replace(film, pixel_mm=None, scale_note="its spacing is the placeholder 1 x 1") if placeholder else film
    transposed = bool(abs(steps[0, 2]) / spacing[0] > abs(steps[1, 2]) / spacing[1])
    across, down = (steps / spacing[:, None])[:: -1 if transposed else 1]
    towards = across[np.abs(across[:2]).argmax()]
    flips = tuple(axis for axis, backwards in enumerate([towards > 0, down[2] > 0]) if backwards)
    across, down = across * -np.sign(towards), down * -np.sign(down[2])
    pose = np.eye(4)
    pose[:3] = np.c_[across, down, np.cross(down, across), affine[:3, 3] + (np.array(pixels.shape) - 1) / 2 @ steps]
    return replace(film, transposed=transposed, flips=flips, centre_to_world=torch.from_numpy(pose))
