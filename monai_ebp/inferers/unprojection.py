"""Draw plausible 3D answers for a film."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from monai.inferers import Inferer
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.projection.impostors import KINDS

__all__ = ["Unprojection", "UnprojectionInferer"]

_LEAST_BELIEF = 0.5  # that an image is a frontal film; the check sees as many films as impostors in training
_MOST_SAMPLES = 1024


@dataclass(frozen=True)
class Unprojection:
    """What a network makes of one film.

    Attributes:
        structure: The name of what was segmented.
        samples: (samples, depth, columns, rows) probabilities along the film's rays.
        projection: (columns, rows) logits of the 2D mask: the learned projection of the most likely answer.
        volume_error: Half the width of the calibrated 90% interval of log volume, if the network has one.
    """

    structure: str
    samples: Tensor
    projection: Tensor
    volume_error: float | None


class UnprojectionInferer(Inferer):
    """Turns films (B, 1, side, side) in [0, 1] into one `Unprojection` each, and refuses what is no frontal film.

    Args:
        samples: How many answers to draw.
        seed: The same film and seed give the same samples. The caller's random numbers are left as they were.
        check: False unprojects any image, for scoring films that are known to be frontal.
    """

    def __init__(self, samples: int = 32, seed: int = 0, check: bool = True) -> None:
        if not isinstance(samples, int) or not 0 < samples <= _MOST_SAMPLES:
            raise InputError(f"samples {samples!r} is not a whole number from 1 to {_MOST_SAMPLES}")
        self.samples, self.seed, self.check = samples, seed, check

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Unprojection]:
        name = getattr(inputs, "meta", {}).get("filename_or_obj", "the image")
        films = F.adaptive_avg_pool2d(inputs.as_subclass(Tensor), network.film_size)
        return [self._unproject(film, network, name) for film in films.split(1)]

    def _unproject(self, film: Tensor, network: Any, name: str) -> Unprojection:
        if self.check and (belief := network.check(film)[0].softmax(0))[0] < _LEAST_BELIEF:
            raise InputError(f"{name}: is not a frontal chest film: it looks like {KINDS[belief.argmax()]}")
        with torch.random.fork_rng([film.device] if film.is_cuda else []):
            torch.manual_seed(self.seed)
            samples = network.sample(film, self.samples).sigmoid()
        projection = network.projection(network(film).sigmoid())  # as in training; a mean of samples is blurrier
        settings = network.settings
        return Unprojection(settings["structure"], samples[:, 0], projection[0, 0], settings["volume_error"])
