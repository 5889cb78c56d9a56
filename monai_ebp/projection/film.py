"""A radiograph as it was read, and the square canvas on which a network sees it."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.render import rays_to_grid

__all__ = ["Canvas", "Film", "LateralView"]

_CANVAS_PIXELS = 256
_SMALLEST_SIDE = 32
_FLAT = 0.015  # of the film's range of grey: a border that varies less holds no anatomy
_STROKE, _LETTERED = 0.08, 0.3  # the most of a margin's line that one stroke takes up, and that all lettering does
_PROBES = 192  # pixels of a line that are looked at, at least
_USUAL_FIELD_MM = 384.0


@dataclass(frozen=True)
class Film:
    """One radiograph, with bones bright.

    Attributes:
        name: What error messages call it.
        stored: (columns, rows) float32, in the order of the file.
        pixel_mm: The pixel size in the patient along both stored axes; ``None`` if it is unknown.
        scale_note: Where the pixel size came from, or why there is none.
        transposed: Whether the stored axes must be exchanged to stand the patient upright.
        flips: The axes to reverse after that, so that the head is at the top and the patient's left on the right.
        source_depth_mm: See :class:`~monai_ebp.projection.geometry.Geometry`.
        centre_to_world: The pose of the upright film's centre. Only a rendered film has one of its own.
        view: ``"frontal"`` or ``"lateral"``, if the file says so.
        patient: A digest that tells patients apart; empty if the file names none.
        may_be_negative: The file contradicts itself on whether bones are bright.
    """

    name: str
    stored: Tensor
    pixel_mm: tuple[float, float] | None = None
    scale_note: str = "the file gives no pixel size"
    transposed: bool = False
    flips: tuple[int, ...] = ()
    source_depth_mm: float = Geometry.source_depth_mm
    centre_to_world: Tensor = field(default_factory=lambda: Geometry.from_view().camera_to_world)
    view: str | None = None
    patient: str = ""
    may_be_negative: bool = False

    def upright(self, pixels: Tensor) -> Tensor:
        """Turn (columns, rows) pixels from the file's order to the way a film is read."""
        return (pixels.T if self.transposed else pixels).flip(self.flips)

    def as_stored(self, pixels: Tensor) -> Tensor:
        """The inverse of :meth:`upright`."""
        return pixels.flip(self.flips).T if self.transposed else pixels.flip(self.flips)


@dataclass(frozen=True)
class LateralView:
    """What is known of a lateral film beside its pixels.

    Attributes:
        name: What error messages call it.
        width_ratio: The width of its canvas over that of the frontal one; NaN without both pixel sizes.
        stated: Its file says that it is a lateral view.
    """

    name: str = "the lateral view"
    width_ratio: float = math.nan
    stated: bool = False


class Canvas:
    """A film without its blank borders, scaled to fit a square with its aspect ratio kept, and padded with black.

    Attributes:
        image: (1, 256, 256) in [0, 1].
        window: The part of ``image`` that the film covers.
    """

    def __init__(self, film: Film) -> None:
        self.film = film
        pixels = film.upright(film.stored)
        self._shape = pixels.shape
        self._box = _exposed_box(pixels)
        exposed = pixels[self._box]
        if min(exposed.shape) < _SMALLEST_SIDE:
            raise InputError(
                f"{film.name}: is blank, or shows less than {_SMALLEST_SIDE} pixels across: no chest X-ray"
            )
        self._pixel_mm = torch.tensor(film.pixel_mm or (1.0, 1.0), dtype=torch.float64).flip([0] * film.transposed)
        sides = self._pixel_mm * torch.tensor(exposed.shape)
        self._field = float(sides.max())
        margins = ((1 - sides / self._field) * _CANVAS_PIXELS / 2).round().clamp(max=_CANVAS_PIXELS / 2 - 1).int()
        self.window = tuple(slice(margin, _CANVAS_PIXELS - margin) for margin in margins.tolist())
        self.image = self.fit(film.stored)
        shown = self.image[0][self.window]
        low, high = shown.quantile(shown.new_tensor([0.002, 0.998]))
        if high <= low:
            raise InputError(f"{film.name}: is nearly blank: no chest X-ray")
        shown.sub_(low).div_(high - low).clamp_(0, 1)
        if film.may_be_negative and _is_negative(shown):
            shown.neg_().add_(1)

    @property
    def field_mm(self) -> float | None:
        """The canvas's side in the patient, if the film has a pixel size."""
        return self._field if self.film.pixel_mm else None

    def with_film(self, film: Film) -> Canvas:
        """The same picture, for a film that differs only in what is known of it."""
        other = copy.copy(self)
        other.film = film
        return other

    def fit(self, stored: Tensor) -> Tensor:
        """Bring anything on the file's pixel grid, such as a mask, onto the canvas: (1, 256, 256)."""
        canvas = torch.zeros(1, _CANVAS_PIXELS, _CANVAS_PIXELS)
        canvas[0][self.window] = _resize(self.film.upright(stored)[self._box].float(), canvas[0][self.window].shape)
        return canvas

    def restore(self, logits: Tensor) -> Tensor:
        """The mask on the file's own pixel grid of square 2D ``logits`` of any size."""
        mask = torch.zeros(self._shape, dtype=torch.bool)
        mask[self._box] = _resize(_resize(logits, self.image.shape[1:])[self.window], mask[self._box].shape) > 0
        return self.film.as_stored(mask)

    def field(self, logits: Tensor) -> Tensor:
        """The mask (256, 256) on the canvas of square 2D ``logits`` of any size."""
        return (_resize(logits, self.image.shape[1:]) > 0) & (self.coverage(_CANVAS_PIXELS) > 0)

    def place(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Move (C, depth, columns, rows) along the film's rays onto a cube in RAS order; returns it with its affine."""
        size = values.shape[-1]
        geometry = self.geometry(size)
        placed = rays_to_grid(values * (self.coverage(size) >= 0.5).to(values), geometry)
        ras_to_grid = torch.tensor([[-1, 0, 0, size - 1], [0, 0, -1, size - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
        return placed.flip(1, 2).transpose(2, 3).cpu(), geometry.grid_to_world @ ras_to_grid.double()

    def volumes_ml(self, masks: Tensor) -> Tensor:
        """The volume of each of (C, depth, columns, rows) masks along the film's rays."""
        size = masks.shape[-1]
        return self.geometry(size).volumes_ml(masks.cpu() & (self.coverage(size) >= 0.5))

    def coverage(self, size: int) -> Tensor:
        """The share of each pixel that the film covers, on a canvas of side ``size``."""
        covered = torch.zeros_like(self.image)
        covered[0][self.window] = 1.0
        return F.adaptive_avg_pool2d(covered, size)[0]

    def geometry(self, size: int) -> Geometry:
        """The geometry of the canvas at ``size`` pixels. Without a pixel size, its unit is one such pixel."""
        film = self.film
        if film.pixel_mm is None:
            return Geometry(film.centre_to_world, (size, size), 1.0, film.source_depth_mm * size / _USUAL_FIELD_MM)
        middle = [(part.start + part.stop - count) / 2 for part, count in zip(self._box, self._shape, strict=True)]
        pose = film.centre_to_world.clone()
        pose[:3, 3] = apply_affine(pose, F.pad(torch.tensor(middle) * self._pixel_mm, (0, 1)))
        return Geometry(pose, (size, size), self._field / size, film.source_depth_mm)


def _resize(pixels: Tensor, shape: torch.Size) -> Tensor:
    return F.interpolate(pixels[None, None], shape, mode="bilinear", antialias=True)[0, 0]


def _is_negative(upright: Tensor) -> bool:
    """In either view the heart and the abdomen, low in the middle, are brighter than the upper chest."""
    blocks = F.adaptive_avg_pool2d(upright[None], 10)[0]
    return bool(blocks[4:6, 6:9].mean() < blocks[2:8, 2:5].mean())


def _exposed_box(pixels: Tensor) -> tuple[slice, slice]:
    """The picture without its margins, of whatever shade, and without the lettering in them."""
    box = [slice(0, count) for count in pixels.shape]
    for axis in (0, 1) * 3:  # a frame may hide a border of another shade
        grey = pixels[box[0], box[1]].movedim(axis, 0).numpy()
        grey = grey[:, :: max(grey.shape[1] // _PROBES, 1)]
        lines = np.abs(grey - np.sort(grey)[:, grey.shape[1] // 2, None]) > _FLAT * np.ptp(grey)
        lettered = lines.mean(1) < np.minimum(np.diff(lines).sum(1) / 2 * _STROKE, _LETTERED)
        lettered &= ~lines[:, [0, -1]].any(1)  # what reaches the end of a line is the outline of something larger
        runs = np.flatnonzero(np.diff(lines.any(1) & ~lettered, prepend=False, append=False)).reshape(-1, 2)
        if len(runs) == 0:
            return slice(0, 0), slice(0, 0)
        lengths = runs[:, 1] - runs[:, 0]
        runs = runs[lengths >= lengths.max() / 4] + box[axis].start
        box[axis] = slice(int(runs[0, 0]), int(runs[-1, 1]))
    return box[0], box[1]
