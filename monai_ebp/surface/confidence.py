"""How far to trust the shells of weights that have no detail network. Each measure is a Dice that needs no label."""

from __future__ import annotations

from statistics import geometric_mean

from monai_ebp.geometry.field import Field
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells

__all__ = ["expected_dice", "mutual_dice", "shell_agreement", "shell_confidence"]

_SKIN_MM = 2.0


def shell_agreement(shells: Shells, surface: Field, band_mm: float = 6.0) -> float:
    """Return the soft Dice between a mask and the votes of the shells that can see each voxel.

    A shell sees what lies inside it or at most ``band_mm`` behind it. Fewer than three shells show no agreement.
    """
    if len(shells) < 3:
        return 0.0
    shells = shells[:: len(shells) // 64 + 1]
    stride = max(round((surface.values.numel() / 12000) ** (1 / 3)), 1)
    sparse = surface[[slice(stride // 2, None, stride)] * 3]
    depth_mm = shells.depth_mm(sparse.grid.points_world(shells.radii_mm.device).view(-1, 3))
    support = (depth_mm > 0).sum(0) / (depth_mm > -band_mm).sum(0).clamp(min=1)
    inside = sparse.values.reshape(-1).to(support.device) > 0
    return float(2 * support[inside].sum() / (support.sum() + inside.sum()).clamp(min=1e-6))


def expected_dice(shells: Shells, surface: Field) -> float | None:
    """Return the Dice of a mask whose surface is off by the error that the network predicts, if it predicts one."""
    if shells.error_mm is None:
        return None
    head_on = shells.cosines()
    error_mm = float((shells.error_mm * head_on).sum() / head_on.sum())
    skin, inside = (int(part.count_nonzero()) for part in (surface.values.abs() < _SKIN_MM, surface.values > 0))
    area_per_volume = skin / (2 * _SKIN_MM) / max(inside, 1)
    return max(1 - error_mm * area_per_volume / 2, 0.0)


def mutual_dice(surface: Field, other: Field) -> float:
    """Return the Dice between the insides of two fields, on the grid of ``other``."""
    points = other.grid.points_world(other.values.device)[other.values > 0]
    shared = int(((surface.sample(points) > 0) & surface.grid.contains(points)).sum())
    own = int((surface.values > 0).count_nonzero()) * surface.grid.voxel_ml / other.grid.voxel_ml
    return min(2 * shared / max(own + len(points), 1), 1.0)


def shell_confidence(agreement: float, organ: OrganShells, surface: Field) -> float:
    """Return the geometric mean of the shells' ``agreement``, the expected Dice and the Dice with the coarse mask."""
    measures = [agreement, expected_dice(organ.shells, surface)]
    if organ.coarse is not None:  # the paper's model has no locator
        measures.append(mutual_dice(surface, organ.coarse))
    return 0.0 if 0 in measures else geometric_mean(each for each in measures if each is not None)
