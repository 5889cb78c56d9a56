"""Exact line integrals for a film that stands upright in the voxel grid, several times faster than ray by ray.

When the film's rows are stacked along one voxel axis, all rays of a column cross the same voxels of every slice. That
path is walked once. Running sums along it then give any ray's share of a slice as a difference of two values.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_ebp.projection.siddon import clip_to_slab, compiled, enter_axis, flatten_volume, run_in_threads

__all__ = ["mean_along_fans", "upright_axis"]

_COLUMNS = 64  # paths summed side by side, so that they share cache lines
_compiled = functools.partial(compiled, error_model="numpy")


@_compiled
def _trace_paths(shape: Any, strides: Any, lines: Any, first: int) -> tuple[Any, Any, int]:
    """Per step and column: the voxel's offset in a slice, and the ``t`` at which the step starts."""
    limit = shape[0] + shape[1] + 2
    offsets = np.zeros((limit, _COLUMNS), np.uint32)
    times = np.zeros((limit + 1, _COLUMNS))
    longest = 0
    for lane in range(_COLUMNS):
        column = first + lane
        x, y = lines[0, 0, 0] * column + lines[0, 0, 2], lines[0, 1, 0] * column + lines[0, 1, 2]
        dx, dy = lines[1, 0, 0] * column + lines[1, 0, 2] - x, lines[1, 1, 0] * column + lines[1, 1, 2] - y
        now, leave = clip_to_slab(x, dx, shape[0], 0.0, 1.0)
        now, leave = clip_to_slab(y, dy, shape[1], now, leave)
        leave -= 1e-11
        if not now < leave:
            continue
        offset_x, step_x, next_x, per_x = enter_axis(x, dx, shape[0], now, strides[0])
        offset_y, step_y, next_y, per_y = enter_axis(y, dy, shape[1], now, strides[1])
        step = 0
        while now < leave:
            offsets[step, lane], times[step, lane] = offset_x + offset_y, now
            if next_x < next_y:
                now, next_x, offset_x = max(now, next_x), next_x + per_x, offset_x + step_x
            else:
                now, next_y, offset_y = max(now, next_y), next_y + per_y, offset_y + step_y
            step += 1
        times[step:, lane] = leave
        longest = max(longest, step)
    return offsets, times, longest


@_compiled
def _index_paths(times: Any, steps: int, start: float, bins_per_t: float) -> Any:
    """For evenly spaced ``t``, the step that each path has reached."""
    reached = np.empty((steps + 1, _COLUMNS), np.uint32)
    for lane in range(_COLUMNS):
        step = 0
        for index in range(steps + 1):
            while step < steps - 1 and times[step + 1, lane] <= start + index / bins_per_t:
                step += 1
            reached[index, lane] = step
    return reached


@_compiled
def _sum_fans(flat: Any, shape: Any, strides: Any, floor: float, lines: Any, means: Any, first: int) -> None:
    offsets, times, steps = _trace_paths(shape, strides, lines, first)
    if steps == 0:
        return
    start, stop = times[0][times[steps] > 0].min(), times[steps].max()
    bins_per_t = steps / (stop - start)
    reached = _index_paths(times, steps, start, bins_per_t)
    widths = (times[1 : steps + 1] - times[:steps]).astype(np.float32)
    sums = np.zeros((steps + 1, _COLUMNS), np.float32)
    values = np.empty((steps, _COLUMNS), flat.dtype)
    totals = np.zeros((len(means), _COLUMNS))
    zero, floor32 = np.float32(0), np.float32(floor)
    for index in range(shape[2]):
        summed = False
        for row in range(len(means)):
            z = lines[0, 2, 1] * row + lines[0, 2, 2]
            enter, leave = clip_to_slab(z - index, lines[1, 2, 1] * row + lines[1, 2, 2] - z, 1, start, stop)
            if not enter < leave:
                continue
            if not summed:
                summed, voxels = True, flat[index * strides[2] :]
                for step in range(steps):
                    for lane in range(_COLUMNS):
                        values[step, lane] = voxels[offsets[step, lane]]
                for step in range(steps):
                    before, after = sums[step], sums[step + 1]
                    for lane in range(_COLUMNS):
                        value = max(np.float32(values[step, lane]) - floor32, zero)
                        after[lane] = before[lane] + widths[step, lane] * value
            for time, sign in ((enter, -1.0), (leave, 1.0)):
                guesses = reached[int((time - start) * bins_per_t)]
                for lane in range(_COLUMNS):
                    at = np.uint64(guesses[lane])
                    while at + np.uint64(1) < steps and times[at + np.uint64(1), lane] <= time:
                        at += np.uint64(1)
                    part = min(max(time - times[at, lane], 0.0), widths[at, lane])
                    totals[row, lane] += sign * (sums[at, lane] + part * max(values[at, lane] - floor, 0.0))
    count = min(_COLUMNS, means.shape[1] - first)
    means[:, first : first + count] = totals[:, :count]


def upright_axis(lines_voxel: Tensor) -> int | None:
    """The voxel axis along which the film's rows, and nothing else, move; ``None`` if the film is tilted.

    Args:
        lines_voxel: (2, 3, 3) matrices from a pixel (column, row, 1) to the ends of its ray, in voxel indices.
    """
    by_column, by_row = (lines_voxel[:, :, :2].abs().amax(0) > 1e-12).T
    axis = int(by_row.int().argmax())
    return axis if by_row.sum() == 1 and not by_column[axis] else None


def mean_along_fans(volume: Tensor, lines_voxel: Tensor, shape: tuple[int, int], axis: int, floor: float) -> Tensor:
    """:func:`~monai_ebp.projection.siddon.mean_along_rays` for a whole (columns, rows) film that is upright."""
    order = [other for other in range(3) if other != axis] + [axis]
    volume = volume.permute(order)
    flat, strides = flatten_volume(volume)
    lines = np.ascontiguousarray(lines_voxel[:, order].numpy())
    lines[:, :, 2] += 0.5
    means = np.zeros(shape[::-1], np.float32)
    task = functools.partial(_sum_fans, flat.numpy(), tuple(volume.shape), strides, float(floor), lines, means)
    run_in_threads(task, range(0, shape[0], _COLUMNS))
    return torch.from_numpy(means).clamp_(min=0).T
