"""Digitally reconstructed radiographs (DRRs), and the move between a film's rays and a voxel grid."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.fans import mean_along_fans, upright_axis
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.siddon import mean_along_rays

__all__ = ["AIR_HU", "grid_points", "rays_to_grid", "render", "sample_volume"]

AIR_HU = -1000.0


def render(volume_hu: Tensor, voxel_to_world: Tensor, geometry: Geometry) -> Tensor:
    """Render a CT (X, Y, Z) as a film (columns, rows), on the volume's device.

    A pixel is the exact line integral of ``max(HU + 1000, 0) / 1000``: the millimetres of water that absorb as much.
    """
    voxel_to_world = voxel_to_world.double().cpu()
    corners = torch.cartesian_prod(*(torch.tensor([-1.0, count], dtype=torch.float64) for count in volume_hu.shape))
    depths_mm = apply_affine(torch.linalg.solve(geometry.camera_to_world, voxel_to_world), corners)[:, 2]
    source_mm = geometry.source_depth_mm  # nothing behind the source absorbs
    depths_mm = depths_mm.clamp(min=source_mm) if source_mm < 0 else depths_mm.clamp(max=source_mm)
    lines_world = geometry.ray_matrices(float(depths_mm.min()), float(depths_mm.max()))
    lines_voxel = (torch.linalg.inv(voxel_to_world) @ lines_world)[:, :3]
    lines = torch.cat([*lines_voxel, (lines_world[1] - lines_world[0])[:3] / -AIR_HU])
    lines = lines.to(volume_hu.device, non_blocking=True).T
    pixels = geometry.pixels(volume_hu.device)
    axis = None if volume_hu.is_cuda else upright_axis(lines_voxel)
    if axis is None:  # neighbours along a row share the most voxels, so they are walked one after another
        rays = (pixels.transpose(0, 1) @ lines[:, :6]).unflatten(-1, (2, 3))
        means = mean_along_rays(volume_hu, rays, AIR_HU).T
    else:
        means = mean_along_fans(volume_hu, lines_voxel, geometry.shape, axis, AIR_HU)
    return means * torch.linalg.vector_norm(pixels @ lines[:, 6:], dim=-1).float()


def sample_volume(volumes: Tensor, points_voxel: Tensor) -> Tensor:
    """Trilinear values of ``volumes`` (C, X, Y, Z) at voxel indices (A, B, D, 3), zero outside: (C, A, B, D)."""
    counts = points_voxel.new_tensor(volumes.shape[1:])
    grid = ((2 * points_voxel + 1) / counts - 1).flip(-1).to(volumes)
    return F.grid_sample(volumes[None], grid[None], align_corners=False)[0]


def grid_points(size: int, voxel_to_world: Tensor) -> Tensor:
    """The world position of every voxel of a cube: (size, size, size, 3)."""
    steps = torch.arange(size, dtype=torch.float32)
    return apply_affine(voxel_to_world, torch.stack(torch.meshgrid(steps, steps, steps, indexing="ij"), dim=-1))


def rays_to_grid(values: Tensor, geometry: Geometry) -> Tensor:
    """Resample (C, depth, columns, rows) along a square film's diverging rays onto ``geometry.grid_to_world``."""
    size = geometry.shape[0]
    steps = torch.arange(size, device=values.device) - (size - 1) / 2
    on_film = steps / geometry.spread(steps * geometry.pixel_mm)[:, None]  # each depth is the film, scaled
    weights = (1 - (on_film[..., None] - steps).abs()).clamp(min=0).to(values)
    return (weights @ values @ weights.mT).movedim(1, -1)
