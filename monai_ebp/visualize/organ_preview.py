"""A picture of a label map on its scan: three views of the whole, and a close-up of each structure."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.visualize.colours import label_colour

__all__ = ["OrganPreview"]

# For each view: the world axis that it looks along, the ones that run leftwards and upwards, and what is on the left.
_VIEWS = ((2, 0, 1, "R"), (1, 0, 2, "R"), (0, 1, 2, "A"))
_LINE, _TILE, _COLUMNS = 16, 88, 4
_COLOURS = [part for value in range(256) for part in label_colour(value)]
_REVIEW = (255, 80, 80)


def _labelled_points(labels: Field, values: list[int]) -> dict[int, Tensor]:
    """Return (M, 3) world points spread through each of the values that the map holds."""
    sparse = labels[[slice(None, None, max(round(3 / mm), 1)) for mm in labels.grid.spacing_mm]]
    voxels = sparse.values.permute(2, 1, 0).nonzero().flip(1)
    points, owners = apply_affine(sparse.voxel_to_world, voxels.float()), sparse.values[voxels.unbind(1)]
    spread = {value: points[owners == value] for value in values}
    for value in (value for value in values if not len(spread[value])):  # it lies between the sparse voxels
        spread[value] = apply_affine(labels.voxel_to_world, (labels.values == value).nonzero().float())
    return {value: own for value, own in spread.items() if len(own)}


def _best_planes(structures: list[Tensor]) -> Tensor:
    """Return the world point whose three planes show the most of every structure."""
    points = torch.cat(structures)
    low, count = points.amin(0), int((points.amax(0) - points.amin(0)).max() / 10) + 2
    best = []
    for axis in range(3):
        areas = torch.stack([((own[:, axis] - low[axis]) / 10).long().bincount(minlength=count) for own in structures])
        richest = (areas / areas.amax(1, keepdim=True)).sqrt().sum(0).argmax()
        best.append(points[((points[:, axis] - low[axis]) / 10).long() == richest, axis].median())
    return torch.stack(best)


def _draw_view(scan: Tensor, labels: Field, plane: VoxelGrid, axes: tuple[int, int, int]) -> Image.Image:
    _, left, up = axes
    steps = torch.linalg.solve(labels.voxel_to_world, plane.voxel_to_world)[:3].float().numpy()
    rows, columns = (np.arange(plane.shape[axis], dtype=np.float32)[::-1] for axis in (up, left))
    voxels = [np.rint((step[up] * rows + step[3])[:, None] + step[left] * columns).astype(np.intp) for step in steps]
    index = tuple(each.clip(0, size - 1) for each, size in zip(voxels, labels.grid.shape, strict=True))
    scanned = (index[0] == voxels[0]) & (index[1] == voxels[1]) & (index[2] == voxels[2])
    grey = ((scan.numpy()[index] + np.float32(160)) * (255 / 400)).clip(0, 255).astype(np.uint8) * scanned
    label = labels.values.numpy()[index] * scanned
    outline = np.any([label != np.roll(label, shift, axis) for shift in (-1, 1) for axis in (0, 1)], 0)
    opacity = (label > 0) * np.where(outline, np.uint8(255), np.uint8(36))
    colours = Image.fromarray(label.astype(np.uint8))
    colours.putpalette(_COLOURS)
    return Image.composite(colours.convert("RGB"), Image.fromarray(grey).convert("RGB"), Image.fromarray(opacity))


def _close_up(scan: Tensor, labels: Field, points_world: Tensor) -> Image.Image:
    """Draw the axial slice that shows the most of one structure."""
    low, high = points_world.aminmax(dim=0)
    centre, side_mm = (low + high) / 2, float((high - low)[:2].max()) + 30
    centre[2] = _best_planes([points_world])[2]
    half = torch.tensor([side_mm / 2, side_mm / 2, 0])
    plane = VoxelGrid.covering(torch.stack([centre - half, centre + half]), side_mm / _TILE)
    return _draw_view(scan, labels, plane, _VIEWS[0][:3])


def _caption(entry: Mapping[str, Any]) -> str:
    confidence = "" if entry["confidence"] is None else f", confidence {entry['confidence']:.2f}"
    return f"{entry['volume_ml']:,.0f} ml{confidence}{', cut off by the scan' * entry['cut_off']}"


class OrganPreview(Transform):
    """Draw an item's ``"pred"`` and ``"result"`` on its ``"image"``. A mask that needs review is framed in red."""

    def __init__(self, size: int = 400) -> None:
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> Image.Image:
        scan, structures = data["image"].as_tensor()[0].detach().cpu(), data["result"]["structures"]
        labels = Field(data["pred"].as_tensor()[0].cpu(), data["pred"].affine)
        found = {name: entry for name, entry in structures.items() if entry["found"]}
        points = _labelled_points(labels, [entry["label"] for entry in found.values()])
        missing = ", ".join(name for name in structures if name not in found)
        remarks = [*data["result"].get("notes", ()), *([f"not found: {missing}"] if missing else [])]
        lines = [line for remark in remarks for line in textwrap.wrap(remark, 3 * self.size // 7)]
        below_tiles = self.size + 4 + -(-len(found) // _COLUMNS) * (_TILE + 12)
        picture = Image.new("RGB", (3 * self.size, below_tiles + _LINE * len(lines) + 4))
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(13)

        corners = labels.grid.corners_world()
        centre = _best_planes(list(points.values())) if points else corners.mean(0)
        for column, (along, left, up, side) in enumerate(_VIEWS):
            flat = corners.clone()
            flat[:, along] = centre[along]
            plane = VoxelGrid.covering(flat, float((flat.amax(0) - flat.amin(0)).max()) / self.size)
            view = _draw_view(scan, labels, plane, (along, left, up))
            picture.paste(view, (column * self.size + (self.size - view.width) // 2, (self.size - view.height) // 2))
            pen.text((column * self.size + 4, 2), side, "white", font, stroke_width=1, stroke_fill="black")

        width = picture.width // _COLUMNS
        for index, (name, entry) in enumerate(found.items()):
            x, y = index % _COLUMNS * width + 4, self.size + 6 + index // _COLUMNS * (_TILE + 12)
            if entry["label"] in points:
                picture.paste(_close_up(scan, labels, points[entry["label"]]), (x, y))
            texts = [(name, label_colour(entry["label"])), (_caption(entry), (220, 220, 220))]
            if entry.get("review"):
                pen.rectangle((x - 2, y - 2, x + _TILE + 1, y + _TILE + 1), outline=_REVIEW, width=2)
                texts.append((f"Review: {'; '.join(entry['review'])}", _REVIEW))
            wrapped = [
                (line, colour) for text, colour in texts for line in textwrap.wrap(text, (width - _TILE) // 7 + 2)
            ]
            for row, (line, colour) in enumerate(wrapped[:6]):
                pen.text((x + _TILE + 6, y - 2 + row * _LINE), line, colour, font)
        for row, line in enumerate(lines):
            pen.text((4, below_tiles + row * _LINE), line, "white", font)
        return picture
