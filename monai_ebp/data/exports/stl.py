"""A smooth, closed surface for each structure, as binary STL in LPS millimetres."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from monai.data import MetaTensor
from nibabel.affines import apply_affine
from scipy import ndimage, sparse
from skimage.measure import marching_cubes

from monai_ebp.data.cases import folded
from monai_ebp.data.exports.segment import Segment
from monai_ebp.data.itk_files import itk_voxel_to_world
from monai_ebp.data.stored import LPS_TO_RAS
from monai_ebp.geometry.distance import bounding_window

__all__ = ["encode_stls"]

_HEADER = b"monai-ebp SPACE=LPS".ljust(80)  # 3D Slicer reads the space from here
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_LEAST_DEPTH = 0.02  # of the step from outside to inside
_TAUBIN_STEPS = (0.5, -0.53) * 15


def encode_stls(mask: MetaTensor, segments: Sequence[Segment]) -> dict[str, bytes]:
    """Return ``{"<name>.stl": file}``. Each surface holds its structure's volume, and is capped where the scan ends."""
    labels, voxel_to_lps = mask.as_tensor()[0].cpu(), LPS_TO_RAS @ itk_voxel_to_world(mask)
    files: dict[str, bytes] = {}
    for segment in segments:
        inside = labels == segment.value
        if (window := bounding_window(inside, (4, 4, 4))) is None:
            continue
        part = inside[window].numpy()
        vertices, faces = _surface(part, np.linalg.norm(voxel_to_lps[:3, :3], axis=0))
        vertices = apply_affine(voxel_to_lps, vertices + np.array([span.start for span in window]))
        name = re.sub(r"[^\w-]+", "_", segment.name)[:60]
        if folded(f"{name}.stl") in map(folded, files):
            name = f"{name}_{segment.value}"
        files[f"{name}.stl"] = _encode(vertices, faces if _volume(vertices, faces) > 0 else faces[:, ::-1])
    return files


def _surface(inside: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In voxels. Blurring takes out the steps between slices, but may move no voxel to the other side."""
    blurred = ndimage.gaussian_filter(
        inside - np.float32(0.5), np.clip(0.5 * spacing_mm.max() / spacing_mm, 0.8, 2), mode="nearest"
    )
    field = np.where(inside, np.maximum(blurred, _LEAST_DEPTH), np.minimum(blurred, -_LEAST_DEPTH))
    vertices, faces, _, _ = marching_cubes(np.pad(field, 1, constant_values=-0.5), 0)
    vertices = vertices.astype(float) - 1
    faces = faces if _volume(vertices, faces) > 0 else faces[:, ::-1]

    edges = sparse.csr_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())))
    mean_of_neighbours = sparse.diags_array(1 / edges.sum(1)) @ edges
    for step in _TAUBIN_STEPS:
        vertices += step * (mean_of_neighbours @ vertices - vertices)

    for _ in range(6):  # Newton's method for the offset that gives back the volume lost to smoothing
        gradient = np.zeros_like(vertices)
        np.add.at(gradient, faces, _area_vectors(vertices, faces)[:, None] / 3)
        areas = np.maximum(np.linalg.norm(gradient, axis=1, keepdims=True), 1e-30)
        offset = (np.count_nonzero(inside) - _volume(vertices, faces)) / areas.sum()
        vertices += np.clip(offset, -0.2, 0.2) * gradient / areas
    return vertices, faces


def _area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first) / 2


def _volume(vertices: np.ndarray, faces: np.ndarray) -> float:
    return float((_area_vectors(vertices, faces) * (vertices[faces[:, 0]] - vertices[0])).sum() / 3)


def _encode(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    triangles, areas = np.zeros(len(faces), _TRIANGLE), _area_vectors(vertices, faces)
    triangles["normal"] = areas / np.maximum(np.linalg.norm(areas, axis=1, keepdims=True), 1e-30)
    triangles["corners"] = vertices[faces]
    return _HEADER + len(faces).to_bytes(4, "little") + triangles.tobytes()
