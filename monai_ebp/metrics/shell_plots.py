"""The two plots of the EBP paper's figure 3: how shells converge, and how they agree as a pivot leaves the organ."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from monai_ebp.data.labelled import labelled_organs
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.metrics.shell_quality import shell_dice
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.pivots import inner_pivots
from monai_ebp.shells.shells import Shells

__all__ = ["ShellPlots"]

_WALKS = {
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "front": (0, 1, 0),
    "back": (0, -1, 0),
    "up": (0, 0, 1),
    "down": (0, 0, -1),
}
_OUTSIDE_PIVOTS = 3
_DEPTH_MM = 16.0

Curve = tuple[NDArray[np.floating], NDArray[np.floating]]


@dataclass(frozen=True)
class ShellPlots:
    """Draws both plots for each organ of an evaluated case; a picture for `FileWriter`.

    The true label only places the pivots. Shells grow from spheres, moved by the network.

    Args:
        network: either EBP model.
        pivots: the most inner pivots whose convergence is shown.
        iterations: how long those are followed.
        walk_iterations: the iterations given to each shell of a walk out of the organ.
        stride_mm: the distance between neighbouring pivots of a walk; by default three of the network's voxels.
        radius_mm: the radius of the starting spheres; by default five voxels.
    """

    network: BoundaryNet
    pivots: int = 15
    iterations: int = 200
    walk_iterations: int = 10
    stride_mm: float | None = None
    radius_mm: float | None = None

    def __call__(self, item: Mapping[Any, Any]) -> Image.Image | None:
        """Return a row of plots for each organ that the item both reports and labels; None if there is none."""
        masks = labelled_organs(item, self.network.organs)
        names = [name for name in item["result"]["structures"] if name in masks and masks[name].values.any()]
        if not names:
            return None
        device = next(self.network.parameters()).device
        image = self.network.view(item["image"].as_tensor()[0].to(device), item["image"].affine)
        figure = Figure(figsize=(10, 3.4 * len(names)), layout="constrained")
        for name, (left, right) in zip(names, figure.subplots(len(names), 2, squeeze=False), strict=True):
            distance, organ = distance_field(masks[name], _DEPTH_MM), list(self.network.organs).index(name)
            if distance is not None:
                _plot_convergence(left, name, self.convergence(image, distance, organ))
                _plot_walks(right, name, self.walks(image, distance, organ))
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=100)
        return Image.open(picture).convert("RGB")

    def convergence(self, image: Field, distance: Field, organ: int) -> NDArray[np.floating]:
        """Return the (iterations, pivots) mean absolute steps in mm of shells inside a signed-distance field."""
        _, steps_mm = self._grow(image, inner_pivots(distance, self.pivots), organ, self.iterations)
        return steps_mm.cpu().numpy()

    def walks(self, image: Field, distance: Field, organ: int) -> dict[str, Curve]:
        """Walk from deep inside the organ to just outside it along each anatomical axis, unless the scan ends first.

        Returns:
            For each direction, how far each pivot after the first lies beyond the boundary in mm, and the Dice
            between its shell and the one before.
        """
        start, stride_mm = inner_pivots(distance, 1), self.stride_mm or 3 * self.network.settings["voxel_mm"]
        along_mm = torch.arange(0, float(distance.grid.corners_world().sub(start).norm(dim=1).max()), stride_mm / 8)
        curves: dict[str, Curve] = {}
        for name, direction in _WALKS.items():
            line = start + along_mm[:, None] * torch.tensor(direction)
            outside = (distance.sample(line) <= 0) & image.grid.contains(line)
            if outside.any():
                exit_mm = float(along_mm[outside][0])
                stops_mm = torch.arange(0, exit_mm + _OUTSIDE_PIVOTS * stride_mm, stride_mm)
                shells, _ = self._grow(
                    image, start + stops_mm[:, None] * torch.tensor(direction), organ, self.walk_iterations
                )
                pairs = np.array(list(pairwise(range(len(shells)))))
                curves[name] = (stops_mm[1:] - exit_mm).numpy(), shell_dice(shells, pairs)
        return curves

    def _grow(self, image: Field, pivots_world: torch.Tensor, organ: int, steps: int) -> tuple[Shells, torch.Tensor]:
        radius_mm = self.radius_mm or 5 * self.network.settings["voxel_mm"]
        spheres = Shells.spheres(pivots_world.to(image.values.device), radius_mm, self.network.grid)
        return ShellIteration(steps, converged_mm=0, collapsed_mm=0)(self.network, image, spheres, organ)


def _plot_convergence(axes: Axes, name: str, steps_mm: NDArray[np.floating]) -> None:
    iterations = np.arange(1, len(steps_mm) + 1)
    axes.plot(iterations, steps_mm, color="tab:blue", linewidth=0.6, alpha=0.5)
    axes.plot(
        iterations, steps_mm.mean(axis=1), color="black", linewidth=2.5, label=f"mean of {steps_mm.shape[1]} pivots"
    )
    axes.set(title=f"{name}: convergence", xlabel="iteration", ylabel="mean absolute step (mm)", ylim=(0, None))
    axes.legend()


def _plot_walks(axes: Axes, name: str, curves: Mapping[str, Curve]) -> None:
    for direction, (beyond_mm, dice) in curves.items():
        axes.plot(beyond_mm, dice, marker=".", label=direction)
    axes.axvline(0, color="black", linestyle=":", label="true boundary")
    axes.set(title=f"{name}: consistency", xlabel="pivot's distance beyond the boundary (mm)", ylim=(-0.02, 1.02))
    axes.set_ylabel("Dice with the previous pivot's shell")
    axes.legend(ncols=2, fontsize="small", loc="lower left")
