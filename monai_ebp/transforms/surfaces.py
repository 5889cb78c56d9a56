"""The default way from shells to surfaces. Each transform maps one scan's ``list[OrganShells]`` to a new list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch
from monai.transforms import Transform

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.threads import side_by_side
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.edits import FAR_MM, apply_edits
from monai_ebp.surface.fusion import DepthFusion
from monai_ebp.surface.pieces import main_pieces
from monai_ebp.transforms.on_keys import OnKeys

__all__ = ["FuseShells", "FuseShellsd", "TrimSurfaces", "TrimSurfacesd"]

# A further click hands over the same shells, and so the same surface, which need not be worked out again.
_fused: WeakKeyDictionary[Shells, tuple[object, Field]] = WeakKeyDictionary()
_trimmed: WeakKeyDictionary[Field, Field] = WeakKeyDictionary()


class FuseShells(Transform):
    """Set each organ's surface by :class:`~monai_ebp.surface.fusion.DepthFusion`, whose arguments it takes by name."""

    def __init__(self, **settings: float) -> None:
        self.fusion = DepthFusion(**settings)

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return side_by_side(lambda organ: replace(organ, surface=self._fuse(organ)), organs)

    def _fuse(self, organ: OrganShells) -> Field | None:
        if not len(organ.shells):
            return organ.zoomed
        shells, given = organ.shells, (self.fusion, organ.region, organ.start, organ.zoomed, organ.shell_share)
        if shells not in _fused or _fused[shells][0] != given:
            if organ.zoomed is None:
                _fused[shells] = given, self.fusion(shells, organ.region, organ.start)
            else:
                _fused[shells] = given, self.fusion.refine(shells, organ.zoomed, organ.shell_share)
        return _fused[shells][1]


class FuseShellsd(OnKeys):
    """Dictionary form of :class:`FuseShells`."""

    transform_type = FuseShells


class TrimSurfaces(Transform):
    """Drop the stray pieces that shells left, then add and take away what the clicks ask for."""

    def __call__(self, organs: Sequence[OrganShells]) -> list[OrganShells]:
        return side_by_side(lambda organ: replace(organ, surface=self._trim(organ)), organs)

    @staticmethod
    def _trim(organ: OrganShells) -> Field | None:
        surface = organ.surface
        if surface is not None and len(organ.shells):
            if surface not in _trimmed:
                kept = main_pieces(surface.holding(surface.values > 0), 0.25 if organ.zoomed is None else 0.05)
                _trimmed[surface] = surface.holding(torch.where(kept, surface.values, -surface.values.abs()))
            surface = _trimmed[surface]
        if surface is None and organ.edits:
            first = organ.edits[0].depth_mm
            surface = first.holding(torch.full_like(first.values, -FAR_MM))
        return apply_edits(surface, organ.edits) if surface is not None and organ.edits else surface


class TrimSurfacesd(OnKeys):
    """Dictionary form of :class:`TrimSurfaces`."""

    transform_type = TrimSurfaces
