"""Asking the zoom network for one structure, in frames that follow what it finds."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.inferers.scene import Scene
from monai_ebp.networks.zoom import ANY, ZoomInput, ZoomNet
from monai_ebp.shells.organ import Edit, Prompt
from monai_ebp.surface.edits import FAR_MM, click_edit, depth_on
from monai_ebp.surface.pieces import main_pieces, pieces_at

__all__ = ["Zoom", "extent_world", "logit_depth", "mask_depth"]

_FIRST_REACH_MM = 45.0
_EDIT_REACH_MM = 70.0
_OBEYED_MM = 2.5


def extent_world(surface: Field | None, level: float = 0.0) -> Tensor | None:
    """Return the (2, 3) lowest and highest world coordinates at which a field is above ``level``, if it is anywhere."""
    window = None if surface is None else bounding_window(surface.values > level)
    return (
        None if surface is None or window is None else torch.stack(surface.grid[window].corners_world().aminmax(dim=0))
    )


def logit_depth(logits: Field) -> Field:
    """Turn logits into about the signed distance to their zero level, in millimetres."""
    values = logits.values.clamp(-12, 12)
    squares = [
        torch.gradient(values, spacing=mm, dim=axis)[0].square_()
        for axis, mm in enumerate(logits.grid.spacing_mm)
        if values.shape[axis] > 1
    ]
    return logits.holding((values / sum(squares, values.new_tensor(0.1)).sqrt()).clamp_(-FAR_MM, FAR_MM))


def mask_depth(mask: Field) -> Field:
    """Return a surface that gives back exactly the voxels of a boolean field."""
    return mask.holding((mask.values.float() - 0.5).mul_(4))


@dataclass(frozen=True)
class Zoom:
    """The zoom network at work on one organ of a scene, or on ``ANY`` structure."""

    network: ZoomNet
    scene: Scene
    organ: int = ANY

    def look(self, frame: VoxelGrid, prompt: Prompt, mask: Field | None = None, mirrored: bool = False) -> Field:
        """Return the logits in one frame, less what lies beyond the scan. ``mask`` is a surface to start from.

        With ``mirrored``, the network sees the frame's mirror image, which is as good for a structure with no name.
        """
        scene, device = self.scene, self.scene.image.values.device
        seen = self.network.view(scene.image, scene.wide if self.organ == ANY else None, frame, frame.spacing_mm)
        to_voxels = torch.linalg.inv(frame.voxel_to_world)
        given = ZoomInput(
            seen,
            frame.spacing_mm,
            self.organ,
            None if mask is None else depth_on(mask, frame, device) > 0,
            None if prompt.box is None else prompt.box.covers(frame, device),
            *(
                apply_affine(to_voxels, c[frame.contains(c)])
                for c in (prompt.foreground_world, prompt.background_world)
            ),
        )
        logits = self.network([given.mirrored()])[0][0].flip(0) if mirrored else self.network([given])[0][0]
        logits = Field(torch.where(seen[1] > 0, logits, logits.clamp(max=-1)), frame.voxel_to_world)
        return logits[bounding_window(seen[1] > 0) or (slice(1),) * 3]

    def follow(self, extent: Tensor, prompt: Prompt, mask: Field | None = None, frames: int = 3) -> Field:
        """Return the logits round a (2, 3) extent, in a new frame as long as the structure does not fit the last."""
        frame, asked = self.network.frame(extent), prompt
        if prompt.box is None and mask is None and len(prompt.foreground_world):
            frame = self.network.frame(extent, torch.full((2, 3), _FIRST_REACH_MM, dtype=torch.float64))
        for remaining in reversed(range(frames)):
            seen = self.look(frame, asked, mask)
            logits = self._cleaned(seen, prompt)
            better = self._better_frame(frame, logits, prompt) if remaining else None
            if better is None and self.organ == ANY:
                again = self.look(frame, asked, mask, mirrored=True)
                return self._cleaned(seen.holding((seen.values + again.values) / 2), prompt)
            if better is None:
                return logits
            frame, asked = better, replace(prompt, box=None)
            if self.organ == ANY:
                mask = logit_depth(logits)
        raise ValueError(f"frames must be 1 or more, not {frames}")

    def from_mask(self, prompt: Prompt) -> Field:
        """Return the logits of the structure that the prompt's mask roughly outlines."""
        assert prompt.mask is not None
        rough = mask_depth(prompt.mask).to(self.scene.image.values.device)
        return self.follow(
            prompt.mask.grid.corners_world() if (extent := extent_world(rough)) is None else extent, prompt, rough, 1
        )

    @staticmethod
    def _cleaned(logits: Field, prompt: Prompt) -> Field:
        """Drop what lies outside the prompt's box, and minor pieces that nobody clicked."""
        inside = logits.values > 0
        if prompt.box is not None:
            inside &= prompt.box.widened(min(logits.grid.spacing_mm)).covers(logits.grid, inside.device)
        pieces = logits.holding(inside)
        kept = pieces_at(pieces, prompt.foreground_world) if len(prompt.foreground_world) else torch.zeros_like(inside)
        if prompt.box is not None or not kept.any():
            kept = kept | main_pieces(pieces, 0.1)
        return logits.holding(torch.where(kept, logits.values, -logits.values.abs()))

    def _better_frame(self, frame: VoxelGrid, logits: Field, prompt: Prompt) -> VoxelGrid | None:
        found = extent_world(logits)
        if found is None:
            return None
        limits, own = (
            torch.stack(g.corners_world().aminmax(dim=0)) for g in (prompt.box or self.scene.image.grid, frame)
        )
        outwards, spacing_mm = torch.tensor([[-1.0], [1.0]]), torch.tensor(frame.spacing_mm)
        cut = ((own - found) * outwards < 1.5 * spacing_mm) & ((limits - own) * outwards > spacing_mm)
        found = (found + cut * outwards * 0.4 * (own[1] - own[0])).clamp(limits[0], limits[1])
        better = self.network.frame(torch.cat([found, prompt.foreground_world.double()]))
        return better if cut.any() or better.voxel_ml < (0.2 if prompt.box else 0.45) * frame.voxel_ml else None

    def edits(self, surface: Field | None, prompt: Prompt) -> tuple[Edit, ...]:
        """Return what each click changes in a surface. Clicks that lie close together share a frame."""
        clicks = prompt.clicks_world.double()
        extent = extent_world(surface)
        whole = torch.stack(
            self.network.frame(clicks if extent is None else torch.cat([extent, clicks])).corners_world().aminmax(dim=0)
        )
        large = whole[1] - whole[0] > 2.6 * _EDIT_REACH_MM
        views: list[tuple[VoxelGrid, Field, Field]] = []
        edits = []
        for index, click in enumerate(clicks):
            adds = index < len(prompt.foreground_world)
            if (
                surface is not None
                and surface.grid.contains(click)
                and surface.sample(click) * (1 if adds else -1) > _OBEYED_MM
            ):
                continue
            view = next((v for v in views if v[0].widened(-0.4 * _EDIT_REACH_MM * large).contains(click)), None)
            if view is None:
                limits = torch.where(large, click + torch.tensor([[-_EDIT_REACH_MM], [_EDIT_REACH_MM]]), whole)
                view = self._proposal(self.network.frame(limits, torch.zeros(2, 3)), surface, prompt)
                views.append(view)
            edits.append(
                click_edit(*view[1:], click, adds, prompt.background_world if adds else prompt.foreground_world)
            )
        return tuple(edits)

    def _proposal(self, frame: VoxelGrid, surface: Field | None, prompt: Prompt) -> tuple[VoxelGrid, Field, Field]:
        near = [
            clicks[frame.contains(clicks)].numpy().tobytes()
            for clicks in (prompt.foreground_world, prompt.background_world)
        ]
        key = (self.organ, surface, frame.voxel_to_world.numpy().tobytes(), *near)
        if key not in self.scene.answers:
            proposal = logit_depth(self.look(frame, replace(prompt, box=None), surface))
            before = proposal.holding(depth_on(surface, proposal.grid, proposal.values.device))
            self.scene.answers[key] = frame, before, proposal
        return self.scene.answers[key]
