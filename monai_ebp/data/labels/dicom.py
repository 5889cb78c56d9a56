"""The structures of a DICOM Segmentation or RT Structure Set, on the grid of their image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from monai_ebp.data.dicom.files import functional_group, read_header, refusing_damage, stored_pixels
from monai_ebp.data.labels.structure import Structure
from monai_ebp.errors import InputError

__all__ = ["dicom_structures"]


def dicom_structures(path: Path, shape: Sequence[int], voxel_to_lps: np.ndarray) -> list[Structure] | None:
    """The structures of a file, for an image of that grid; None if it is neither a SEG nor an RTSTRUCT."""
    with refusing_damage(path):
        header, grid = read_header(path), _Grid(path, tuple(shape), np.linalg.inv(voxel_to_lps))
        if header.get("Modality") == "RTSTRUCT":
            return _contoured(header, grid)
        return _segmented(header, grid) if header.get("Modality") == "SEG" else None


class _Grid:
    """Stacks planes, which must be parallel to the image's slices along one of its axes."""

    def __init__(self, path: Path, shape: tuple[int, ...], lps_to_voxel: np.ndarray) -> None:
        self.path, self.shape, self.lps_to_voxel = path, shape, lps_to_voxel

    def axis(self, extents: np.ndarray) -> int:
        """The axis along which planes with these extents, in voxels, are flat."""
        axis = 2 - int(extents[::-1].argmin())
        if extents[axis] > 0.5:
            raise InputError(f"{self.path}: its planes are not parallel to its image's slices; it is of another series")
        return axis

    def stack(
        self, axis: int, planes: Mapping[float, Callable[[tuple[int, ...]], np.ndarray]], thickness: float
    ) -> np.ndarray:
        """Give each slice the nearest of the `planes`, by level, if that reaches it. Lengths are in slices."""
        mask, levels = np.zeros(self.shape, bool, order="F"), np.array(list(planes))
        with refusing_damage(self.path):
            for index, own in enumerate(np.moveaxis(mask, axis, 0)):
                distances = np.abs(levels - index - 1e-3)
                if distances.min() < thickness / 2:
                    own[:] = planes[levels[distances.argmin()]](own.shape)
        if np.mean((levels < -0.5 - thickness) | (levels > self.shape[axis] - 0.5 + thickness)) > 0.5:
            raise InputError(f"{self.path}: most of what it labels does not overlap its image")
        return mask


def _segmented(header: Any, grid: _Grid) -> list[Structure]:
    pixels = cache(lambda: stored_pixels(header))
    frames: dict[int | None, list[tuple[int, np.ndarray]]] = defaultdict(list)
    for index, own in enumerate(header.PerFrameFunctionalGroupsSequence):
        measures = functional_group(header, own, "PixelMeasuresSequence")
        axes = np.reshape(functional_group(header, own, "PlaneOrientationSequence").ImageOrientationPatient, (2, 3))
        to_lps = np.eye(4)
        to_lps[:3, :2] = axes[::-1].T * np.array(measures.PixelSpacing, float)
        to_lps[:3, 2] = np.cross(*axes) * abs(float(measures.get("SpacingBetweenSlices") or 0))
        to_lps[:3, 3] = functional_group(header, own, "PlanePositionSequence").ImagePositionPatient
        number = functional_group(header, own, "SegmentIdentificationSequence").get("ReferencedSegmentNumber")
        frames[number].append((index, grid.lps_to_voxel @ to_lps))  # from (row, column, slice)

    def plane(number: int, index: int, to_image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        values = pixels()[index]
        half = int(header.get("MaximumFractionalValue") or 1) / 2
        inside = values == number if header.SegmentationType == "LABELMAP" else values > half
        if inside.T.shape == shape and np.allclose(to_image, np.eye(3)[[1, 0, 2]], atol=1e-4):
            return inside.T
        return ndimage.affine_transform(
            inside, np.linalg.inv(to_image), output_shape=shape, order=0, mode="grid-constant"
        )

    def read(number: int) -> np.ndarray:
        own = frames[number] or frames[None]
        if not own:
            return np.zeros(grid.shape, bool)
        first = own[0][1]
        axis = grid.axis(np.abs(first[:3, :2]) @ [header.Rows, header.Columns])
        flat = np.ix_([*np.delete(range(3), axis), 3], [0, 1, 3])
        planes = {float(to_image[axis, 3]): partial(plane, number, index, to_image[flat]) for index, to_image in own}
        return grid.stack(axis, planes, abs(first[axis, 2]) or 1)

    numbered = {int(each.SegmentNumber): each for each in header.SegmentSequence if each.SegmentNumber}
    return [Structure(_segment_names(each), number, partial(read, number)) for number, each in numbered.items()]


def _segment_names(segment: Any) -> list[str]:
    """Its label, and what its code and that code's modifier, such as "Left", mean."""
    codes = segment.get("SegmentedPropertyTypeCodeSequence") or []
    codes = [*codes, *(each for code in codes for each in code.get("SegmentedPropertyTypeModifierCodeSequence") or [])]
    return [str(segment.get("SegmentLabel") or ""), " ".join(str(code.get("CodeMeaning")) for code in codes)]


def _contoured(header: Any, grid: _Grid) -> list[Structure]:
    polygons: dict[int, list[np.ndarray]] = defaultdict(list)
    for roi in header.ROIContourSequence:
        for contour in roi.get("ContourSequence") or ():
            if contour.ContourGeometricType.startswith("CLOSED"):
                points = np.array(contour.get_item("ContourData").value.strip(b"\0 ").split(b"\\"), float)
                polygons[int(roi.ReferencedROINumber)].append(apply_affine(grid.lps_to_voxel, points.reshape(-1, 3)))

    def read(number: int) -> np.ndarray:
        if not polygons[number]:
            return np.zeros(grid.shape, bool)
        axis = grid.axis(np.max([np.ptp(each, axis=0) for each in polygons[number]], axis=0))
        by_level = defaultdict(list)
        for each in polygons[number]:
            by_level[round(float(each[:, axis].mean()), 1)].append(np.delete(each, axis, 1))
        gaps = np.diff(sorted(by_level))
        thickness = float(gaps.min()) if len(gaps) > 2 else 1
        thickness = 1 if thickness < 1.3 else thickness
        return grid.stack(axis, {level: partial(_fill, own) for level, own in by_level.items()}, thickness)

    rois = {int(each.ROINumber): str(each.get("ROIName") or "") for each in header.StructureSetROISequence}
    return [Structure([name], number, partial(read, number)) for number, name in rois.items()]


def _fill(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie within an odd number of the polygons, so that an inner contour is a hole."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(each, -1, 0) for each in polygons])
    low, high = (
        np.ceil(pick(starts[:, 0], ends[:, 0])).clip(0, shape[0]).astype(int) for pick in (np.minimum, np.maximum)
    )
    edges = np.repeat(np.arange(len(starts)), high - low)
    rows = low[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    steps = (ends - starts)[edges]
    columns = starts[edges, 1] + (rows - starts[edges, 0]) * steps[:, 1] / steps[:, 0]
    np.add.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), 1)
    return crossings.cumsum(1, np.uint8)[:, :-1] % 2 == 1
