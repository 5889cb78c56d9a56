"""A scan as the default model sees it: upright, at an adult's size, and with its organs roughly found."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from monai_ebp.errors import InputError
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.pooling import windowed_scan
from monai_ebp.inferers.coarse import CoarseMap
from monai_ebp.networks.boundary import ElasticBoundaryNet
from monai_ebp.networks.locator import Locator
from monai_ebp.networks.pose import HEADINGS, PoseNet
from monai_ebp.networks.zoom import WIDE_WINDOW_HU

__all__ = ["Scene"]

_SAME = torch.eye(4, dtype=torch.float64)
_MIRROR = torch.diag(torch.tensor([-1.0, 1, 1, 1], dtype=torch.float64))
_WAYS = ("right", "front", "head", "left", "back", "feet")
_SIZE_TOLERANCE = 1.4
_MORE_EVIDENCE = 0.4
_SURE_LOGIT = 2.0
_LEAST_CHANCE = 0.04
_DENSER_THAN_FAT = -0.6


def _ask(pose: PoseNet, image: Field) -> tuple[Tensor, Tensor, float, Tensor]:
    """Return the logits of the two headings and of being mirrored, and the (3,) stretch to an adult's size."""
    cube = pose.cube(image)
    inputs = Locator.view(image, cube, cube.spacing_mm)
    front, head, mirrored, log_size = (each.cpu() for each in pose(torch.stack([inputs, inputs.flip(1)])))
    return front[0], head[0], float(mirrored[0] - mirrored[1]), log_size.mean(0).exp().double() / cube.spacing_mm[0]


def _guess(pose: PoseNet, image: Field) -> tuple[list[Tensor], Tensor]:
    """Return the (4, 4) exchanges of axes that may put the patient upright, and the (3,) stretch before them."""
    first = _ask(pose, image)
    chances = (first[0][:, None] + first[1]).masked_fill((HEADINGS @ HEADINGS.T) != 0, -torch.inf).flatten().softmax(0)
    turns, stretches = [], []
    for chance, index in zip(*(each.tolist() for each in chances.topk(3)), strict=True):
        if chance >= _LEAST_CHANCE:
            ahead, up = HEADINGS[index // 6], HEADINGS[index % 6]
            turn = torch.block_diag(torch.stack([torch.linalg.cross(ahead, up), ahead, up]), _SAME[:1, :1])
            *_, mirrored, stretch = first if turn.equal(_SAME) else _ask(pose, image.moved(turn))
            turns += [turn] * (mirrored < _SURE_LOGIT) + [_MIRROR @ turn] * (mirrored > -_SURE_LOGIT)
            stretches.append(turn[:3, :3].abs().T @ stretch)
    return turns, stretches[0]


def _describe(turn: Tensor) -> str:
    if turn.equal(_MIRROR):
        return (
            "the scan is mirrored: its header has left and right exchanged, or the patient has situs inversus. Sides "
            "are named as if the header were wrong, with the liver on the right; for situs inversus, set situs_inversus"
        )
    headings = (turn[:3, :3] @ HEADINGS.T).argmax(1).tolist()
    wrong = [f"{_WAYS[axis]} for {_WAYS[way]}" for axis, way in enumerate(headings) if way != axis]
    return f"the header's orientation is wrong: it takes the patient's {', '.join(wrong)}. Organs follow the anatomy"


@dataclass(frozen=True, eq=False)
class Scene:
    """All fields are in the upright world, which is the header's unless that is wrong or the patient is a child.

    Args:
        scan: the voxels in HU.
        image: the same as the networks see them.
        coarse: what the locator found.
        to_upright: the (4, 4) matrix from the header's world.
        voxel_mm: the spacing to which the scan is pooled.
        notes: what the user should know of that matrix.
        doubt: the reason, if any, for which every mask of this scan needs review.
        answers: what has been worked out so far, so that a further click costs little.
    """

    scan: Field
    image: Field
    coarse: CoarseMap
    to_upright: Tensor
    voxel_mm: float
    notes: tuple[str, ...] = ()
    doubt: tuple[str, ...] = ()
    answers: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, scan: Field, network: ElasticBoundaryNet, situs_inversus: bool = False) -> Scene:
        """Believe the header, unless the pose network doubts it and the locator then finds more of the organs."""
        believed = cls._under(_MIRROR if situs_inversus else _SAME, scan, network)
        if network.pose is None or believed.image.values[::2, ::2, ::2].amax() < _DENSER_THAN_FAT:
            return believed
        turns, stretch = _guess(network.pose, believed.image)
        size = float(stretch.log().mean().exp())
        uneven = float(stretch.max() / stretch.min()) > _SIZE_TOLERANCE * 1.2
        resized = uneven or not 1 / _SIZE_TOLERANCE < size < _SIZE_TOLERANCE
        factors = stretch if uneven else torch.full((3,), size if resized else 1.0, dtype=torch.float64)
        resizing = torch.block_diag(factors.diag(), _SAME[:1, :1])
        others = [
            (turn, cls._under(turn @ resizing @ believed.to_upright, scan, network))
            for turn in turns
            if resized or not turn.equal(_SAME)
        ]
        turn, other = max(others, key=lambda pair: pair[1].coarse.evidence, default=(_SAME, believed))
        if other.coarse.evidence < max(believed.coarse.evidence + _MORE_EVIDENCE * (1 + 2 * resized), 1.5):
            return believed
        if resized and (uneven or size < 1 or all(abs(mm - 1) < 1e-6 for mm in scan.grid.spacing_mm)):
            stated, likely = (" x ".join(f"{mm:.2g}" for mm in each.grid.spacing_mm) for each in (scan, other.scan))
            raise InputError(
                f"the body's size does not fit the voxel size of {stated} mm; an adult's would be about {likely} mm. "
                "Restore the spacing in the header"
            )
        notes = [] if turn.equal(_SAME) else [_describe(turn)]
        doubt = ["the header does not fit the anatomy"] * len(notes)
        if resized:
            notes.append(
                f"the patient is {1 / size:.0%} of an adult's size; if that is no child, the voxel size is wrong"
            )
            doubt.append("the model learnt from adults only")
        return replace(other, notes=tuple(notes), doubt=tuple(doubt))

    @classmethod
    def _under(cls, to_upright: Tensor, scan: Field, network: ElasticBoundaryNet) -> Scene:
        scan = scan.moved(to_upright)
        image = network.view(scan.values, scan.voxel_to_world)
        return cls(scan, image, CoarseMap.of(image, network.locator), to_upright, network.settings["voxel_mm"])

    @cached_property
    def wide(self) -> Field:
        """The scan in the wide window, on the grid of ``image``."""
        return windowed_scan(self.scan.values, self.scan.voxel_to_world, WIDE_WINDOW_HU, self.voxel_mm)

    @property
    def as_stated(self) -> bool:
        """Whether the upright world is the header's."""
        return self.to_upright.equal(_SAME)
