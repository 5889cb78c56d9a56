"""Exact line integrals through a voxel grid (Siddon 1985, Jacobs et al. 1998), on the CPU and on CUDA."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

__all__ = ["clip_to_slab", "compiled", "enter_axis", "flatten_volume", "mean_along_rays", "run_in_threads"]

_RAYS_PER_TASK = 8192
_RAYS_PER_CUDA_BLOCK = 128


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile for the CPU on first use. The code is kept on disk if numba has a folder that it can write to."""
    options = {"nogil": True, "fastmath": {"contract", "nnan", "nsz"}, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install, and no writable home
        return numba.njit(**options)(function)


@register_jitable
def clip_to_slab(start: float, delta: float, count: int, enter: float, leave: float) -> tuple[float, float]:
    """Narrow [enter, leave] to where ``start + t * delta`` lies within ``count`` voxels whose faces are integers."""
    if delta == 0.0:
        return enter, (leave if 0.0 <= start < count else -1.0)
    first, last = -start / delta, (count - start) / delta
    return max(enter, min(first, last)), min(leave, max(first, last))


@register_jitable
def enter_axis(start: float, delta: float, count: int, enter: float, stride: int) -> tuple[int, int, float, float]:
    """Along one axis: the first voxel's offset, the offset's step, the next face's ``t`` and the ``t`` per voxel."""
    index = min(max(int(start + enter * delta), 0), count - 1)
    if delta == 0.0:
        return index * stride, 0, math.inf, math.inf
    if delta > 0.0:
        return index * stride, stride, (index + 1 - start) / delta, 1.0 / delta
    return index * stride, -stride, (index - start) / delta, -1.0 / delta


@register_jitable
def _walk(flat: Any, shape: Any, strides: Any, floor: float, rays: Any, ray: int) -> float:
    x, y, z = rays[ray, 0] + 0.5, rays[ray, 1] + 0.5, rays[ray, 2] + 0.5
    dx, dy, dz = rays[ray, 3] + 0.5 - x, rays[ray, 4] + 0.5 - y, rays[ray, 5] + 0.5 - z
    now, leave = clip_to_slab(x, dx, shape[0], 0.0, 1.0)
    now, leave = clip_to_slab(y, dy, shape[1], now, leave)
    now, leave = clip_to_slab(z, dz, shape[2], now, leave)
    leave -= 1e-11  # rounding must never carry the walk through the last face
    if not now < leave:
        return 0.0
    offset_x, step_x, next_x, per_x = enter_axis(x, dx, shape[0], now, strides[0])
    offset_y, step_y, next_y, per_y = enter_axis(y, dy, shape[1], now, strides[1])
    offset_z, step_z, next_z, per_z = enter_axis(z, dz, shape[2], now, strides[2])
    offset = offset_x + offset_y + offset_z
    total = 0.0
    while True:
        stop = min(next_z, leave)
        value = max(flat[numba.uint64(offset)] - floor, 0.0)
        while min(next_x, next_y) < stop:
            if next_x < next_y:
                total += (next_x - now) * value
                now, next_x, offset = next_x, next_x + per_x, offset + step_x
            else:
                total += (next_y - now) * value
                now, next_y, offset = next_y, next_y + per_y, offset + step_y
            value = max(flat[numba.uint64(offset)] - floor, 0.0)
        total += (stop - now) * value
        if stop >= leave:
            return total
        now, next_z, offset = stop, next_z + per_z, offset + step_z


@compiled
def _walk_on_cpu(flat: Any, shape: Any, strides: Any, floor: float, rays: Any, means: Any, first: int) -> None:
    for ray in range(first, min(first + _RAYS_PER_TASK, len(means))):
        means[ray] = _walk(flat, shape, strides, floor, rays, ray)


@functools.cache
def _cuda_kernel() -> Any:
    from numba import cuda

    @cuda.jit
    def kernel(flat: Any, shape: Any, strides: Any, floor: float, rays: Any, means: Any) -> None:
        ray: int = cuda.grid(1)  # type: ignore[call-arg]
        if ray < len(means):
            means[ray] = _walk(flat, shape, strides, floor, rays, ray)

    return kernel


def _walk_on_cuda(flat: Tensor, shape: Any, strides: Any, floor: float, rays: Tensor, means: Tensor) -> None:
    from numba import cuda

    with torch.cuda.device(flat.device):  # numba joins the context that torch has made current
        stream = cuda.external_stream(torch.cuda.current_stream(flat.device).cuda_stream)
        voxels, lines, out = (cuda.as_cuda_array(tensor, sync=False) for tensor in (flat, rays, means))
        blocks = max(math.ceil(len(means) / _RAYS_PER_CUDA_BLOCK), 128)  # numba warns about smaller grids
        _cuda_kernel()[blocks, _RAYS_PER_CUDA_BLOCK, stream](voxels, shape, strides, floor, lines, out)


@functools.cache
def _cuda_works(device: torch.device) -> bool:
    """Whether numba can compile and run the kernel there. Without `numba-cuda` and its toolkit, it cannot."""
    rays = torch.tensor([[-0.5, 0, 0, 0.5, 0, 0]], dtype=torch.float64, device=device)
    means = torch.zeros(1, device=device)
    try:
        _walk_on_cuda(torch.ones(1, device=device), (1, 1, 1), (1, 1, 1), 0.0, rays, means)
    except Exception as error:  # numba has a kind of error for each missing part
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        warnings.warn(f"rendering on the CPU, as numba cannot use {device} ({cause}); install numba-cuda", stacklevel=1)
        return False
    return True


def run_in_threads(task: Callable[[int], None], firsts: range) -> None:
    """Run a compiled loop on torch's number of threads. Unlike numba's own pool, this survives a loader's fork."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(task, firsts))


def flatten_volume(volume: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """The voxels in memory order, copied only if they have gaps, and each axis's stride in them."""
    order = np.argsort(volume.stride(), kind="stable")[::-1]
    dense = volume.detach().permute(*order.tolist()).contiguous()
    return dense.view(-1), dense.permute(*np.argsort(order).tolist()).stride()


def mean_along_rays(volume: Tensor, rays_voxel: Tensor, floor: float = 0.0) -> Tensor:
    """The exact mean of ``max(volume - floor, 0)`` along straight segments; outside the volume counts as zero.

    Args:
        volume: (X, Y, Z), taken as constant within each voxel.
        rays_voxel: (..., 2, 3) end points of the segments, in voxel indices, on the volume's device.
        floor: The value that does not absorb.

    Returns:
        (...) float32. Times a segment's length, it is the line integral.
    """
    if volume.is_cuda and not _cuda_works(volume.device):
        return mean_along_rays(volume.cpu(), rays_voxel.cpu(), floor).to(volume.device)
    flat, strides = flatten_volume(volume)
    rays = rays_voxel.reshape(-1, 6).double().contiguous()
    means = torch.empty(len(rays), dtype=torch.float32, device=flat.device)
    grid = (tuple(volume.shape), strides, float(floor))
    if flat.is_cuda:
        _walk_on_cuda(flat, *grid, rays, means)
    else:
        task = functools.partial(_walk_on_cpu, flat.numpy(), *grid, rays.numpy(), means.numpy())
        run_in_threads(task, range(0, len(rays), _RAYS_PER_TASK))
    return means.view(rays_voxel.shape[:-2])
