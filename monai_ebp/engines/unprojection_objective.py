"""What an X-ray network is trained to minimise."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.networks.unprojector import Unprojector
from monai_ebp.projection.appearance import collimate, draw_impostors, reframe, rescale, vary_appearance
from monai_ebp.projection.pairs import Variation, draw_rays, render_films
from monai_ebp.transforms.drr import RandDRRPaird

__all__ = ["FilmBatch", "UnprojectionObjective"]

_CHECK_SIZE = 64
_KEPT_PAIRS = 128
_REAL_APPEARANCE = 0.4  # real films already have a tone curve


@dataclass(frozen=True)
class FilmBatch:
    """One step's data. `real_films` and `real_masks` are empty without adaptation; the first films have the masks."""

    films: Tensor
    targets: Tensor
    real_films: Tensor
    real_masks: Tensor
    check_images: Tensor
    check_kinds: Tensor


class UnprojectionObjective(nn.Module):
    """Renders a batch from prepared CT cases, and returns the losses of `network` on it.

    The learned projection is fitted to the real films' masks if there are any, and they then also teach the rest of
    the network. Otherwise it is fitted to the shadows of the rendered targets. A network built with
    ``reconstructs=True`` also redraws the real films, which is the paper's unsupervised domain adaptation.

    Args:
        network: Any of the X-ray networks.
        loss: Compares logits with the 3D targets.
        views: Films rendered from each case of a step.
        variation: The ranges of pose and anatomy.
        appearance: The strength of the changes in appearance; 0 for none.
        real_films: Items from `LoadFilmd`, with or without a 2D ``"label"``.
        real_per_step: Real films in a step.
        adaptation_weight: The weight of the losses on real films.
        shadow_share: A ray is in a target's shadow if it crosses this share of the target's greatest thickness.
        replayed: Recent pairs that join each step in a new appearance, as rendering costs a small network's pass.
        pairs: Renders a film of twice the network's size, in millimetres of water, and its target from a prepared case;
            `RandDRRPaird` with `variation` by default.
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
        self.network, self.loss, self.views = network, loss, views
        self.variation, self.appearance = variation or Variation(), appearance
        self.real_per_step, self.adaptation_weight, self.shadow_share = real_per_step, adaptation_weight, shadow_share
        self.replayed = replayed
        self.pairs = pairs or RandDRRPaird(
            size=network.size, film_size=2 * network.size, variation=variation, appearance=None
        )
        self._recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=_KEPT_PAIRS)
        with plain_errors():
            films = [self._shrink(real_films[index]) for index in range(len(real_films))]
        if network.settings["reconstructs"] and not films:
            raise InputError("domain adaptation needs real X-rays: set films_dir to a folder of them")
        films.sort(key=lambda film: not film[1].any())
        self._masked = sum(bool(film[1].any()) for film in films)
        self._real = torch.stack(films) if films else torch.zeros(0, 2, 2 * network.size, 2 * network.size)

    def _shrink(self, item: Mapping[str, Any]) -> Tensor:
        canvas = item["canvas"]
        mask = canvas.fit(item["label"]) if "label" in item else torch.zeros_like(canvas.image)
        return F.adaptive_avg_pool2d(torch.cat([canvas.image, mask]), 2 * self.network.size).half()

    def forward(self, cases: Sequence[Mapping[Any, Any]], progress: float) -> dict[str, Tensor]:
        return self.losses(self.draw(cases))

    @torch.no_grad()
    def draw(self, cases: Sequence[Mapping[Any, Any]]) -> FilmBatch:
        """Make one step's data, on the cases' device."""
        size, device, variation = self.network.size, cases[0]["hu"].device, self.variation
        self.pairs.set_random_state(int(torch.randint(2**31, ())))
        pairs = [self.pairs(case) for case in cases for _ in range(self.views)]
        films, targets = self._with_replays(*(torch.stack([pair[key] for pair in pairs]) for key in ("image", "label")))
        side_rays = draw_rays(max(len(films) // 8, 1), _CHECK_SIZE, variation, device, "lateral")
        laterals = self._vary(render_films(cases[0], side_rays, variation.extend), self.appearance)
        films, targets = collimate(self._vary(films, self.appearance), targets)
        real_films, real_masks = self._draw_real(device)
        frontal = F.adaptive_avg_pool2d(torch.cat([films, real_films]), _CHECK_SIZE)
        impostors, kinds = draw_impostors(
            frontal, laterals, [cases[index % len(cases)]["hu"] for index in range(2 * len(laterals))]
        )
        return FilmBatch(
            F.avg_pool2d(films, 2 * size // self.network.film_size),
            targets,
            F.avg_pool2d(real_films, 2 * size // self.network.film_size),
            real_masks,
            torch.cat([frontal, impostors]),
            F.pad(kinds, (len(frontal), 0)),
        )

    def _with_replays(self, films: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not self.replayed:
            return films, targets
        self._recent.extend(zip(films.split(1), targets.half().split(1), strict=True))
        drawn = torch.randint(len(self._recent), (self.replayed,)).tolist()
        old_films, old_targets = zip(*(self._recent[index] for index in drawn), strict=True)
        return torch.cat([films, *old_films]), torch.cat([targets, *old_targets])

    @staticmethod
    def _vary(films: Tensor, strength: float) -> Tensor:
        return vary_appearance(films, strength) if strength else rescale(films)

    def _draw_real(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """If only some films have masks, half of the drawn ones do."""
        real = self._real = self._real.to(device)
        if len(real) == 0:
            return real[:, :1], real[:, :1]
        masked = 0 if self._masked == 0 else -(-self.real_per_step // (1 if self._masked == len(real) else 2))
        chosen = torch.randint(len(real), (self.real_per_step,), device=device)
        chosen[:masked] = torch.randint(max(self._masked, 1), (masked,), device=device)
        films, masks = reframe(real[chosen].float()).chunk(2, dim=1)
        return self._vary(films, _REAL_APPEARANCE * self.appearance), F.avg_pool2d(masks, 2)[:masked]

    def losses(self, batch: FilmBatch) -> dict[str, Tensor]:
        """The networks' part of a step."""
        network, flat_loss = self.network, F.binary_cross_entropy_with_logits
        with torch.autocast("cuda", torch.bfloat16, enabled=batch.films.is_cuda):
            logits, losses = network.fit(batch.films, batch.targets)
            losses["mask"] = self.loss(logits.float(), batch.targets)
            losses["check"] = 0.05 * F.cross_entropy(network.check(batch.check_images), batch.check_kinds)
            if len(batch.real_masks):
                projected = network.projection(network(batch.real_films[: len(batch.real_masks)]).sigmoid())
                losses["projection"] = self.adaptation_weight * flat_loss(projected, batch.real_masks)
            else:
                thickness = batch.targets.sum(2)
                shadows = thickness > self.shadow_share * thickness.amax((2, 3), keepdim=True)
                losses["projection"] = 0.1 * flat_loss(network.projection(logits.detach().sigmoid()), shadows.float())
            if network.settings["reconstructs"]:
                redrawn = network.reconstruct(batch.real_films).float()
                wanted = F.adaptive_avg_pool2d(batch.real_films, network.size)
                losses["reconstruction"] = self.adaptation_weight * F.mse_loss(redrawn, wanted)
        return losses
