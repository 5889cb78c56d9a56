"""What an X-ray network is trained to minimise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ebp.engines.film_batches import FilmBatch, FilmBatches
from monai_ebp.errors import InputError
from monai_ebp.networks.compact_unet import settle_norms
from monai_ebp.networks.two_view_unet import TwoViewUNet
from monai_ebp.networks.unprojector import Unprojector
from monai_ebp.projection.exposures import Misalignment, Variation
from monai_ebp.transforms.drr import RandDRRPaird

__all__ = ["UnprojectionObjective"]

_CHECK_WEIGHT, _SHADOW_WEIGHT, _THICKNESS_WEIGHT = 0.05, 0.1, 3.0


class UnprojectionObjective(nn.Module):
    """Renders a batch from prepared CT cases, and returns the losses of `network` on it.

    The learned projection is fitted to the real films' masks if there are any, and they then also teach the rest of
    the network. Otherwise it is fitted to the shadows of the rendered targets. A network built with
    ``reconstructs=True`` also redraws the real films, which is the paper's unsupervised domain adaptation.

    Args:
        network: Any of the X-ray networks.
        loss: Compares logits with the 3D targets.
        views: Patients rendered from each case of a step.
        variation: The ranges of pose and anatomy.
        appearance: The strength of the changes in appearance; 0 for none.
        real_films: Items from `LoadFilmd`, with or without a 2D ``"label"``.
        real_per_step: Real films in a step.
        adaptation_weight: The weight of the losses on real films.
        shadow_share: A ray is in a target's shadow if it crosses this share of the target's greatest thickness.
        replayed: Recent pairs that join each step in a new appearance, as rendering costs a small network's pass.
        pairs: Renders both views at twice the network's size, in millimetres of water, and their target from a prepared
            case; `RandDRRPaird` with `variation` by default.
    """

    def __init__(
        self,
        network: Unprojector,
        loss: nn.Module,
        views: int = 1,
        variation: Variation | None = None,
        appearance: float = 1.0,
        real_films: Sequence[Mapping[str, Any]] = (),
        real_per_step: int = 4,
        adaptation_weight: float = 0.5,
        shadow_share: float = 0.3,
        replayed: int = 0,
        pairs: RandDRRPaird | None = None,
    ) -> None:
        super().__init__()
        self.network, self.loss = network, loss
        self.adaptation_weight, self.shadow_share = adaptation_weight, shadow_share
        if network.settings["reconstructs"] and not len(real_films):
            raise InputError("domain adaptation needs real X-rays: set films_dir to a folder of them")
        pairs = pairs or RandDRRPaird(
            size=network.size, film_size=2 * network.size, variation=variation, appearance=None, lateral=Misalignment()
        )
        self.draw = FilmBatches(pairs, network.film_size, views, replayed, appearance, real_films, real_per_step)

    def forward(self, cases: Sequence[Mapping[Any, Any]], progress: float) -> dict[str, Tensor]:
        if isinstance(self.network, TwoViewUNet):
            settle_norms(self.network, progress)
        return self.losses(self.draw(cases))

    def losses(self, batch: FilmBatch) -> dict[str, Tensor]:
        """The networks' part of a step."""
        network, masked = self.network, batch.real_films[: len(batch.real_masks)]
        with torch.autocast("cuda", torch.bfloat16, enabled=batch.films.is_cuda):
            if isinstance(network, TwoViewUNet):
                logits, fused, fields, losses = network.fit_views(
                    batch.films, batch.laterals, batch.width_ratios, batch.targets, masked
                )
                losses["two_views"] = self.loss(fused.logits.float(), batch.targets)
                losses["thickness"] = _THICKNESS_WEIGHT * _flat_loss(fused.thickness, batch.lateral_thickness)
                sides = [network.unmirrored(batch.unmirrored), network.bows_left(batch.lateral_thickness)]
                losses["handedness"] = _CHECK_WEIGHT * F.softplus(-torch.cat(sides)).mean()
            else:
                logits, losses = network.fit(batch.films, batch.targets)
                fields = [network.field(masked) if len(masked) else network.projection(logits.detach().sigmoid())]
            losses["mask"] = self.loss(logits.float(), batch.targets)
            beliefs = network.check(batch.check_images)
            losses["check"] = _CHECK_WEIGHT * F.cross_entropy(
                beliefs, batch.check_kinds.clamp(max=beliefs.shape[1] - 1)
            )
            losses["projection"] = self._field_loss(fields, batch)
            if network.settings["reconstructs"]:
                redrawn = network.reconstruct(batch.real_films).float()
                wanted = F.adaptive_avg_pool2d(batch.real_films, network.size)
                losses["reconstruction"] = self.adaptation_weight * F.mse_loss(redrawn, wanted)
        return losses

    def _field_loss(self, fields: Sequence[Tensor], batch: FilmBatch) -> Tensor:
        masks, weight = batch.real_masks, self.adaptation_weight
        if not len(masks):
            thickness, weight = batch.targets.sum(2), _SHADOW_WEIGHT
            masks = (thickness > self.shadow_share * thickness.amax((2, 3), keepdim=True)).float()
        return weight * torch.stack([_flat_loss(field, masks) for field in fields]).sum()


def _flat_loss(logits: Tensor, shares: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, F.adaptive_avg_pool2d(shares, logits.shape[-1]))
