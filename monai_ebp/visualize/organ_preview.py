"""A picture of a label map on its scan, in three views."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import Transform
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine

__all__ = ["OrganPreview"]

_COLOURS = torch.tensor(
    [[255, 190, 40], [60, 200, 255], [90, 230, 120], [255, 95, 110], [200, 130, 255], [255, 255, 120], [255, 150, 220]]
)
# For each view: the world axis that it looks along, the ones that run leftwards and upwards, and what is on the left.
_VIEWS = ((2, 0, 1, "R"), (1, 0, 2, "R"), (0, 1, 2, "A"))
_LINE = 18


def _best_planes(labels: Field, values: list[int]) -> Tensor:
    """Return the world point whose three planes show the most of every organ."""
    sparse = labels[[slice(None, None, max(round(4 / mm), 1)) for mm in labels.grid.spacing_mm]]
    voxels = sparse.values.nonzero()
    if not len(voxels):
        return labels.grid.corners_world().mean(0).float()
    points, owners = apply_affine(sparse.voxel_to_world, voxels.float()), sparse.values[voxels.unbind(1)]
    bins = ((points - points.amin(0)) / 10).long()
    best = []
    for axis in range(3):
        areas = torch.stack([bins[owners == v, axis].bincount(minlength=int(bins.max()) + 1) for v in values])
        richest = (areas / areas.amax(1, keepdim=True).clamp(min=1)).sqrt().sum(0).argmax()
        best.append(points[bins[:, axis] == richest, axis].median())
    return torch.stack(best)


def _draw_view(scan: Tensor, labels: Field, plane: VoxelGrid, axes: tuple[int, int, int]) -> Image.Image:
    along, left, up = axes
    points = plane.points_world().permute(along, up, left, 3)[0].flip(0, 1)
    voxels = apply_affine(torch.linalg.inv(labels.voxel_to_world), points).round().long()
    within = voxels.clamp(min=0).minimum(torch.tensor(labels.grid.shape) - 1)
    scanned, index = (within == voxels).all(-1), within.unbind(-1)
    grey = ((scan[index].float() + 160) / 400).clamp(0, 1) * 255 * scanned
    label = labels.values[index].long() * scanned
    outline = sum(label != label.roll(shift, axis) for shift in (-1, 1) for axis in (0, 1)) > 0
    opacity = (label > 0) * (0.14 + 0.86 * outline)
    pixels = torch.lerp(grey[..., None], _COLOURS[(label - 1) % len(_COLOURS)].float(), opacity[..., None])
    return Image.fromarray(pixels.byte().contiguous().numpy())


class OrganPreview(Transform):
    """Draw an item's ``"pred"`` and ``"result"`` on its ``"image"``, in axial, coronal and sagittal views."""

    def __init__(self, size: int = 400) -> None:
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> Image.Image:
        scan, structures = data["image"].as_tensor()[0].cpu(), data["result"]["structures"]
        labels = Field(data["pred"].as_tensor()[0].cpu(), data["pred"].affine)
        corners = labels.grid.corners_world()
        centre = _best_planes(labels, [entry["label"] for entry in structures.values()])
        picture = Image.new("RGB", (3 * self.size, self.size + _LINE * len(structures) + 8))
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
        for column, (along, left, up, side) in enumerate(_VIEWS):
            flat = corners.clone()
            flat[:, along] = centre[along]
            plane = VoxelGrid.covering(flat, float((flat.amax(0) - flat.amin(0)).max()) / self.size)
            view = _draw_view(scan, labels, plane, (along, left, up))
            picture.paste(view, (column * self.size + (self.size - view.width) // 2, (self.size - view.height) // 2))
            pen.text((column * self.size + 4, 2), side, "white", font, stroke_width=1, stroke_fill="black")
        for row, (name, entry) in enumerate(structures.items()):
            text = (
                f"{entry['volume_ml']:.0f} ml, confidence {entry['confidence']:.2f}" if entry["found"] else "not found"
            )
            colour = tuple(_COLOURS[(entry["label"] - 1) % len(_COLOURS)].tolist())
            note = ", cut off by the scan" if entry["cut_off"] else ""
            note += ", but for a doubtful fragment at the edge" if entry["withheld"] else ""
            pen.text((8, self.size + 4 + row * _LINE), f"{name}: {text}{note}", colour, font)
        return picture
