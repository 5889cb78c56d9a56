"""The default X-ray network, for a frontal view with or without a lateral one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ebp.networks.compact_unet import CompactUNet, convolution
from monai_ebp.networks.depth_unet import DepthUNet, draw_logits, spread_loss
from monai_ebp.networks.unprojector import FilmCheck
from monai_ebp.projection.alignment import align_lateral, bow, depth_in_chest
from monai_ebp.projection.impostors import KINDS

__all__ = ["Fused", "TwoViewUNet", "ViewFusion"]

_LAYERS, _PRODUCTS, _SOLID = 24, 12, 16
_CHEST_DEVIATIONS = 2.4  # in depth, from the middle of the structure to beyond its edge
_BOW_GAIN = 60.0
_SHIFTS = ((0, 0), (1, 1), (-1, 2), (2, -1))  # in voxels. Each meets the U-Net's strides in another phase


def _shifted(images: Tensor, direction: int, size: int) -> Tensor:
    """Move each of (shifts, ..., columns, rows) by its own of ``_SHIFTS``, on a grid of side ``size``."""
    side = images.shape[-1]
    places = (torch.arange(side) - direction * side // size * torch.tensor(_SHIFTS)[..., None]).clamp(0, side - 1)
    moves = zip(images, places.to(images.device), strict=True)
    return torch.stack([image.index_select(-2, columns).index_select(-1, rows) for image, (columns, rows) in moves])


def _in_layout(values: Tensor, layout: torch.memory_format) -> Tensor:
    """Lay ``values`` out anew, and give their gradient the old layout. Layers that mix two are several times slower."""
    if values.requires_grad:
        old = values.detach()
        values.register_hook(lambda gradient: torch.empty_like(old).copy_(gradient))
    return values.contiguous(memory_format=layout)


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

    def read_lateral(self, lateral: Tensor) -> tuple[Tensor, Tensor]:
        """`Fused.thickness`, and the other maps that are taken from a lateral view's features."""
        thickness, rest = self.lateral(lateral).float().split([1, 1 + _PRODUCTS + _SOLID], dim=1)
        return 2 * thickness - 2, rest

    def forward(self, frontal: Tensor, lateral: Tensor, frontal_thickness: Tensor, stated: Tensor) -> Fused:
        """The last two arguments are those of :func:`~monai_ebp.projection.alignment.align_lateral`."""
        layers, front_solid = self.frontal(frontal).split([_LAYERS + _PRODUCTS, _SOLID], dim=1)
        thickness, rest = self.read_lateral(lateral)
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
        self.bow_weight = nn.Parameter(torch.zeros(()))
        self.fusion = ViewFusion(size, 2 * width, rank)
        self.field_features = nn.Conv2d(2 * width, 15, 1)
        self.field_edge = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(16, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def _make_body(self, width: int, levels: int) -> nn.Module:
        widths = [width * factor // 2 for factor in (2, 3, 4, 6, 8, 8, 8)[:levels]]
        body = CompactUNet(2, widths, (2, 3, 4, 4, 2, 2, 2)[:levels])
        return nn.Sequential(body, convolution(2, width, 2 * width, 1))

    def _encode(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """The features of each batch; the last holds the laterals. They pass together, as one mixture for the norms."""
        inputs = torch.cat([self._embed(torch.cat(batches[:-1])), self._embed(batches[-1]) + self.lateral_code])
        unet, widen = self.body.children()
        features = widen(_in_layout(unet(_in_layout(inputs, torch.channels_last)), torch.contiguous_format))
        return tuple(features.split([len(batch) for batch in batches]))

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

    def bows_left(self, thickness: Tensor) -> Tensor:
        """(B,) logits that a patient faces left, from the structure's lateral ``thickness`` (B, 1, columns, rows)."""
        return _BOW_GAIN * self.bow_weight * bow(thickness[:, 0])

    def faces_left(self, lateral: Tensor) -> bool:
        """For one view. The classifier knows only a few patients' tissue, so the structure's shape has a say too."""
        features = self._encode(lateral[:0], torch.cat([lateral, lateral.flip(2)]))[1]
        plain, mirrored = self.fusion.read_lateral(features)[0].sigmoid().chunk(2)
        return bool(self.unmirrored(lateral) + self.bows_left(plain + mirrored.flip(2)) >= 0)

    def fit_views(
        self, films: Tensor, laterals: Tensor, stated: Tensor, targets: Tensor, real_films: Tensor
    ) -> tuple[Tensor, Fused, list[Tensor], dict[str, Tensor]]:
        """The training pass.

        Returns:
            The logits from one view; the result of both; the 2D logits of `real_films` or, if there are none, of
            `films`; and the network's own extra losses.
        """
        features, real_features, lateral_features = self._encode(films, real_films, laterals)
        logits = self._mean_logits(features)
        fused = self._fuse(features, logits, lateral_features, stated)
        if len(real_films):
            fields = self._fields(real_features, self._mean_logits(real_features))
        else:
            fields = self._fields(features.detach(), logits.detach())
        spread = spread_loss(logits, self._factors(features.detach()), targets)
        return logits, fused, fields, {"spread": spread + spread_loss(fused.logits, fused.factors, targets)}

    def unproject(
        self, film: Tensor, laterals: Tensor, stated: float, count: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Fused | None]:
        """`sample` and `field` in one pass. ``laterals`` holds no view, or one whose patient faces left.

        The logits are the mean over a few shifted copies of the views.

        Returns:
            The samples, the 2D logits, and what both views give, if there are two, with the unshifted copy first.
        """
        copies = [_shifted(view.expand(len(_SHIFTS), *view.shape), 1, self.size) for view in (film, laterals)]
        features, lateral_features = self._encode(*(each.flatten(0, 1) for each in copies))
        logits, fused = self._mean_logits(features), None
        field = self._fields(features, logits)[-1]
        if len(laterals):
            fused = self._fuse(features, logits, lateral_features, film.new_full((len(_SHIFTS),), stated))
        logits, factors = (fused.logits, fused.factors) if fused else (logits, self._factors(features))
        logits, field = (_shifted(each, -1, self.size).mean(0, keepdim=True) for each in (logits, field))
        samples = draw_logits(logits - self.settings["offsets"][len(laterals)], factors[:1], count, generator)
        return samples, field, fused
