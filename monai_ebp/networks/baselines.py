"""The voxel-wise networks from MONAI that the benchmark sets beside EBP."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import UNet, VNet
from torch import Tensor, nn

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import pool, windowed_scan

__all__ = ["BoxUNet", "PaperVNet", "VoxelNet", "ZooUNet"]


class VoxelNet(nn.Module):
    """A 3D network that gives each organ's logit against the background. It trains from EBP's prepared cases.

    Args:
        organs: each name's value in label maps.
        patch: the size of the network's input.
        voxel_mm: the finest spacing kept of the scan.
        body: the network, whose first output channel is the background.
    """

    bundle = "baselines"
    needs_box = True
    window_hu = (-125.0, 250.0)
    spacing_mm: tuple[float, ...] | None = None
    """The voxel size that the network works at; None stretches each box to one patch."""
    step_mm = 4.0
    """How far from an organ's surface a prepared case holds distances."""

    def __init__(self, organs: dict[str, int], patch: Sequence[int], voxel_mm: float, body: nn.Module) -> None:
        super().__init__()
        self.organs, self.patch, self.body = organs, tuple(patch), body
        self.settings: dict[str, Any] = {"organs": organs, "patch": list(patch), "voxel_mm": voxel_mm}

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda and self.training):
            scores = self.body(x).float()
        return scores[:, 1:] - scores[:, :1]

    def view(self, scan: Tensor, voxel_to_world: Tensor) -> Field:
        """Return an (X, Y, Z) scan in HU, windowed to [-1, 1]."""
        return windowed_scan(scan, voxel_to_world, self.window_hu, self.settings["voxel_mm"])

    def look(self, image: Field, corners_world: Tensor) -> Field:
        """Return the part of a view between (M, 3) corners, on the grid that the network takes."""
        low, high = corners_world.double().aminmax(dim=0)
        spacing_mm = self.spacing_mm or ((high - low) / torch.tensor(self.patch)).tolist()
        grid = VoxelGrid.covering(torch.stack([low, high]), spacing_mm)
        near = pool(image[image.grid.window(grid.corners_world(), 5.0)], spacing_mm)
        return Field(near.sample(grid.points_world(image.values.device)), grid.voxel_to_world)


class BoxUNet(VoxelNet):
    """A small U-Net on an organ's box, stretched to a cube."""

    def __init__(self, organs: dict[str, int], patch: Sequence[int] = (48, 48, 48), voxel_mm: float = 1.6) -> None:
        body = UNet(3, 1, 1 + len(organs), (16, 32, 64, 128), (2, 2, 2), num_res_units=2, norm="batch")
        super().__init__(organs, patch, voxel_mm, body)


class ZooUNet(VoxelNet):
    """The network, spacing and window of the MONAI model zoo's ``spleen_ct_segmentation``, on the whole scan."""

    needs_box = False
    window_hu = (-57.0, 164.0)
    spacing_mm = (1.5, 1.5, 2.0)

    def __init__(self, organs: dict[str, int], patch: Sequence[int] = (96, 96, 96), voxel_mm: float = 1.5) -> None:
        body = UNet(3, 1, 1 + len(organs), (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch")
        super().__init__(organs, patch, voxel_mm, body)


class PaperVNet(VoxelNet):
    """VNet (Milletari et al., 2016) as the EBP paper runs it: fine patches of a box, with thick slices made thinner."""

    window_hu = (-125.0, 275.0)
    spacing_mm = (0.8, 0.8, 1.6)

    def __init__(self, organs: dict[str, int], patch: Sequence[int] = (128, 128, 64), voxel_mm: float = 0.8) -> None:
        super().__init__(organs, patch, voxel_mm, VNet(3, 1, 1 + len(organs)))
