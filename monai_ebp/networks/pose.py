"""The network that checks a scan's header against the patient in it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.networks.compact_unet import CompactUNet, convolution
from monai_ebp.networks.locator import body_grid

__all__ = ["HEADINGS", "PoseNet"]

HEADINGS = torch.cat([torch.eye(3), -torch.eye(3)]).double()
"""The six ways that a patient's front or head can point."""

_SIDE = 32
_USUAL_VOXEL_MM = 12.0


class PoseNet(nn.Module):
    """Looks at the whole body in a cube that is scaled to fit it, so that it never sees the header's voxel size."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            convolution(3, 2, 16, 4, 2), convolution(3, 16, 32, 2, 2), CompactUNet(3, (32, 64), (2, 2))
        )
        self.top = nn.Sequential(convolution(3, 32, 64, 4, 2), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 16))

    @staticmethod
    def cube(image: Field) -> VoxelGrid:
        """Return the grid on which to look at a windowed scan."""
        low, high = body_grid(image).corners_world().aminmax(dim=0)
        side_mm = 1.3 * float((high - low).median())
        return VoxelGrid.covering((low + high) / 2 + torch.tensor([[-side_mm], [side_mm]]) / 2, side_mm / _SIDE)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Take (B, 2, 32, 32, 32) inputs as the locator's.

        Returns:
            (B, 6) logits for the heading of the front, and the same for the head; (B,) logits that left and right are
            exchanged, which mean something only if those two are in order; and the (B, 3) logarithms of the size in
            millimetres that the cube's voxels would have in an adult.
        """
        front, head, mirrored, size = self.top(self.layers(x)).float().split([6, 6, 1, 3], 1)
        return front, head, mirrored[:, 0], 0.3 * size + torch.tensor(_USUAL_VOXEL_MM).log()
