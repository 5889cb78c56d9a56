"""Where the source, the film and the patient stand: one object for rendering, targets and re-projection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ebp.errors import InputError

__all__ = ["VIEWS", "Geometry"]

_FRONTAL = ((-1.0, 0.0, 0.0), (0.0, 0.0, -1.0), (0.0, 1.0, 0.0))
_LATERAL = ((0.0, -1.0, 0.0), (0.0, 0.0, -1.0), (-1.0, 0.0, 0.0))
#: The camera's three axes in RAS, and the side of the patient on which the source stands (-1: away from the reader).
VIEWS = {"PA": (_FRONTAL, -1.0), "AP": (_FRONTAL, 1.0), "lateral": (_LATERAL, -1.0)}


@dataclass(frozen=True)
class Geometry:
    """A source, a film and their pose.

    The camera frame is in millimetres, with its origin at the isocentre. Its axes run along the film's columns (to
    the reader's right), along its rows (down) and in depth (towards the reader). A frontal film is read as if facing
    the patient, PA or AP, so depth always runs from back to front.

    Args:
        camera_to_world: (4, 4) pose, into RAS millimetres.
        shape: The film's columns and rows.
        pixel_mm: The pixel size at the isocentre.
        source_depth_mm: The depth of the source: negative for PA, positive for AP, infinite for a parallel beam.
    """

    camera_to_world: Tensor
    shape: tuple[int, int] = (512, 512)
    pixel_mm: float = 0.51
    source_depth_mm: float = -2000.0

    @classmethod
    def from_view(
        cls,
        isocentre_world: Tensor | Sequence[float] = (0.0, 0.0, 0.0),
        size: int | Sequence[int] = 512,
        pixel_mm: float = 0.51,
        source_mm: float | None = 2000.0,
        view: str = "PA",
        rotation_deg: Sequence[float] = (0.0, 0.0, 0.0),
    ) -> Geometry:
        """Aim a named view at a point. The defaults are the paper's.

        Args:
            isocentre_world: The point on the central ray at which ``pixel_mm`` holds.
            size: The film's side, or its columns and rows.
            pixel_mm: The pixel size at the isocentre.
            source_mm: The distance from source to isocentre; ``None`` or infinity for a parallel beam.
            view: ``PA``, ``AP`` or ``lateral`` (left side to the film).
            rotation_deg: Turns the view about the film's vertical axis, its horizontal axis and the central ray.
        """
        shape = tuple(size) if isinstance(size, Sequence) else (size, size)
        source_mm = math.inf if source_mm is None else source_mm
        if view not in VIEWS:
            raise InputError(f"unknown view {view!r}: choose from {', '.join(VIEWS)}")
        if len(shape) != 2 or not all(isinstance(side, int) and 0 < side <= 8192 for side in shape):
            raise InputError(f"size {size!r} is not one or two whole numbers from 1 to 8192")
        if not 0 < pixel_mm < math.inf:
            raise InputError(f"pixel_mm {pixel_mm!r} is not a positive number")
        if not source_mm > 0:
            raise InputError(f"source_mm {source_mm!r} is not a positive number")
        if len(rotation_deg) != 3 or not all(map(math.isfinite, rotation_deg)):
            raise InputError(f"rotation_deg {rotation_deg!r} is not three angles")
        axes, side = VIEWS[view]
        turn = torch.from_numpy(Rotation.from_euler("YXZ", rotation_deg, degrees=True).as_matrix())
        pose = torch.eye(4, dtype=torch.float64)
        pose[:3, :3] = torch.tensor(axes, dtype=torch.float64).T @ turn
        pose[:3, 3] = torch.as_tensor(isocentre_world, dtype=torch.float64)
        return cls(pose, (shape[0], shape[1]), pixel_mm, side * source_mm)

    @property
    def grid_to_world(self) -> Tensor:
        """The affine of a grid that shares the film's pixels and is as deep as the film is wide."""
        counts = torch.tensor([*self.shape, self.shape[0]], dtype=torch.float64)
        grid_to_camera = torch.diag(counts.new_tensor([self.pixel_mm] * 3 + [1.0]))
        grid_to_camera[:3, 3] = -(counts - 1) / 2 * self.pixel_mm
        return self.camera_to_world @ grid_to_camera

    @property
    def pixel_to_world(self) -> Tensor:
        """The affine of the film, laid in the plane of the isocentre."""
        affine = self.grid_to_world
        affine[:3, 3] += affine[:3, 2] * (self.shape[0] - 1) / 2
        return affine

    def spread(self, depth_mm: Tensor) -> Tensor:
        """How far apart the rays are at ``depth_mm``, relative to the isocentre."""
        return 1 - depth_mm / self.source_depth_mm

    def volumes_ml(self, masks: Tensor) -> Tensor:
        """The volume of each of (..., depth, columns, rows) masks along the rays, as deep as the film is wide."""
        depths_mm = (torch.arange(masks.shape[-3]) - (masks.shape[-3] - 1) / 2) * self.pixel_mm
        return masks.flatten(-2).sum(-1).float() @ self.spread(depths_mm).square() * self.pixel_mm**3 / 1000

    def ray_matrices(self, near_mm: float, far_mm: float) -> Tensor:
        """(2, 4, 3) matrices from a pixel (column, row, 1) to its ray's homogeneous world points at two depths."""
        depth_mm = torch.tensor([near_mm, far_mm], dtype=torch.float64)
        step_mm = self.spread(depth_mm) * self.pixel_mm
        matrices = torch.zeros(2, 4, 3, dtype=torch.float64)
        for axis, count in enumerate(self.shape):
            matrices[:, axis, axis] = step_mm
            matrices[:, axis, 2] = -(count - 1) / 2 * step_mm
        matrices[:, 2, 2] = depth_mm
        matrices[:, 3, 2] = 1.0
        return self.camera_to_world @ matrices

    def pixels(self, device: torch.device | str = "cpu") -> Tensor:
        """Every pixel as (column, row, 1): (columns, rows, 3)."""
        columns, rows = (torch.arange(count, dtype=torch.float64, device=device) for count in self.shape)
        return torch.stack(torch.broadcast_tensors(columns[:, None], rows, rows.new_ones(())), dim=-1)
