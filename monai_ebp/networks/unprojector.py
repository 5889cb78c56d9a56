"""What every network of the X-ray bundle shares."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ebp.errors import InputError

__all__ = ["FilmCheck", "LearnedProjection", "Unprojector"]


class LearnedProjection(nn.Module):
    """The paper's learned projection: probabilities (B, 1, depth, columns, rows) to the logits of a 2D mask.

    A reader's lung field leaves out the lung behind the heart and the diaphragm, so it is no plain silhouette.
    """

    def __init__(self, slabs: int = 8, width: int = 16) -> None:
        super().__init__()
        self.slabs = slabs
        layers: list[nn.Module] = []
        for channels, dilation in ((slabs, 1), (width, 2), (width, 4)):
            layers += [nn.Conv2d(channels, width, 3, padding=dilation, dilation=dilation), nn.LeakyReLU(0.1)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, probabilities: Tensor) -> Tensor:
        return 4 * self.layers(4 * probabilities[:, 0].unflatten(1, (self.slabs, -1)).mean(2))


class FilmCheck(nn.Module):
    """A small classifier: images (B, 1, columns, rows) to logits, as over the first of ``impostors.KINDS``."""

    def __init__(self, kinds: int = 6) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in ((1, 16), (16, 32), (32, 48), (48, 64)):
            layers += [nn.Conv2d(before, after, 4, 2, 1), nn.GroupNorm(4, after), nn.LeakyReLU(0.1)]
        last = nn.Linear(64 * 4 * 4, kinds)
        nn.init.zeros_(last.weight)
        last.bias.data[0] = 2.0  # until it has learnt otherwise, the check accepts
        self.layers = nn.Sequential(*layers, nn.Flatten(), last)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(F.adaptive_avg_pool2d(images, 64) - 0.5)


class Unprojector(nn.Module):
    """A network from films (B, 1, columns, rows) in [0, 1] to logits (B, 1, depth, columns, rows) along their rays.

    ``forward`` gives the one most likely answer, and is what an export holds.

    Args:
        settings: The subclass's own arguments, to be kept in the checkpoint.
        film_size: The side of the films that the network takes.
        features: The channels of :meth:`film_features`.
        size: The side of the output: 16, 32, 64, 128 and so on.
        structure: The name of what is segmented.
        target: How that is defined in a CT; see :class:`~monai_ebp.transforms.drr.SelectTarget`.
        reconstructs: Adds the head that domain adaptation trains to redraw real films.
        volume_error: How far the 90% interval of log volume reaches below and above the estimate, or one number for
            both; ``None`` if unknown.
    """

    bundle = "xray_unprojection"

    def __init__(
        self,
        settings: dict[str, Any],
        film_size: int,
        features: int,
        size: int,
        structure: str = "lung",
        target: str | list[float] = "label",
        reconstructs: bool = False,
        volume_error: float | list[float] | None = None,
    ) -> None:
        super().__init__()
        if size < 16 or size & (size - 1):
            raise InputError(f"size {size} is not one of 16, 32, 64, 128, ...")
        self.settings = {**settings, "size": size, "structure": structure, "target": target}
        self.settings |= {"reconstructs": reconstructs, "volume_error": volume_error}
        self.size, self.film_size = size, film_size
        self.projection = LearnedProjection()
        self.check = FilmCheck()
        self.redraw = nn.Conv2d(features, 1, 3, padding=1) if reconstructs else nn.Identity()

    def sample(self, film: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw ``count`` plausible answers for one film (1, 1, columns, rows). ``generator`` is one on the CPU."""
        raise NotImplementedError

    def field(self, films: Tensor) -> Tensor:
        """The logits of the 2D mask, (B, 1, columns, rows): the learned projection of the most likely answer."""
        return self.projection(self(films).sigmoid())

    def fit(self, films: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The training pass: the logits to compare with ``targets``, and the network's own extra losses."""
        return self(films), {}

    def film_features(self, films: Tensor) -> Tensor:
        """The last features before the output, flattened to (B, features, size, size)."""
        raise NotImplementedError

    def reconstruct(self, films: Tensor) -> Tensor:
        """Redraw films, at the output's size, with the weights that also segment: domain adaptation's second task."""
        return torch.sigmoid(self.redraw(self.film_features(films)))
