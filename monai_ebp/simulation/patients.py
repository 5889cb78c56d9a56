"""Changes that let a few scans stand in for other patients, scanners and contrast phases.

They act on the points and values of one patch, so their cost does not grow with the scan. Intensities are in window
units, from -1 to 1; one unit is about 190 HU.
"""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ebp.geometry.draws import chance, smooth_noise, uniform
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid, apply_affine
from monai_ebp.simulation.prompts import blur

__all__ = ["cut_short", "draw_motion", "grain", "restain", "retone", "warped_points"]

_SOFT_TISSUE = -0.12
_TONE_KNOTS = torch.tensor([-1.0, -0.75, -0.35, _SOFT_TISSUE, 0.3, 0.8, 1.0])


def grain(grid: VoxelGrid, grain_mm: float, device: torch.device, count: int = 1) -> Tensor:
    """Return (count, X, Y, Z) normal noise that varies over ``grain_mm``."""
    knots = [min(int(size * mm / grain_mm) + 2, size) for size, mm in zip(grid.shape, grid.spacing_mm, strict=True)]
    return smooth_noise(count, knots, grid.shape, device)


def draw_motion(sizes: tuple[float, float] = (0.82, 1.2), unevenness: float = 0.08, turning: float = 1.0) -> Tensor:
    """Return a (4, 4) matrix that turns and stretches a patient."""
    turn = turning * torch.randn(3, dtype=torch.float64) * torch.tensor([0.08, 0.08, 0.14])
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3, dtype=torch.float64), turn.expand(3, 3)))
    return torch.block_diag(rotation * uniform(*sizes) * (unevenness * torch.randn(3)).exp(), torch.ones(1, 1))


def warped_points(grid: VoxelGrid, motion: Tensor, warp_mm: float, device: torch.device) -> Tensor:
    """Return where in a scan to read ``grid``, so that its patient seems moved by ``motion`` and smoothly deformed."""
    points = VoxelGrid(grid.shape, torch.linalg.solve(motion, grid.voxel_to_world)).points_world(device)
    bends = grain(grid, 70.0, device, 3).add_(grain(grid, 28.0, device, 3), alpha=0.25)
    return points.add_(bends.movedim(0, -1), alpha=warp_mm)


def cut_short(image: Field, near_world: Tensor, reach_mm: float) -> Field:
    """End a scan within about ``reach_mm`` above or below a point, keeping the point's side, and at times narrow it."""
    voxel = apply_affine(torch.linalg.inv(image.voxel_to_world), near_world.cpu().double())
    window = [slice(None)] * 3
    for axis, probability in enumerate((0.1, 0.1, 1.0)):
        if chance(probability):
            place = min(max(int(voxel[axis]), 0), image.grid.shape[axis] - 1)
            gap = 2 + int(uniform(0, reach_mm) / image.grid.spacing_mm[axis])
            below = uniform(0, 1)
            window[axis] = slice(max(place - gap, 0) if below < 0.55 else 0, place + gap if below > 0.45 else None)
    return image[window]


def retone(values: Tensor) -> Tensor:
    """Weaken or strengthen contrast enhancement, which lifts tissue above plain soft tissue, and bend the rest."""
    enhancement = uniform(0.1, 0.7) if chance(0.35) else uniform(0.7, 1.5)
    tones = torch.where(
        _TONE_KNOTS > _SOFT_TISSUE, torch.lerp(torch.tensor(_SOFT_TISSUE), _TONE_KNOTS, enhancement), _TONE_KNOTS
    )
    tones[1:] += 0.04 * torch.randn(len(tones) - 1) + 0.07 * torch.randn(())
    tones[-1] = uniform(float(tones[-2]), 1.0) if chance(0.25) else 1.0
    slopes = tones.cummax(0).values.diff() / _TONE_KNOTS.diff()
    darkening = uniform(0, 0.25) if chance(0.3) else 0.0  # sinks fat to the window's floor, where air lies
    toned = (values + 1).mul_(float(slopes[0])).sub_(1 + darkening)
    for knot, bend in zip(_TONE_KNOTS[1:-1].tolist(), slopes.diff().tolist(), strict=True):
        toned.add_((values - knot).relu_(), alpha=bend)
    return toned


def restain(values: Tensor, labels: Tensor, grid: VoxelGrid, organs: int) -> Tensor:
    """Return a patch in another contrast phase, with organs that are darker, brighter, mottled or hold lesions."""
    device, labels = values.device, labels.long()

    def for_some_organs(share: float, size: float) -> Tensor:
        amounts = size * torch.randn(1 + organs) * (torch.rand(1 + organs) < share)
        amounts[0] = 0
        return amounts.to(device)[labels]

    toned = retone(values) if chance(0.7) else values.clone()
    tissue = (values + 0.6).clamp_(0, 0.5).mul_(2)  # enhancement leaves alone the fat and gas within a label
    if chance(0.4):
        toned.addcmul_(for_some_organs(0.5, 0.17), tissue)
    if chance(0.2):
        toned.addcmul_(for_some_organs(0.4, 0.15) * grain(grid, uniform(6, 25), device)[0], tissue)
    if chance(0.25):
        lesions = ((grain(grid, uniform(15, 50), device)[0] - uniform(0.4, 1.0)) * 6).clamp_(0, 1)
        toned = torch.lerp(
            toned, torch.tensor(uniform(-0.3, 0.1)).to(toned), lesions * (for_some_organs(0.5, 1) != 0) * tissue
        )
    if chance(0.25):  # lobed loops of bowel that are full of contrast, right up to the organs
        loops = grain(grid, uniform(22, 50), device)[0].add_(grain(grid, uniform(8, 14), device)[0], alpha=0.25)
        clear = (1 - blur(labels > 0, 0.8) * uniform(1, 3)).clamp_(min=0) * (labels == 0)
        toned.lerp_(toned.new_tensor(uniform(0.9, 1.8)), ((loops - uniform(0.1, 0.6)) * 10).clamp_(0, 1) * clear)
    elif chance(0.3):  # bowel and muscle that are as dense as an organ
        filled = ((grain(grid, uniform(20, 60), device)[0] - uniform(0, 0.6)) * 4).clamp_(0, 1) * (labels == 0)
        toned.addcmul_(filled, tissue.square(), value=uniform(0.15, 1.0))
    if chance(0.2):  # a slim patient, with little fat between the organs
        fat = (1 - tissue) * (blur(tissue, 1.0) * 2.2).clamp_(max=1).square_()
        toned.addcmul_(fat, (values > -0.97).to(fat), value=uniform(0.2, 0.7))
    if chance(0.5):
        toned.add_(torch.randn_like(toned), alpha=uniform(0, 0.55) ** 2 / (2 + 30 * grid.voxel_ml**0.5) * 2)
    return toned.clamp_(-1, 1)
