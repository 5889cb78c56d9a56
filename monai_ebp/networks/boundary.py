"""The two EBP models: the default one and the paper's. Each tells a shell how far to move."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.pooling import windowed_scan
from monai_ebp.networks.compact_unet import CompactUNet, convolution
from monai_ebp.networks.dilated_unet import DilatedResidualUNet
from monai_ebp.networks.locator import Locator
from monai_ebp.networks.pose import PoseNet
from monai_ebp.networks.zoom import ZoomNet
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.sampling import ShellChannels, true_steps
from monai_ebp.shells.shells import Shells

__all__ = ["BoundaryNet", "ElasticBoundaryNet", "PaperBoundaryNet", "StepModel", "TrueDistance"]


class StepModel(Protocol):
    """Whatever can move shells."""

    def steps(self, image: Field, shells: Shells, organ: int) -> tuple[Tensor, Tensor | None]:
        """Return each ray's (N, P, A) step in millimetres and, if known, its expected error."""


class TrueDistance:
    """Stands in for a network by reading a signed-distance field given as the image, to measure what shells can fit."""

    def __init__(self, step_mm: float = 10.0, lookahead: int = 3) -> None:
        self.step_mm, self.lookahead = step_mm, lookahead

    def steps(self, image: Field, shells: Shells, organ: int) -> tuple[Tensor, None]:
        """Return the true steps."""
        return true_steps(image, shells, self.step_mm, self.lookahead), None


class BoundaryNet(nn.Module):
    """A 2D network on shell images, with all that it must remember about how those images are made.

    Args:
        settings: the subclass's constructor arguments, which a checkpoint stores. ``organs`` maps each name to its
            value in label maps, ``window_hu`` clips the scan, ``voxel_mm`` is the finest spacing kept of it,
            ``step_mm`` is the longest step (the paper's tau), and ``lookahead`` is as in ``true_steps``.
        grid: the directions of a shell.
        channels: where the rays sample the scan.
        body: the 2D network.
    """

    bundle = "ebp_organs"
    locator: Locator | None
    detail: Locator | None
    zoom: ZoomNet | None
    pose: PoseNet | None

    def __init__(self, settings: dict[str, Any], grid: DirectionGrid, channels: ShellChannels, body: nn.Module) -> None:
        super().__init__()
        self.settings, self.grid, self.channels = settings, grid, channels
        self.organs: dict[str, int] = settings["organs"]
        self.step_mm: float = settings["step_mm"]
        self.lookahead: int = settings["lookahead"]
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)

    def view(self, scan: Tensor, voxel_to_world: Tensor) -> Field:
        """Return an (X, Y, Z) scan in HU as this network's shells see it."""
        return windowed_scan(scan, voxel_to_world, self.settings["window_hu"], self.settings["voxel_mm"])

    def shell_images(self, image: Field, shells: Shells, organ: int) -> Tensor:
        """Return the (N, C, P, A) input for shells of the organ with this index."""
        raise NotImplementedError

    def decode(self, output: Tensor, organ: int) -> tuple[Tensor, Tensor | None]:
        """Turn the network's output into steps and expected errors, in millimetres."""
        raise NotImplementedError

    def steps(self, image: Field, shells: Shells, organ: int) -> tuple[Tensor, Tensor | None]:
        """Return each ray's (N, P, A) step in millimetres and, if known, its expected error."""
        images = self.shell_images(image, shells, organ).contiguous(memory_format=torch.channels_last)
        step_mm, error_mm = self.decode(self(images), organ)
        return step_mm.clamp(-self.step_mm, self.step_mm), error_mm


def _direction_channels(shells: Shells) -> Tensor:
    return shells.directions.movedim(-1, 0).expand(len(shells), -1, -1, -1)


class ElasticBoundaryNet(BoundaryNet):
    """The default model: a locator, and one small shell network that also predicts its own error.

    Three more networks are optional. ``detail_mm`` adds a second locator with these finer voxels, ``zoom_widths`` the
    network that answers prompts in place of the shipped one, and ``pose`` the one that checks a scan's header.
    ``calibration`` holds the arguments of :class:`~monai_ebp.surface.calibration.Calibration`.
    """

    locator: Locator

    def __init__(
        self,
        organs: dict[str, int],
        window_hu: Sequence[float] = (-125.0, 250.0),
        voxel_mm: float = 1.6,
        step_mm: float = 10.0,
        lookahead: int = 3,
        directions: Sequence[int] = (32, 48),
        widths: Sequence[int] = (32, 64, 128),
        depths: Sequence[int] = (2, 3, 3),
        locator_mm: float = 4.0,
        locator_widths: Sequence[int] = (32, 64, 128),
        locator_depths: Sequence[int] = (3, 4, 3),
        detail_mm: Sequence[float] = (),
        zoom_shape: Sequence[int] = (48, 48, 32),
        zoom_widths: Sequence[int] = (),
        zoom_depths: Sequence[int] = (3, 4, 3),
        pose: bool = False,
        calibration: dict[str, Any] | None = None,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        channels = ShellChannels(boundary=17, inner=3, spacing_mm=1.25, stretch=0.8)
        in_channels = channels.boundary + channels.inner + 6 + len(organs)
        body = nn.Sequential(
            convolution(2, in_channels, widths[0], 1),
            CompactUNet(2, widths, depths, wrap=True),
            nn.Conv2d(widths[0], 2, 1),
        )
        super().__init__(settings, DirectionGrid(directions[0], directions[1]), channels, body)
        self.locator = Locator(len(organs), [locator_mm] * 3, locator_widths, locator_depths)
        self.detail = Locator(len(organs), detail_mm, locator_widths, locator_depths) if detail_mm else None
        self.zoom = ZoomNet(len(organs), zoom_shape, zoom_widths, zoom_depths) if zoom_widths else None
        self.pose = PoseNet() if pose else None
        for part in filter(None, (self.locator, self.detail, self.zoom, self.pose)):
            part.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def shell_images(self, image: Field, shells: Shells, organ: int) -> Tensor:
        """Stack the intensities, the directions, the shell's own shape and the organ's one-hot code."""
        radius = (shells.radii_mm[:, None] / 40).sqrt() - 1
        code = radius.new_zeros(len(self.organs), 1, 1)
        code[organ] = 1
        shape = [radius, shells.slopes().atan(), code.expand(len(shells), -1, *radius.shape[2:])]
        return torch.cat([2 * self.channels.sample(image, shells), _direction_channels(shells), *shape], 1)

    def decode(self, output: Tensor, organ: int) -> tuple[Tensor, Tensor]:
        """Read the step from the first channel and the error from the second."""
        return 2 * output[:, 0], functional.softplus(output[:, 1] + 1) + 0.1


class PaperBoundaryNet(BoundaryNet):
    """The paper's model, with 0.8 mm for its one voxel. The paper trains one an organ; this has one output an organ."""

    def __init__(
        self,
        organs: dict[str, int],
        window_hu: Sequence[float] = (-125.0, 275.0),
        voxel_mm: float = 0.8,
        step_mm: float | None = None,
        lookahead: int = 1,
        directions: Sequence[int] = (120, 120),
        widths: Sequence[int] = (16, 64, 128, 256),
    ) -> None:
        step_mm = 2 * voxel_mm if step_mm is None else step_mm
        settings = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        grid = DirectionGrid(directions[0], directions[1], equal_area=True)
        super().__init__(
            settings, grid, ShellChannels(spacing_mm=voxel_mm), DilatedResidualUNet(16, len(organs), widths)
        )
        self.locator = self.detail = self.zoom = self.pose = None

    def shell_images(self, image: Field, shells: Shells, organ: int) -> Tensor:
        """Stack two groups: the boundary samples and the inner samples, each followed by the directions."""
        boundary, inner = self.channels.sample(image, shells).split([self.channels.boundary, self.channels.inner], 1)
        directions = _direction_channels(shells)
        return torch.cat([boundary, directions, inner, directions], 1)

    def decode(self, output: Tensor, organ: int) -> tuple[Tensor, None]:
        """Read the step from the organ's own channel."""
        return output[:, organ], None
