"""Block averaging, which takes out the noise of fine voxels before shells and the locator sample them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from nibabel.orientations import io_orientation
from torch import Tensor

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid

__all__ = ["Lattice", "pool", "sample_pooled", "windowed_scan"]

Lattice = VoxelGrid | Tensor
"""A grid, or (X, Y, Z, 3) world points of one that has been bent, which take longer to read."""

_SLAB_VOXELS = 2**21


def _block_sizes(field: Field, spacing_mm: float | Sequence[float]) -> list[int]:
    wanted = torch.as_tensor(spacing_mm).expand(3).tolist()
    axes = zip(wanted, field.grid.spacing_mm, field.grid.shape, strict=True)
    return [min(max(int(target / spacing + 0.32), 1), size) for target, spacing, size in axes]


def _block_mean(values: Tensor, blocks: Sequence[int]) -> Tensor:
    for axis in sorted(range(3), key=values.stride, reverse=True):
        if blocks[axis] > 1:
            first, *others = values.unfold(axis, blocks[axis], blocks[axis]).unbind(-1)
            values = sum(others, first)
    return values / (blocks[0] * blocks[1] * blocks[2])


def _pooled_affine(field: Field, blocks: Sequence[int]) -> Tensor:
    placement = torch.diag(torch.tensor([*blocks, 1], dtype=torch.float64))
    placement[:3, 3] = (torch.tensor(blocks) - 1) / 2
    return field.voxel_to_world @ placement


def pool(field: Field, spacing_mm: float | Sequence[float]) -> Field:
    """Average whole blocks of voxels to come near ``spacing_mm``. Coarser axes are left alone."""
    blocks = _block_sizes(field, spacing_mm)
    return Field(_block_mean(field.values, blocks), _pooled_affine(field, blocks))


def sample_pooled(field: Field, lattice: Lattice, spacing_mm: float | Sequence[float]) -> Tensor:
    """Interpolate at a lattice whose points lie ``spacing_mm`` apart, after pooling to match."""
    if isinstance(lattice, VoxelGrid):
        return pool(field[field.grid.window(lattice.corners_world(), 20.0)], spacing_mm).on(lattice).values
    corners = lattice[[0, -1]][:, [0, -1]][:, :, [0, -1]].flatten(0, 2)
    return pool(field[field.grid.window(corners, 20.0)], spacing_mm).sample(lattice)


def windowed_scan(hounsfield: Tensor, voxel_to_world: Tensor, window_hu: Sequence[float], spacing_mm: float) -> Field:
    """Clip an (X, Y, Z) scan to a window, scale that to [-1, 1] and pool it, a slab at a time.

    The result's axes are the ones nearest to right, anterior and superior, and its blocks start from the left,
    posterior, inferior corner. So it is the same field however the file orders and flips its axes.
    """
    scan = Field(hounsfield, voxel_to_world)
    orientation = io_orientation(scan.voxel_to_world.numpy())
    flipped = [axis for axis in range(3) if orientation[axis, 1] < 0]
    blocks = _block_sizes(scan, spacing_mm)
    spare = [size % block for size, block in zip(scan.grid.shape, blocks, strict=True)]
    scan = scan[[slice(spare[a], None) if a in flipped else slice(scan.grid.shape[a] - spare[a]) for a in range(3)]]

    low, high = window_hu
    outer = max(range(3), key=scan.values.stride)
    thickness = blocks[outer] * max(_SLAB_VOXELS * scan.grid.shape[outer] // scan.values.numel() // blocks[outer], 1)
    # One order in memory gives later sums one rounding, which 8-bit convolutions would otherwise magnify.
    axes, shape = orientation[:, 0].argsort().tolist(), [n // b for n, b in zip(scan.grid.shape, blocks, strict=True)]
    values = torch.empty_permuted(shape, axes[::-1], dtype=torch.float32, device=hounsfield.device)
    sizes = [slab.shape[outer] // blocks[outer] for slab in scan.values.split(thickness, outer)]
    order = -1 if outer in flipped else 1
    targets = values.split(sizes[::order], outer)[::order]
    for slab, target in zip(scan.values.split(thickness, outer), targets, strict=True):
        pooled = _block_mean(slab.to(torch.float32, copy=True).clamp_(low, high), blocks).flip(flipped)
        torch.mul(pooled.sub_((low + high) / 2), 2 / (high - low), out=target)

    affine = _pooled_affine(scan, blocks)
    for axis in flipped:
        affine[:3, 3] += affine[:3, axis] * (values.shape[axis] - 1)
        affine[:3, axis] *= -1
    return Field(values.permute(axes), affine[:, [*axes, 3]])
