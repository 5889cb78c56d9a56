"""Draw plausible 3D answers for a frontal X-ray, with or without a lateral one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from monai.inferers import Inferer
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.networks.two_view_unet import TwoViewUNet
from monai_ebp.projection.film import LateralView
from monai_ebp.projection.impostors import FRONTAL, HALF, KINDS, LATERAL

__all__ = ["Unprojection", "UnprojectionInferer"]

_LEAST_BELIEF = 0.5  # that an image is a frontal film
_LEAST_LATERAL_BELIEF = 0.05  # the check has seen only rendered lateral views, so it is given less say
_MIRRORED_LOGIT = -3.0
_DOUBTFUL_HEIGHTS, _OTHER_HEIGHTS = 0.15, 0.25  # differences in log height between the views
_SHADOW_LOGIT = -2.0  # of the share of a lateral ray in the structure: about 45 mm of a chest
_MOST_SAMPLES = 1024


@dataclass(frozen=True)
class Unprojection:
    """What a network makes of one examination.

    Attributes:
        structure: The name of what was segmented.
        samples: (samples, depth, columns, rows) probabilities along the frontal film's rays.
        projection: (columns, rows) logits of the 2D mask: the learned projection of the most likely answer.
        volume_error: How far the calibrated 90% interval of log volume reaches below and above, if there is one.
        mirrored: The heart lies on the film's left.
        notes: Doubts about the lateral view.
        lateral_projection: (columns, rows) logits of the structure's shadow on the lateral view, if there is one.
    """

    structure: str
    samples: Tensor
    projection: Tensor
    volume_error: float | list[float] | None
    mirrored: bool = False
    notes: tuple[str, ...] = ()
    lateral_projection: Tensor | None = None


class UnprojectionInferer(Inferer):
    """Turns films (B, 1, side, side) in [0, 1] into one `Unprojection` each, and refuses what is no frontal film.

    A second channel is the lateral view, which the `LateralView` in ``meta["lateral"]`` describes.

    Args:
        samples: How many answers to draw.
        seed: The same film and seed give the same samples. No other random numbers are touched.
        check: False unprojects any image, for scoring films that are known to be good.
    """

    def __init__(self, samples: int = 32, seed: int = 0, check: bool = True) -> None:
        if not isinstance(samples, int) or not 0 < samples <= _MOST_SAMPLES:
            raise InputError(f"samples {samples!r} is not a whole number from 1 to {_MOST_SAMPLES}")
        self.samples, self.seed, self.check = samples, seed, check

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Unprojection]:
        meta = getattr(inputs, "meta", {})
        name, side = meta.get("filename_or_obj", "the image"), meta.get("lateral", LateralView())
        views = F.adaptive_avg_pool2d(inputs.as_subclass(Tensor), network.film_size)
        return [self._unproject(each[:1, None], each[1:, None], network, name, side) for each in views]

    def _unproject(self, film: Tensor, lateral: Tensor, network: Any, name: str, side: LateralView) -> Unprojection:
        if self.check:
            _check_frontal(film, network, name)
        generator, settings = torch.Generator().manual_seed(self.seed), network.settings
        if not isinstance(network, TwoViewUNet):
            if len(lateral):
                raise InputError(f"{side.name}: these weights take no lateral view; leave it out")
            samples = network.sample(film, self.samples, generator).sigmoid()[:, 0]
            return Unprojection(settings["structure"], samples, network.field(film)[0, 0], settings["volume_error"])

        mirrored = self.check and float(network.unmirrored(film)) < _MIRRORED_LOGIT
        faces_right = len(lateral) > 0 and not network.faces_left(lateral)
        film, lateral = film.flip(2) if mirrored else film, lateral.flip(2) if faces_right else lateral
        logits, field, fused = network.unproject(film, lateral, side.width_ratio, self.samples, generator)
        samples, field = logits.sigmoid_()[:, 0], field[0, 0]
        if mirrored:
            samples, field = samples.flip(2), field.flip(0)
        result = Unprojection(settings["structure"], samples, field, settings["volume_error"], mirrored)
        if fused is None:
            return result
        heights = side.width_ratio / float(fused.width_ratio.mean())
        notes = (*_check_lateral(lateral, network, side), *_check_heights(heights, name, side)) if self.check else ()
        error = settings["volume_error" if notes else "two_view_error"]  # a doubtful view narrows nothing
        shadow = fused.thickness[0, 0].flip([0] * faces_right) - _SHADOW_LOGIT
        return replace(result, volume_error=error, notes=notes, lateral_projection=shadow)


def _check_frontal(film: Tensor, network: Any, name: str) -> None:
    belief = network.check(film)[0].softmax(0)
    if belief[FRONTAL] < _LEAST_BELIEF:
        kind = 1 + int(belief[1:].argmax())
        advice = "; give the frontal one, with this as lateral" if kind == LATERAL else ""
        raise InputError(f"{name}: is not a frontal chest X-ray: it looks like {KINDS[kind]}{advice}")


def _check_lateral(lateral: Tensor, network: Any, side: LateralView) -> list[str]:
    belief = network.check(lateral)[0].softmax(0)
    kind = int(belief.argmax())
    if belief[LATERAL] >= _LEAST_LATERAL_BELIEF:
        return []
    if side.stated or kind == HALF:
        return [f"The lateral view looks like {KINDS[kind]}: look at the preview."]
    raise InputError(f"{side.name}: is not a lateral chest X-ray: it looks like {KINDS[kind]}")


def _check_heights(ratio: float, name: str, side: LateralView) -> list[str]:
    """`ratio` is the structure's height in the lateral view over that in the frontal one; NaN without pixel sizes."""
    fact = f"the chest is {ratio:.2f} times as high in the lateral view as in the frontal one"
    if abs(math.log(ratio)) > _OTHER_HEIGHTS:
        raise InputError(f"{name}: does not match {side.name}: {fact}; check the patient and both pixel sizes")
    if abs(math.log(ratio)) > _DOUBTFUL_HEIGHTS:
        return [f"The views may not match: {fact}."]
    return []
