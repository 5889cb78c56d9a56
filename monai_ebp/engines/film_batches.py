"""The images of one training step of an X-ray network."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.engines.failures import plain_errors
from monai_ebp.projection.appearance import collimate, reframe, rescale, vary_appearance, veil
from monai_ebp.projection.impostors import draw_impostors
from monai_ebp.transforms.drr import RandDRRPaird

__all__ = ["FilmBatch", "FilmBatches"]

_CHECK_SIZE = 64
_KEPT_PAIRS = 128
_KEYS = ("image", "label", "lateral", "lateral_thickness", "width_ratio")
_REAL_APPEARANCE = 0.7  # real films already have a tone curve
_UNKNOWN_SCALE_SHARE = 0.1


@dataclass(frozen=True)
class FilmBatch:
    """One step's data; see `RandDRRPaird` for the first five.

    `real_films` and `real_masks` are empty without adaptation, and the first films have the masks. `unmirrored` holds
    small frontal and lateral films that are the right way round.
    """

    films: Tensor
    targets: Tensor
    laterals: Tensor
    lateral_thickness: Tensor
    width_ratios: Tensor
    real_films: Tensor
    real_masks: Tensor
    check_images: Tensor
    check_kinds: Tensor
    unmirrored: Tensor


class FilmBatches:
    """Makes a `FilmBatch` from prepared CT cases, on their device. The arguments are `UnprojectionObjective`'s."""

    def __init__(
        self,
        pairs: RandDRRPaird,
        film_size: int,
        views: int,
        replayed: int,
        appearance: float,
        real_films: Sequence[Mapping[str, Any]],
        real_per_step: int,
    ) -> None:
        self.pairs, self.film_size, self.views, self.replayed = pairs, film_size, views, replayed
        self.appearance, self.real_per_step = appearance, real_per_step
        self._recent: deque[list[Tensor]] = deque(maxlen=_KEPT_PAIRS)
        side = pairs.pair.film_size
        with plain_errors():
            films = [_shrink(real_films[index], side) for index in range(len(real_films))]
        films.sort(key=lambda film: not film[1].any())
        self._masked = sum(bool(film[1].any()) for film in films)
        self._real = torch.stack(films) if films else torch.zeros(0, 2, side, side)

    @torch.no_grad()
    def __call__(self, cases: Sequence[Mapping[Any, Any]]) -> FilmBatch:
        self.pairs.set_random_state(int(torch.randint(2**31, ())))
        pairs = [[pair[key] for key in _KEYS] for case in cases for pair in map(self.pairs, [case] * self.views)]
        if self.replayed:
            self._recent.extend(pairs)
            pairs += [self._recent[index] for index in torch.randint(len(self._recent), (self.replayed,)).tolist()]
        films, targets, laterals, thickness, ratios = map(torch.stack, zip(*pairs, strict=True))
        films, targets = collimate(self._vary(films, self.appearance), targets)
        laterals, thickness = collimate(self._vary(laterals, self.appearance), thickness)
        ratios = ratios.where(torch.rand_like(ratios) > _UNKNOWN_SCALE_SHARE, torch.nan)
        real_films, real_masks = self._draw_real(films.device)

        frontal, sides = (F.adaptive_avg_pool2d(x, _CHECK_SIZE) for x in (torch.cat([films, real_films]), laterals))
        each = max(len(frontal) // 4, 1)
        impostors, kinds = draw_impostors(frontal, sides[:each], [cases[i % len(cases)]["hu"] for i in range(each)])
        images = torch.cat([frontal, impostors])
        images = images.where(torch.rand_like(images[:, :, :1, :1]) < 0.5, images.flip(2))
        films, laterals, real_films = (F.adaptive_avg_pool2d(x, self.film_size) for x in (films, laterals, real_films))
        return FilmBatch(
            *(films, targets, laterals, thickness, ratios, real_films, real_masks),
            *(images, F.pad(kinds, (len(frontal), 0)), torch.cat([frontal[len(frontal) // 4 :], sides])),
        )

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
        films, masks = collimate(self._vary(veil(films, self.appearance), _REAL_APPEARANCE * self.appearance), masks)
        return films, masks[:masked]


def _shrink(item: Mapping[str, Any], side: int) -> Tensor:
    canvas = item["canvas"]
    mask = canvas.fit(item["label"]) if "label" in item else torch.zeros_like(canvas.image)
    return F.adaptive_avg_pool2d(torch.cat([canvas.image, mask]), side).half()
