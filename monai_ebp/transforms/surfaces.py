"""The default way from shells to surfaces. Each transform maps one scan's ``list[OrganShells]`` to a new list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from monai.transforms import Transform

from monai_ebp.geometry.field import Field
from monai_ebp.shells.organ import OrganShells
from monai_ebp.surface.fusion import DepthFusion
from monai_ebp.surface.pieces import cut_at_clicks, main_pieces
from monai_ebp.transforms.on_keys import OnKeys

__all__ = ["FuseShells", "FuseShellsd", "TrimSurfaces", "TrimSurfacesd"]


class FuseShells(Transform):
    """Set each organ's surface by :class:`~monai_ebp.surface.fusion.DepthFusion`, whose arguments it takes by name."""

    def __init__(self, **settings: float) -> None:
        self.fusion = DepthFusion(**settings)

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return [replace(o, surface=self.fusion(o.shells, o.region, o.start) if len(o.shells) else None) for o in organs]


class FuseShellsd(OnKeys):
    """Dictionary form of :class:`FuseShells`."""

    transform_type = FuseShells


class TrimSurfaces(Transform):
    """Cut off the lobes that hold background clicks, then drop each organ's stray pieces."""

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return [o if o.surface is None else replace(o, surface=self._trim(o, o.surface)) for o in organs]

    @staticmethod
    def _trim(organ: OrganShells, surface: Field) -> Field | None:
        prompt = organ.prompt
        if len(prompt.background_world):
            surface = cut_at_clicks(surface, prompt.background_world, prompt.foreground_world)
        inside = surface.holding(surface.values > 0)
        kept = main_pieces(inside, prompt.foreground_world)
        return surface.holding(torch.where(kept, surface.values, -surface.values.abs())) if kept.any() else None


class TrimSurfacesd(OnKeys):
    """Dictionary form of :class:`TrimSurfaces`."""

    transform_type = TrimSurfaces
