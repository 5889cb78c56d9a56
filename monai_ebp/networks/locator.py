"""The 3D network that labels every organ in sight: coarsely in a whole scan, or in detail in a part of it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ebp.geometry.distance import bounding_window
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import Lattice, sample_pooled
from monai_ebp.networks.compact_unet import CompactUNet, convolution

__all__ = ["Locator", "body_grid"]


def body_grid(image: Field, thick_mm: float = 0.0) -> VoxelGrid:
    """Return the voxels of a windowed scan round all that is denser than fat.

    What is not ``thick_mm`` from front to back, such as the table and the skin, does not count.
    """
    sparse = image[[slice(None, None, max(size // 64, 1)) for size in image.grid.shape]]
    dense = thick = sparse.values > -0.6
    for shift in range(1, round(thick_mm / sparse.grid.spacing_mm[1]) + 1):
        thick = thick & dense.roll(shift // 2 if shift % 2 == 0 else -(shift + 1) // 2, 1)
    body = sparse.grid[bounding_window(thick, (2, 2, 2)) or (slice(None),) * 3]
    return image.grid[image.grid.window(body.corners_world())]


class Locator(nn.Module):
    """Maps (B, 2, X, Y, Z) inputs from :meth:`view` to (B, 1 + organs, X, Y, Z) logits, background first.

    Nearly all the work is done at half the input's resolution or less, which keeps a whole scan to a fraction of a
    second. Each side of the input must divide by ``multiple``.
    """

    def __init__(self, organs: int, spacing_mm: Sequence[float], widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.spacing_mm = list(spacing_mm)
        self.multiple = 2 ** len(widths)
        head = nn.ConvTranspose3d(widths[0], organs + 1, 2, 2)
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor([3.0] + [0.0] * organs))
        self.layers = nn.Sequential(convolution(3, 2, widths[0], 4, 2), CompactUNet(3, widths, depths), head)

    @staticmethod
    def view(image: Field, lattice: Lattice, spacing_mm: float | Sequence[float]) -> Tensor:
        """Return the (2, X, Y, Z) input at a lattice: the image, and where it is scanned."""
        near = sample_pooled(image, lattice, spacing_mm)
        is_grid = isinstance(lattice, VoxelGrid)
        scanned = (image.grid.covers(lattice, near.device) if is_grid else image.grid.contains(lattice)).float()  # type: ignore[arg-type]
        return torch.stack([(near + 1) * scanned, scanned])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
