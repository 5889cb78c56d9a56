"""The rectangle of directions that turns a shell into a 2D image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

__all__ = ["DirectionGrid"]


@dataclass(frozen=True)
class DirectionGrid:
    """Unit vectors in world (RAS) axes: rows run from inferior to superior, columns round the superior axis.

    Args:
        polar: number of rows (the paper's M^p).
        azimuth: number of columns (M^a).
        equal_area: space the rows evenly in height, as the paper does, which leaves the poles coarse.
            Otherwise they are evenly spaced in angle.
    """

    polar: int
    azimuth: int
    equal_area: bool = False

    @lru_cache(maxsize=32)  # noqa: B019 - the grid is a small value, so keeping it alive costs nothing
    def vectors(self, device: torch.device | str = "cpu") -> Tensor:
        """Return the (polar, azimuth, 3) unit vectors. The tensor is shared: do not write to it."""
        with torch.inference_mode(False):
            rows = torch.arange(self.polar, dtype=torch.float64)
            if self.equal_area:
                elevation = torch.asin(2 * (rows + 1) / (self.polar + 1) - 1)
            else:
                elevation = (rows + 0.5) * math.pi / self.polar - math.pi / 2
            turn = torch.arange(self.azimuth, dtype=torch.float64) * 2 * math.pi / self.azimuth
            elevation, turn = torch.meshgrid(elevation, turn, indexing="ij")
            vectors = [turn.cos() * elevation.cos(), turn.sin() * elevation.cos(), elevation.sin()]
            return torch.stack(vectors, -1).to(device, torch.float32)

    def lookup(self, maps: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """Interpolate (N, C, polar, azimuth) maps at unit vectors given as three (N, M) parts. Returns (N, C, M)."""
        row = z * ((self.polar + 1) / self.polar) if self.equal_area else torch.asin(z.clamp(-1, 1)) * (2 / math.pi)
        column = torch.atan2(-y, -x) * (self.azimuth / (self.azimuth + 1) / math.pi)
        wrapped = torch.cat([maps, maps[..., :1]], -1)
        where = torch.stack([column, row], -1)[:, None]
        return functional.grid_sample(wrapped, where, padding_mode="border", align_corners=False)[:, :, 0]

    def resample(self, maps: Tensor, source: DirectionGrid) -> Tensor:
        """Carry (N, ...) maps laid out on ``source`` over to this grid."""
        parts = self.vectors(maps.device).view(1, -1, 3).expand(len(maps), -1, -1).unbind(-1)
        return source.lookup(maps[:, None], *parts).view(-1, self.polar, self.azimuth)
