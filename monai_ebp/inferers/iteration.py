"""Moving shells until they settle."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.threads import side_by_side
from monai_ebp.networks.boundary import StepModel
from monai_ebp.shells.shells import Shells

__all__ = ["ShellIteration"]

_RAYS_AT_ONCE = {"cpu": 2**14, "accelerator": 2**20}


@dataclass(frozen=True)
class ShellIteration:
    """Batched shell iteration (eq. 4). The network sees a fixed number of rays at a time, so memory is bounded.

    Args:
        steps: the most steps that a shell takes.
        converged_mm: a shell stops once its mean absolute step is under this.
        converged_share: or under this share of its mean radius.
        collapsed_mm: a shell is dropped once its mean radius is under this.
        consistency_samples: 3 or more estimate each step from that many jittered copies of the shell (eq. 6).
        consistency_mm: the standard deviation of that jitter.
        least_open_share: a shell is also dropped once a smaller share of its rays than this has any length.
        most_escaped_share: and once a greater share than this ends in the image but outside the bounds. Those are
            a box that holds the organ, so such a shell is filling one of its neighbours.
    """

    steps: int = 2
    converged_mm: float = 0.2
    collapsed_mm: float = 0.5
    consistency_samples: int = 0
    consistency_mm: float = 0.4
    least_open_share: float = 0.0
    most_escaped_share: float = 1.0
    converged_share: float = 0.0

    def __post_init__(self) -> None:
        if self.consistency_samples in (1, 2):
            raise ValueError(f"consistency_samples is {self.consistency_samples}; use 0, or 3 or more to fit a line")

    @torch.no_grad()
    def __call__(
        self, model: StepModel, image: Field, shells: Shells, organ: int = 0, bounds: VoxelGrid | None = None
    ) -> tuple[Shells, Tensor]:
        """Return the shells that did not collapse, and their (steps, N) mean absolute steps, NaN after converging.

        Rays stay within ``bounds``, by default the image's.
        """
        rays = _RAYS_AT_ONCE["cpu" if shells.radii_mm.is_cpu else "accelerator"]
        count = max(len(shells), 1)
        at_once = math.ceil(count / math.ceil(count / max(rays // (shells.grid.polar * shells.grid.azimuth), 1)))
        parts = (shells[first : first + at_once] for first in range(0, count, at_once))
        batches = side_by_side(lambda part: self._settle(model, image, part, organ, bounds or image.grid), parts)
        return Shells.concatenate([b[0] for b in batches if len(b[0])] or [shells[:0]]), torch.cat(
            [b[1] for b in batches], 1
        )

    def _settle(
        self, model: StepModel, image: Field, shells: Shells, organ: int, bounds: VoxelGrid
    ) -> tuple[Shells, Tensor]:
        radii_mm = shells.moved(shells.radii_mm.new_zeros(()), bounds).radii_mm
        shells, errors_mm = replace(shells, radii_mm=radii_mm), None
        history = radii_mm.new_full((self.steps, len(shells)), torch.nan)
        moving = torch.arange(len(shells), device=radii_mm.device)
        for step in range(self.steps):
            if not len(moving):
                break
            before = shells[moving]
            step_mm, error_mm = self._estimate(model, image, before, organ)
            after = before.moved(step_mm, bounds)
            radii_mm[moving] = after_mm = after.radii_mm
            if error_mm is not None:
                errors_mm = (torch.empty_like(radii_mm) if errors_mm is None else errors_mm).index_copy_(
                    0, moving, error_mm
                )
            history[step, moving] = change_mm = (after_mm - before.radii_mm).abs().mean((1, 2))
            least_mm = (self.converged_share * after_mm.mean((1, 2))).clamp_(min=self.converged_mm)
            moving = moving[(change_mm >= least_mm) & self._alive(after, image, bounds)]
        alive = self._alive(shells, image, bounds)
        return replace(shells, error_mm=errors_mm)[alive], history[:, alive]

    def _alive(self, shells: Shells, image: Field, bounds: VoxelGrid) -> Tensor:
        radii_mm = shells.radii_mm
        alive = (radii_mm.mean((1, 2)) >= self.collapsed_mm) & (radii_mm.sign().mean((1, 2)) >= self.least_open_share)
        if self.most_escaped_share < 1:
            ends = shells.ending_points()
            alive &= (image.grid.contains(ends) & ~bounds.contains(ends)).float().mean(
                (1, 2)
            ) <= self.most_escaped_share
        return alive

    def _estimate(self, model: StepModel, image: Field, shells: Shells, organ: int) -> tuple[Tensor, Tensor | None]:
        if not self.consistency_samples:
            return model.steps(image, shells, organ)
        # Near the boundary the step is linear in the jitter. Jitter with a mean of zero along each ray makes the
        # least-squares line's value at zero the mean of the steps.
        shape = (self.consistency_samples, 1, *shells.radii_mm.shape[1:])
        jitter = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(shells.radii_mm)
        jitter = (jitter - jitter.mean(0)) * self.consistency_mm
        copies = (replace(shells, radii_mm=(shells.radii_mm + shift).clamp(min=0)) for shift in jitter)
        steps, errors = zip(*(model.steps(image, copy, organ) for copy in copies), strict=True)
        return torch.stack(steps).mean(0), None if errors[0] is None else torch.stack(errors).mean(0)
