"""Depth fusion: each shell is a depth map seen from its pivot, and together they vote on a signed distance."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.shells.shells import Shells

__all__ = ["DepthFusion"]

_PAIRS_AT_ONCE = 2**18
_SURVEY_MM = 4.0
_SHORT_RAY_MM = 5.0


@dataclass(frozen=True)
class DepthFusion:
    """Fuse shells into a field that is positive inside the organ and, near its surface, a distance in millimetres.

    Args:
        band_mm: votes are truncated at this distance, and a shell says nothing of what lies further behind it.
        passing_weight: the weight of a ray far short of its end, against 1 at its end.
        doubt: the weight of a standing vote for "outside", which a stray ray cannot outvote alone.
    """

    band_mm: float = 4.0
    passing_weight: float = 0.2
    doubt: float = 0.05

    def __call__(self, shells: Shells, region: VoxelGrid, start: Field | None = None) -> Field:
        """Fuse on ``region``. Inside ``start``, the surface that the shells set out from, there is little doubt."""
        device = shells.radii_mm.device
        maps = self._maps(shells)

        # A survey on a sparse grid finds the few voxels that are near the surface.
        sparse = region[[slice(None, None, max(round(_SURVEY_MM / mm), 1)) for mm in region.spacing_mm]]
        survey = self._vote(shells, maps, sparse.points_world(device).view(-1, 3), start).view(sparse.shape)
        points = region.points_world(device)
        values = Field(survey, sparse.voxel_to_world).sample(points)
        near = values.abs() < 0.85 * self.band_mm
        values[near] = self._vote(shells, maps, points[near], start)
        return Field(values, region.voxel_to_world)

    def refine(self, shells: Shells, surface: Field, share: float) -> Field:
        """Move a signed-distance field ``share`` of the way to the shells, where they see its surface."""
        values = surface.values.clamp(-self.band_mm, self.band_mm)
        near = (values.abs() < self.band_mm).nonzero(as_tuple=True)
        points = apply_affine(surface.voxel_to_world, torch.stack(near, 1).float())
        if len(points):
            before = values[near]
            values[near] = before.lerp(self._vote(shells, self._maps(shells), points, standing=before), share)
        return surface.holding(values)

    @staticmethod
    def _maps(shells: Shells) -> Tensor:
        cosine = shells.cosines()
        weight = cosine.square() if shells.error_mm is None else cosine / (0.25 + shells.error_mm.square())
        return torch.stack([shells.radii_mm, cosine, weight], 1)

    def _vote(
        self,
        shells: Shells,
        maps: Tensor,
        points_world: Tensor,
        start: Field | None = None,
        standing: Tensor | None = None,
    ) -> Tensor:
        standing = torch.full_like(points_world[:, 0], -1) if standing is None else standing / self.band_mm
        doubt = torch.full_like(points_world[:, 0], self.doubt)
        if start is not None:
            doubt[start.sample(points_world) > 0] *= 0.02
        votes = []
        at_once = max(_PAIRS_AT_ONCE * (64 if maps.is_cuda else 1) // len(shells), 1)
        for points, against, vote in zip(
            *(each.split(at_once) for each in (points_world, doubt, standing)), strict=True
        ):
            seen, distance_mm = shells.facing(maps, points)
            radius_mm, cosine, weight = seen.unbind(1)
            depth = (radius_mm - distance_mm).mul_(cosine).div_(self.band_mm).clamp_(-1, 1)
            weight = (1 - depth.square()).add_(depth.clamp(min=0), alpha=self.passing_weight).mul_(weight)
            evidence = weight.sum(0)
            # Short rays lie closer together on the surface, so they count for more in placing it.
            weight.div_(radius_mm.square().add_(_SHORT_RAY_MM**2))
            mean_depth = (weight * depth).sum(0) / weight.sum(0).clamp(min=1e-20)
            votes.append((mean_depth * evidence + against * vote) / (evidence + against))
        return torch.cat(votes) * self.band_mm
