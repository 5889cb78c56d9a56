"""The 3D network that outlines one structure in one box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import Lattice, sample_pooled
from monai_ebp.networks.compact_unet import CompactUNet, convolution
from monai_ebp.networks.locator import Locator

__all__ = ["ANY", "WIDE_WINDOW_HU", "ZoomInput", "ZoomNet"]

ANY = -1
"""In place of an organ's number: whatever the prompts point at."""
WIDE_WINDOW_HU = (-1000.0, 1500.0)
"""Lung and bone lie outside the organs' window, so a structure without a name is also seen through this one."""

_CLICK_VOXELS = 2.0
_SMALLEST_MM = 40.0


def _click_map(voxels: Tensor, like: Tensor) -> Tensor:
    """Return a Gaussian spot at each of (M, 3) positions."""
    if not len(voxels):
        return torch.zeros_like(like)
    i, j, k = (
        ((torch.arange(size).to(like) - place[:, None].to(like)) / _CLICK_VOXELS).square().mul(-0.5).exp()
        for size, place in zip(like.shape, voxels.T, strict=True)
    )
    return torch.einsum("mi,mj,mk->ijk", i, j, k).clamp_(max=1)


@dataclass(frozen=True, eq=False)
class ZoomInput:
    """All that the network is told of one box. Volumes are on the box's own grid.

    Args:
        seen: (3, X, Y, Z), from :meth:`ZoomNet.view`.
        spacing_mm: the size of the grid's voxels.
        organ: its number, or ``ANY``.
        mask: the structure as it is outlined so far.
        box: the voxels within the user's box.
        foreground: (F, 3) clicks inside the structure, in voxels.
        background: (B, 3) clicks outside it.
    """

    seen: Tensor
    spacing_mm: Sequence[float]
    organ: int = ANY
    mask: Tensor | None = None
    box: Tensor | None = None
    foreground: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    background: Tensor = field(default_factory=lambda: torch.zeros(0, 3))

    def mirrored(self) -> ZoomInput:
        """Return the input with its first axis reversed."""
        mask, box = (None if each is None else each.flip(0) for each in (self.mask, self.box))
        inside, outside = (
            torch.cat([self.seen.shape[1] - 1 - each[:, :1], each[:, 1:]], 1)
            for each in (self.foreground, self.background)
        )
        return ZoomInput(self.seen.flip(1), self.spacing_mm, self.organ, mask, box, inside, outside)

    def channels(self) -> Tensor:
        """Return the (7, X, Y, Z) input. The clicks come last."""
        scanned = self.seen[1]
        given = [torch.zeros_like(scanned) if each is None else each * scanned for each in (self.mask, self.box)]
        clicks = [3 * _click_map(each, scanned) for each in (self.foreground, self.background)]
        return torch.cat([self.seen, torch.stack([*given, *clicks])])


class ZoomNet(nn.Module):
    """A small U-Net on a box that is stretched to ``shape``, which answers boxes, clicks and rough masks."""

    def __init__(self, organs: int, shape: Sequence[int], widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.organs, self.shape = organs, tuple(shape)
        self.stem = convolution(3, 7, widths[0], 4, 2)
        self.code = nn.Linear(7 + organs, 2 * widths[0])
        self.body = CompactUNet(3, widths, depths)
        self.head = nn.ConvTranspose3d(widths[0], 1 + organs, 2, 2, bias=False)
        self.neighbours = nn.Conv3d(widths[0], 1 + organs, 1)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.code.weight[:, -organs:])

    def knows(self, organ: int) -> bool:
        """Whether the network has ever been trained with this organ's code."""
        return bool(self.code.weight[:, organ - self.organs].any())

    def frame(self, points_world: Tensor, margins_mm: Tensor | None = None) -> VoxelGrid:
        """Return the network's grid round (M, 3) points, with (2, 3) margins below and above them."""
        low, high = points_world.cpu().double().aminmax(dim=0)
        below, above = self.margin_mm(high - low).expand(2, 3) if margins_mm is None else margins_mm
        low, high = low - below, high + above
        spare = (_SMALLEST_MM - (high - low)).clamp(min=0) / 2
        low, high = low - spare, high + spare
        return VoxelGrid.covering(torch.stack([low, high]), ((high - low) / torch.tensor(self.shape)).tolist())

    @staticmethod
    def margin_mm(size_mm: Tensor) -> Tensor:
        """Return the usual margin round a structure of this size."""
        return 9 + 0.07 * size_mm

    @staticmethod
    def view(image: Field, wide: Field | None, lattice: Lattice, spacing_mm: Sequence[float]) -> Tensor:
        """Return the locator's two channels and, if ``wide`` is given, HU / 500, at a lattice."""
        seen = Locator.view(image, lattice, spacing_mm)
        if wide is None:
            return torch.cat([seen, torch.zeros_like(seen[:1])])
        return torch.cat([seen, ((2.5 * sample_pooled(wide, lattice, spacing_mm) + 0.5) * seen[1])[None]])

    def forward(self, inputs: Sequence[ZoomInput]) -> tuple[Tensor, Tensor]:
        """Return each structure's (B, X, Y, Z) logits, and (B, 1 + organs, ...) logits at half that size.

        The second label every organ in sight. They are only for training, which learns more from each box that way.
        """
        x = torch.stack([each.channels() for each in inputs]).contiguous(memory_format=torch.channels_last_3d)
        organ = torch.tensor([[each.organ == index for index in range(self.organs)] for each in inputs]).to(x)
        flags = [[each.organ == ANY, each.mask is None, each.box is None, not len(each.foreground)] for each in inputs]
        scale = (torch.tensor([each.spacing_mm for each in inputs]) / 2).log()
        gain, shift = self.code(torch.cat([scale.to(x), torch.tensor(flags).to(x), 2 * organ], 1)).chunk(2, 1)
        features = self.body(torch.addcmul(shift[..., None, None, None], self.stem(x), 1 + gain[..., None, None, None]))
        # Each box has the shared output kernel plus its organ's, so only one channel is ever computed.
        kernels = torch.einsum(
            "bo,coijk->bcijk", torch.cat([torch.ones_like(organ[:, :1]), organ], 1), self.head.weight
        )
        logits = torch.einsum("bcxyz,bcijk->bxiyjzk", features, kernels).reshape(len(x), *x.shape[2:])
        return logits - 1, self.neighbours(features)
