"""The organs of a label map, and the landmarks that place the rest of the body round them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.data.painting.canvas import Canvas, Point, gaussian_resample, profile
from monai_ebp.errors import InputError

__all__ = ["BTCV_ORGANS", "Anatomy", "Organ"]

BTCV_ORGANS = (
    *("spleen", "right kidney", "left kidney", "gallbladder", "oesophagus", "liver", "stomach", "aorta"),
    *("vena cava", "portal vein", "pancreas", "right adrenal", "left adrenal"),
)
_LONG = ("oesophagus", "aorta", "vena cava")  # they run on beyond the abdomen


@dataclass
class Organ:
    """A boolean `mask` on its own small grid, with at least one empty voxel on every side."""

    mask: Tensor
    axes: list[Tensor]

    @classmethod
    def oval(cls, centre: Point, radii_mm: Point) -> Organ:
        reach = np.add(radii_mm, 6)
        grid = Canvas.of_air(centre - reach, centre + reach, (3, 3, 3), np.random.default_rng(0))
        return cls(grid.ellipsoid(centre, radii_mm) > 0, grid.axes)

    @cached_property
    def points(self) -> np.ndarray:
        """The centres (N, 3) of up to about 20,000 of its voxels."""
        index = self.mask.nonzero()
        index = index[:: len(index) // 20_000 + 1]
        return torch.stack([axis[index[:, i]] for i, axis in enumerate(self.axes)], dim=1).numpy()

    def on(self, canvas: Canvas) -> tuple[tuple[slice, ...], Tensor]:
        """The part of `canvas` round the organ, and its depth there, which is true near the surface only."""
        ends = np.array([(axis[0].item() - 4, axis[-1].item() + 4) for axis in self.axes])
        box = canvas.slices(*ends.T)
        sigma_mm = [max(1.3, 0.55 * float(axis[1] - axis[0])) for axis in self.axes]
        return box, 5 * (gaussian_resample(self.mask.float(), self.axes, canvas[box].axes, sigma_mm) - 0.5)


class Anatomy:
    """The organs of a label map (X, Y, Z) in RAS order, numbered from 1 as in `BTCV_ORGANS`.

    A map of the spleen alone gets ovals for its neighbours, so that there is a body to paint. `points` are what
    the wall must enclose: the organs, and the gutter beside the spine. `dome_mm` and `crest_mm` are the heights of
    the top of the liver and of the hip bones.
    """

    def __init__(self, labels: np.ndarray, spacing_mm: Point) -> None:
        self.organs: dict[str, Organ] = {}
        for value, (name, box) in enumerate(zip(BTCV_ORGANS, ndimage.find_objects(labels), strict=False), start=1):
            if box is not None:
                spans = zip(box, spacing_mm, strict=True)
                axes = [torch.arange(span.start - 1, span.stop + 1) * float(step) for span, step in spans]
                self.organs[name] = Organ(torch.from_numpy(np.pad(labels[box] == value, 1)), axes)
        if set(self.organs) == {"spleen"}:
            self._add_neighbours(labels.shape[0] * spacing_mm[0] / 2)
        if not {"liver", "aorta"} <= set(self.organs):
            raise InputError(f"a map needs the spleen alone, or a liver and an aorta; it has {list(self.organs)}")
        self.points = np.vstack([organ.points for name, organ in self.organs.items() if name not in _LONG])
        self.low_mm, self.high_mm = self.points.min(0), self.points.max(0)
        self.dome_mm = float(self.organs["liver"].points[:, 2].max())
        self.crest_mm = min(float(self.low_mm[2]) - 10, self.dome_mm - 220)
        aorta = self.organs["aorta"].points
        self.midline_mm = float(0.7 * (np.median(aorta[:, 0]) + 9) + 0.15 * (self.low_mm[0] + self.high_mm[0]))
        heights = np.linspace(self.crest_mm + 30, self.dome_mm, 8)
        gutters = self.spine_y(torch.from_numpy(heights)).numpy() - 36
        self.points = np.vstack([self.points[::3], np.c_[np.full(8, self.midline_mm + 45), gutters, heights]])
        self.low_mm[1] = self.points[:, 1].min()

    def spine_y(self, z: Tensor) -> Tensor:
        """How far forward the middle of the vertebral bodies lies at heights `z`: just behind the aorta."""
        aorta = self.organs["aorta"].points
        knots = np.linspace(aorta[:, 2].min(), min(aorta[:, 2].max(), self.dome_mm + 20), 8)
        weights = np.exp(-0.5 * ((aorta[:, 2] - knots[:, None]) / 15) ** 2) + 1e-12
        behind = weights @ aorta[:, 1] / weights.sum(1) - np.linspace(31, 24, 8)
        knots = np.r_[knots[0] - 150, knots[0] - 50, knots, knots[-1] + 80, knots[-1] + 200]
        return profile(z, knots, np.r_[behind[0] - 45, behind[0] - 3, behind, behind[-1] - 8, behind[-1] + 15])

    def _add_neighbours(self, midline_mm: float) -> None:
        spleen = self.organs["spleen"].points
        origin = np.array([midline_mm, spleen[:, 1].min(), spleen[:, 2].max()])
        ovals = {
            "liver": ((62, 90, -60), (72, 82, 75)),
            "stomach": ((-45, 125, -45), (42, 36, 45)),
            "aorta": ((-9, 68, -90), (12, 12, 150)),
            "right kidney": ((65, 38, -155), (27, 27, 52)),
            "left kidney": ((-62, 38, -135), (27, 27, 52)),
        }
        self.organs |= {name: Organ.oval(origin + offset, radii) for name, (offset, radii) in ovals.items()}
