"""The default X-ray network, for a frontal view with or without a lateral one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ebp.networks.compact_unet import CompactUNet, convolution
from monai_ebp.networks.depth_unet import DepthUNet, draw_logits, spread_loss
from monai_ebp.networks.unprojector import FilmCheck
from monai_ebp.projection.alignment import align_lateral, depth_in_chest
from monai_ebp.projection.impostors import KINDS

__all__ = ["Fused", "TwoViewUNet", "ViewFusion"]

_LAYERS, _PRODUCTS, _SOLID = 24, 12, 16
_CHEST_DEVIATIONS = 2.4  # in depth, from the middle of the structure to beyond its edge


@dataclass(frozen=True)
class Fused:
    """What two views give.

    Attributes:
        logits: (B, 1, depth, columns, rows) along the frontal view's rays.
        factors: Of their Gaussian, four times coarser.
        thickness: (B, 1, columns, rows) logits of the share of each lateral ray that lies in the structure.
        width_ratio: (B,) the lateral's width over the frontal's, by the structure's height in both.
    """

    logits: Tensor
    factors: Tensor
    thickness: Tensor
    width_ratio: Tensor


class ViewFusion(nn.Module):
    """Joins the 2D features of two views into 3D logits.

    The frontal features draw the structure in layers from its back to its front, and the lateral ones say at which
    depth each layer lies. A small 3D U-Net at a quarter of the size corrects the result.
    """

    def __init__(self, size: int, features: int, rank: int) -> None:
        super().__init__()
        self.frontal = nn.Conv2d(features, _LAYERS + _PRODUCTS + _SOLID, 1)
        self.lateral = nn.Conv2d(features, 2 + _PRODUCTS + _SOLID, 1)
        self.shrink = nn.Linear(64, _SOLID)
        levels = min(size.bit_length() - 3, 3)
        self.body = CompactUNet(3, [_SOLID, 32, 48][:levels], [2, 2, 2][:levels])
        self.grow, self.factors = nn.Linear(_SOLID, 64), nn.Linear(_SOLID, rank)
        nn.init.zeros_(self.grow.weight)

    def forward(self, frontal: Tensor, lateral: Tensor, frontal_thickness: Tensor, stated: Tensor) -> Fused:
        """The last two arguments are those of :func:`~monai_ebp.projection.alignment.align_lateral`."""
        layers, front_solid = self.frontal(frontal).split([_LAYERS + _PRODUCTS, _SOLID], dim=1)
        thickness, rest = self.lateral(lateral).float().split([1, 1 + _PRODUCTS + _SOLID], dim=1)
        thickness = 2 * thickness - 2
        share = thickness.detach().sigmoid()
        aligned, width_ratio = align_lateral(torch.cat([share, rest], dim=1), share[:, 0], frontal_thickness, stated)
        share, nudge, products, side_solid = aligned.split([1, 1, _PRODUCTS, _SOLID], dim=1)

        depth = (depth_in_chest(share.detach()[:, 0])[:, None] + 0.2 * nudge) / _CHEST_DEVIATIONS
        layer = (depth.clamp(-1, 1) + 1) * (_LAYERS - 1) / 2
        weights = F.relu(1 - (layer - torch.arange(_LAYERS, device=layer.device)[:, None, None]).abs())
        logits = 4 * torch.einsum("bkdr,bkcr->bdcr", torch.cat([weights, products / 4], dim=1), layers) - 2

        count, side = len(logits), logits.shape[-1] // 4
        blocks = logits.reshape(count, side, 4, side, 4, side, 4).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)
        solid = self.shrink(blocks.sigmoid()).movedim(-1, 1)
        solid = solid + F.avg_pool2d(front_solid, 4)[:, :, None] + F.avg_pool2d(side_solid, 4)[:, :, :, None]
        solid = self.body(solid.contiguous(memory_format=torch.channels_last_3d)).movedim(1, -1)
        blocks = (blocks + self.grow(solid)).unflatten(4, (4, 4, 4)).permute(0, 1, 4, 2, 5, 3, 6)
        factors = 0.2 * self.factors(solid.detach()).movedim(-1, 1)
        return Fused(blocks.reshape(logits.shape)[:, None], factors, thickness, width_ratio)


class TwoViewUNet(DepthUNet):
    """A `DepthUNet` with a lighter body, which reads lateral views too, and a `ViewFusion`.

    Args:
        size: The side of the output. Films are twice as large.
        width: The channels at the finest level.
        rank: The number of independent ways in which samples differ.
        two_view_error: As ``volume_error``, with both views.
        offsets: Taken from the logits of one view and of two in `unproject`, so that volumes have no bias. Both
            settings count only beside a ``volume_error``, which further training clears.
        shared: See :class:`~monai_ebp.networks.unprojector.Unprojector`.
    """

    def __init__(
        self,
        size: int = 64,
        width: int = 32,
        rank: int = 8,
        two_view_error: list[float] | None = None,
        offsets: Sequence[float] = (0.0, 0.0),
        **shared: Any,
    ) -> None:
        super().__init__(size, width, rank, **shared)
        if self.settings["volume_error"] is None:
            two_view_error, offsets = None, (0.0, 0.0)
        self.settings |= {"two_view_error": two_view_error, "offsets": list(offsets)}
        self.check, self.handedness = FilmCheck(len(KINDS)), FilmCheck(1)
        self.lateral_code = nn.Parameter(0.3 * torch.randn(width, 1, 1))
        self.fusion = ViewFusion(size, 2 * width, rank)
        self.field_features = nn.Conv2d(2 * width, 15, 1)
        self.field_edge = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(16, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def _make_body(self, width: int, levels: int) -> nn.Module:
        widths = [width * factor // 2 for factor in (2, 3, 4, 6, 8, 8, 8)[:levels]]
        body = CompactUNet(2, widths, (2, 3, 4, 4, 2, 2, 2)[:levels])
        return nn.Sequential(body, convolution(2, width, 2 * width, 1))

    def _encode(self, films: Tensor, laterals: Tensor) -> tuple[Tensor, ...]:
        """Both kinds pass together, so that batch norm sees one mixture."""
        inputs = torch.cat([self._embed(films), self._embed(laterals) + self.lateral_code])
        features = self.body(inputs.contiguous(memory_format=torch.channels_last))
        return tuple(features.split([len(films), len(laterals)]))

    def _fuse(self, features: Tensor, logits: Tensor, lateral_features: Tensor, stated: Tensor) -> Fused:
        return self.fusion(features, lateral_features, logits.detach()[:, 0].float().sigmoid().mean(1), stated)

    def _fields(self, features: Tensor, logits: Tensor) -> list[Tensor]:
        """The learned projection, and the same with its edge redrawn at the film's size."""
        coarse = self.projection(logits.sigmoid())
        edge = self.field_edge(torch.cat([self.field_features(features), coarse.detach().sigmoid()], dim=1))
        return [coarse, F.interpolate(coarse.detach(), scale_factor=2.0, mode="bilinear") + 2 * edge]

    def unmirrored(self, films: Tensor) -> Tensor:
        """(B,) logits that a frontal film has the heart on its right, or that a lateral one's patient faces left."""
        plain, mirrored = self.handedness(torch.cat([films, films.flip(2)]))[:, 0].chunk(2)
        return plain - mirrored

    def fit_views(
        self, films: Tensor, laterals: Tensor, stated: Tensor, targets: Tensor, real_films: Tensor
    ) -> tuple[Tensor, Fused, list[Tensor], dict[str, Tensor]]:
        """The training pass.

        Returns:
            The logits from one view; the result of both; the 2D logits of `real_films` or, if there are none, of
            `films`; and the network's own extra losses.
        """
        features, lateral_features = self._encode(torch.cat([films, real_films]), laterals)
        counts = [len(films), len(real_films)]
        logits, real_logits = self._mean_logits(features).split(counts)
        features, real_features = features.split(counts)
        fused = self._fuse(features, logits, lateral_features, stated)
        fields = self._fields(*((real_features, real_logits) if counts[1] else (features.detach(), logits.detach())))
        spread = spread_loss(logits, self._factors(features.detach()), targets)
        return logits, fused, fields, {"spread": spread + spread_loss(fused.logits, fused.factors, targets)}

    def unproject(
        self, film: Tensor, laterals: Tensor, stated: float, count: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, float]:
        """`sample` and `field` in one pass. ``laterals`` holds no view, or one whose patient faces left.

        Returns:
            The samples, the 2D logits, and `Fused.width_ratio`, which is NaN for one view.
        """
        features, lateral_features = self._encode(film, laterals)
        logits = self._mean_logits(features)
        field, offset = self._fields(features, logits)[-1], self.settings["offsets"][len(laterals)]
        if not len(laterals):
            return draw_logits(logits - offset, self._factors(features), count, generator), field, math.nan
        fused = self._fuse(features, logits, lateral_features, film.new_tensor([stated]))
        return draw_logits(fused.logits - offset, fused.factors, count, generator), field, float(fused.width_ratio)
