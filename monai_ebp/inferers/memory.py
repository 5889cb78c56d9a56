"""Keeping the last scan's scene, so that a further prompt on it does not run the locator again."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from isal.isal_zlib import crc32
from torch import Tensor, nn

from monai_ebp.geometry.field import Field
from monai_ebp.inferers.scene import Scene

__all__ = ["checksum", "forget_scene", "recall_scene"]

_MOST_ANSWERS = 100
_last: dict[Hashable, Scene] = {}


def checksum(values: Tensor) -> Hashable:
    """Return what tells a volume from any other, and from itself once it has been changed."""
    in_memory_order = values.permute(sorted(range(values.ndim), key=values.stride, reverse=True))
    return values.shape, values.stride(), values.dtype, crc32(in_memory_order.contiguous().cpu().numpy())


def forget_scene() -> None:
    """Let go of the last scan, and of all that was worked out from it."""
    _last.clear()


def recall_scene(scan: Field, network: nn.Module, settings: Hashable, make: Callable[[], Scene]) -> Scene:
    """Return the last scene if it is of the same voxels, weights and settings, and else a new one."""
    weights = float(sum(weight.sum() for weight in network.parameters()))
    key = (checksum(scan.values), scan.voxel_to_world.numpy().tobytes(), id(network), weights, settings)
    scene = _last.get(key)
    if scene is None:
        forget_scene()
        scene = _last[key] = make()
    scene.scan.values = scan.values  # the earlier tensor is the caller's, and may have been changed since
    if len(scene.answers) > _MOST_ANSWERS:
        scene.answers.clear()
    return scene
