"""Folders of masks without images, from which training borrows anatomy."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from monai_ebp.data.cases import Folders, as_paths, find_images
from monai_ebp.data.volumes import read_label
from monai_ebp.errors import InputError
from monai_ebp.projection.shapes import Shape, ShapeAtlas

__all__ = ["read_atlas", "shape_files"]


def shape_files(shapes_dir: Folders) -> list[Path]:
    """The masks in a folder, or in a list of folders and files, in order."""
    files = []
    for path in as_paths(shapes_dir):
        if not (found := [path] if path.is_file() else find_images(path)):
            raise InputError(f"{path}: holds no masks, or does not exist")
        files += found
    return files


def read_atlas(shapes_dir: Folders | None) -> ShapeAtlas | None:
    """Read masks, non-zero inside, and register them to their mean. The last two atlases stay in memory."""
    if shapes_dir is None:
        return None
    return _atlas(tuple((path, path.stat().st_mtime_ns) for path in shape_files(shapes_dir)))


@lru_cache(maxsize=2)
def _atlas(files: tuple[tuple[Path, int], ...]) -> ShapeAtlas:
    return ShapeAtlas(_read_shape(path) for path, _ in files)


def _read_shape(path: Path) -> Shape:
    label = read_label(path)
    if label.count_nonzero() < 8:
        raise InputError(f"{path}: is empty, so it gives no shape")
    return Shape.of(label.as_tensor()[0] > 0, label.affine)
