"""Going through thousands of shells' ending points in bounded memory."""

from collections.abc import Iterator

import torch

from monai_ebp.shells.shells import Shells

__all__ = ["ending_point_bounds", "shell_batches"]

_VALUES_PER_BATCH = 2**18  # small enough for a batch's temporaries to stay in the processor's cache


def shell_batches(shells: Shells, values_per_shell: int | None = None) -> Iterator[Shells]:
    """Split shells into batches, given how many values each will give rise to (one a ray by default)."""
    size = max(1, _VALUES_PER_BATCH // (values_per_shell or shells.radii_mm.shape[1:].numel()))
    return (shells[start : start + size] for start in range(0, len(shells), size))


def ending_point_bounds(shells: Shells) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the lowest and highest world coordinates, each (3,), of the ending points of one or more shells."""
    # Reducing over one axis at a time is many times quicker than over a last axis of length 3.
    extremes = torch.stack(
        [
            torch.stack([points.amin(dim=0).amin(dim=0), points.amax(dim=0).amax(dim=0)])
            for points in (batch.ending_points().flatten(0, 1) for batch in shell_batches(shells))
        ]
    )
    return extremes[:, 0].amin(dim=0), extremes[:, 1].amax(dim=0)
