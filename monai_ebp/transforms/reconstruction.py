"""The EBP paper's way from shells to a surface: min-cut, kernel density, alpha shape.

Each transform maps the `list[OrganShells]` that the inferer returns for one scan to a new list.
"""

from collections.abc import Sequence
from dataclasses import replace

from monai.transforms import Transform

from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.shells.organ import OrganShells
from monai_ebp.surface.alpha_shape import alpha_solid
from monai_ebp.surface.kde import ending_point_density
from monai_ebp.surface.min_cut import inner_shells
from monai_ebp.transforms.on_keys import OnKeys

__all__ = [
    "FillAlphaShape",
    "FillAlphaShaped",
    "KeepDensePoints",
    "KeepDensePointsd",
    "KeepInnerShells",
    "KeepInnerShellsd",
]


def _positive(name: str, value: float) -> None:
    if not value > 0:
        raise InputError(f"{name} must be above 0, got {value}.")


class KeepInnerShells(Transform):
    """Drop the shells of outer pivots by a minimum cut of the shell-IoU graph.

    See `monai_ebp.surface.min_cut.inner_shells` for the method and the arguments.
    """

    def __init__(self, neighbours: int = 12, samples: int = 8192, inner_cost: float = 0.2) -> None:
        for name, value in (("neighbours", neighbours), ("samples", samples), ("inner_cost", inner_cost)):
            _positive(name, value)
        self.neighbours, self.samples, self.inner_cost = neighbours, samples, inner_cost

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return [self._cut(organ) for organ in organs]

    def _cut(self, organ: OrganShells) -> OrganShells:
        inner = inner_shells(organ.shells, self.neighbours, self.samples, self.inner_cost)
        return replace(organ, shells=organ.shells[inner], steps_mm=organ.steps_mm[:, inner])


class KeepDensePoints(Transform):
    """Set each organ's `surface` to a field that is positive where its ending points are dense.

    That is a hollow band round the boundary, for `FillAlphaShape` to close and fill.

    Args:
        bandwidth_mm: the Epanechnikov kernel's radius and the lattice's spacing; the paper's is one voxel.
        min_log_likelihood: the least natural log of the probability per lattice cell that is kept.
        min_share: replaces that threshold by one that follows the number of points and the organ's size: this share
            of the density at the average ending point.
    """

    def __init__(
        self, bandwidth_mm: float = 0.8, min_log_likelihood: float = -14.0, min_share: float | None = None
    ) -> None:
        if min_share is not None:
            _positive("min_share", min_share)
        _positive("bandwidth_mm", bandwidth_mm)
        self.bandwidth_mm, self.min_log_likelihood, self.min_share = bandwidth_mm, min_log_likelihood, min_share

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return [replace(organ, surface=self._band(organ) if len(organ.shells) else None) for organ in organs]

    def _band(self, organ: OrganShells) -> Field:
        density = ending_point_density(organ.shells, self.bandwidth_mm)
        least = self.min_log_likelihood
        if self.min_share is not None and density.values.any():
            least = float((self.min_share * density.values.square().sum() / density.values.sum()).log())
        return density.holding((density.values.log() - least).clamp(min=-1))


class FillAlphaShape(Transform):
    """Replace each organ's `surface`, as `KeepDensePoints` leaves it, by its filled and thinned alpha shape.

    See `monai_ebp.surface.alpha_shape.alpha_solid` for the arguments.
    """

    def __init__(self, alpha_mm: float = 4.0, thinning_mm: float = 0.8) -> None:
        _positive("alpha_mm", alpha_mm)
        self.alpha_mm, self.thinning_mm = alpha_mm, thinning_mm

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return [self._fill(organ) for organ in organs]

    def _fill(self, organ: OrganShells) -> OrganShells:
        if organ.surface is not None:
            return replace(organ, surface=alpha_solid(organ.surface, self.alpha_mm, self.thinning_mm))
        if len(organ.shells):
            raise InputError(f"The shells of {organ.name} have no boundary points: apply KeepDensePoints first.")
        return organ


class KeepInnerShellsd(OnKeys):
    """Dictionary form of `KeepInnerShells`, whose arguments it takes by name."""

    transform_type = KeepInnerShells


class KeepDensePointsd(OnKeys):
    """Dictionary form of `KeepDensePoints`, whose arguments it takes by name."""

    transform_type = KeepDensePoints


class FillAlphaShaped(OnKeys):
    """Dictionary form of `FillAlphaShape`, whose arguments it takes by name."""

    transform_type = FillAlphaShape
