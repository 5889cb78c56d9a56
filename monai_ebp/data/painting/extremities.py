"""Heads and legs: scans that hold no abdominal organ."""

from __future__ import annotations

import numpy as np
import torch

from monai_ebp.data.painting.canvas import AIR_HU, Canvas, Point, profile

__all__ = ["paint_head", "paint_legs"]


def paint_head(tissues: dict[str, float], spacing_mm: Point, rng: np.random.Generator) -> Canvas:
    """A skull with brain, eyes and sinuses, on a neck."""
    canvas = Canvas.of_air((-125, -135, -rng.uniform(70, 220)), (125, 135, 100), spacing_mm, rng)
    radii = np.array([76, 96, 76]) * rng.uniform(0.88, 1.08, 3)
    lumps = canvas.noise(16)
    skull = canvas.ellipsoid((0, 0, 0), radii)
    width = profile(canvas.z, [-220, -175, -140], [190, 70, 56]) * rng.uniform(0.9, 1.15)
    neck = canvas.column(0, -15, width, 58).minimum(-canvas.z)
    face = canvas.ellipsoid((0, 38, -72), (60, 62, 62))
    head = skull.maximum(neck).maximum(face)
    canvas.paint(head + 2, tissues["muscle"])
    canvas.paint(head, tissues["fat"])
    canvas.paint((head - rng.uniform(3, 9)).minimum(6 * (lumps + 0.9)), tissues["muscle"] + 4 * canvas.noise(5))
    canvas.paint((3.5 - (face - 14).abs()).minimum(canvas.y - 15).minimum(6 * (0.8 - lumps)), tissues["bone"])
    spine = canvas.column(0, -22, 17, 21).minimum(-canvas.z)
    canvas.paint(spine, tissues["bone"])
    canvas.paint(canvas.column(0, -29, 9, 8).minimum(spine), 30)
    canvas.paint(canvas.column(0, 18, 10, 8).minimum(-55 - canvas.z), AIR_HU)
    canvas.paint(skull - 3, tissues["bone"] + 400)
    brain = skull - rng.uniform(8, 12)
    canvas.paint(brain, rng.uniform(28, 45) + 4 * lumps)
    canvas.paint(brain.minimum(14 - brain).minimum(1 - 6 * canvas.noise(9).abs()), tissues["fluid"])
    for side in (-1, 1):
        canvas.paint_ellipsoid((side * 11, 0, 8), rng.uniform(0.6, 1.4) * np.array([7, 32, 11]), (0, 6))
        canvas.paint_ellipsoid((side * 31, 72, -36), (19, 24, 18), (0, tissues["fat"]), (6, 40), (8, 8))
        canvas.paint_ellipsoid((side * 24, 66, -70), (15, 19, 17), (0, tissues["bone"]), (2, AIR_HU))
        canvas.paint(canvas.column(side * 27, 5, 5, 5).minimum(-70 - canvas.z), tissues["artery"])
    return canvas


def paint_legs(tissues: dict[str, float], spacing_mm: Point, rng: np.random.Generator) -> Canvas:
    """A stretch of one leg or both, somewhere between the upper thigh and the calf; the knee is at height 0."""
    bottom = rng.uniform(-300, 100)
    canvas = Canvas.of_air((-200, -115, bottom), (200, 115, bottom + rng.uniform(150, 320)), spacing_mm, rng)
    z, lumps = canvas.z, canvas.noise(30)
    radius = rng.uniform(0.8, 1.15) * profile(z, [-300, -130, -30, 60, 350], [34, 58, 51, 58, 92])
    bone_radius = profile(z, [-110, -25, 25, 100], [13, 35, 37, 14])
    fat_mm, muscle = rng.uniform(4, 24), tissues["muscle"] + 4 * canvas.noise(6)
    for x in rng.uniform(85, 105) * np.array([-1, 1]) if rng.uniform() < 0.7 else [0.0]:
        leg = canvas.column(x, 0, radius, 1.05 * radius) + lumps
        canvas.paint(leg, 30)
        canvas.paint(leg - 2, tissues["fat"])
        canvas.paint(torch.minimum(leg - fat_mm, 14 * lumps.abs() - rng.uniform(-0.5, 1.5)), muscle)
        bone = canvas.column(x, 12, bone_radius, 0.9 * bone_radius).minimum(z.abs() - 2)
        canvas.paint(bone, tissues["bone"] + 400)
        canvas.paint(bone - profile(z.abs(), [30, 100], [2, 6]), profile(z.abs(), [40, 110], [tissues["marrow"], -60]))
        canvas.paint(canvas.column(x + np.copysign(24, x), -10, 6, 6).minimum(-25 - z), tissues["bone"])
        canvas.paint(canvas.column(x - np.copysign(14, x), -22, 4, 4), tissues["artery"])
    return canvas
