"""Two measures of shells that need no label: whether they settle, and whether neighbours agree."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.metrics import Cumulative, Metric
from numpy.typing import NDArray

from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.overlap import neighbouring_pairs, shell_iou

__all__ = ["InterPivotDiceMetric", "ShellConvergenceMetric", "converged_share", "inter_pivot_dice", "shell_dice"]


def converged_share(steps_mm: torch.Tensor, threshold_mm: float = 0.4) -> float | None:
    """Return the share of shells whose last step was under `threshold_mm`, or None if there are none.

    Args:
        steps_mm: (T, N) mean absolute steps, NaN once a shell has been stopped.
        threshold_mm: the paper's is half a voxel.
    """
    if not steps_mm.numel():
        return None
    last = steps_mm.isfinite().sum(dim=0, keepdim=True) - 1
    return float((steps_mm.gather(0, last) < threshold_mm).float().mean())


def shell_dice(shells: Shells, pairs: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the Dice between the volumes inside each of the (E, 2) pairs of shells."""
    iou = shell_iou(shells, pairs)
    return 2 * iou / (1 + iou)


def inter_pivot_dice(shells: Shells, neighbours: int = 6) -> float | None:
    """Return the mean Dice between the shells of neighbouring pivots, or None if there are fewer than two."""
    if len(shells) < 2:
        return None
    return float(shell_dice(shells, neighbouring_pairs(shells.pivots_world, neighbours)).mean())


class _ShellMetric(Metric, Cumulative):
    """Accumulates one value for each organ, over calls and over ranks."""

    def measure(self, organ: OrganShells) -> float | None:
        raise NotImplementedError

    def __call__(self, organs: Sequence[OrganShells]) -> torch.Tensor:
        """Return and keep a value for each organ of one scan; NaN for an organ with too few shells."""
        values = torch.tensor([torch.nan if value is None else value for value in map(self.measure, organs)])
        self.extend(values)
        return values

    def aggregate(self) -> torch.Tensor:
        """Return the mean over the organs with a value since the last `reset`. `get_buffer` gives every one."""
        return self.get_buffer().nanmean()


class ShellConvergenceMetric(_ShellMetric):
    """`converged_share` as a MONAI metric, called with the inferer's `list[OrganShells]`."""

    def __init__(self, threshold_mm: float = 0.4) -> None:
        super().__init__()
        self.threshold_mm = threshold_mm

    def measure(self, organ: OrganShells) -> float | None:
        return converged_share(organ.steps_mm, self.threshold_mm)


class InterPivotDiceMetric(_ShellMetric):
    """`inter_pivot_dice` as a MONAI metric, called with the inferer's `list[OrganShells]`."""

    def __init__(self, neighbours: int = 6) -> None:
        super().__init__()
        self.neighbours = neighbours

    def measure(self, organ: OrganShells) -> float | None:
        return inter_pivot_dice(organ.shells, self.neighbours)
