"""What lies in the abdomen: the mapped organs with their inner texture, and bowel and vessels between them."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.data.painting.anatomy import Anatomy
from monai_ebp.data.painting.canvas import AIR_HU, Canvas
from monai_ebp.data.painting.trunk import Trunk

__all__ = ["ORGANS", "organ_clearance", "paint_bowel", "paint_organs"]

ORGANS = ("spleen", "right kidney", "left kidney", "liver")
"""The organs that painted label maps hold, numbered from 1."""

_PLAIN = {
    "aorta": "artery",
    "vena cava": "vein",
    "portal vein": "portal vein",
    "oesophagus": "muscle",
    "right adrenal": "bowel",
    "left adrenal": "bowel",
}


def organ_clearance(canvas: Canvas, anatomy: Anatomy) -> Tensor:
    """About the distance from the nearest mapped organ, up to 5 mm; negative inside one."""
    taken = torch.zeros_like(canvas.hu)
    for organ in anatomy.organs.values():
        box, depth = organ.on(canvas)
        taken[box].masked_fill_(depth > 0, 1)
    return 5 - 10 * canvas.blur(taken, (3.5, 3.5, 3.5))


def paint_bowel(trunk: Trunk, clearance: Tensor) -> None:
    """Small bowel, colon and mesenteric vessels, pressed against the organs, and sometimes ascites."""
    anatomy, tissues, rng = trunk.anatomy, trunk.tissues, trunk.canvas.rng
    crest, dome, (x, y) = anatomy.crest_mm, anatomy.dome_mm, trunk.centre
    low, high = anatomy.low_mm, anatomy.high_mm
    box = trunk.canvas.slices((low[0] - 25, low[1], crest - 190), (high[0] + 25, high[1] + 15, dome))
    canvas = trunk.canvas[box]
    room = torch.minimum(trunk.cavity[box], trunk.diaphragm_mm[box[:2]] - canvas.z - 4)
    lumps, speckle = trunk.lumps[box], canvas.noise(3.5)
    if rng.uniform() < 0.1:
        canvas.paint(room.minimum(rng.uniform(6, 20) + 5 * lumps - trunk.cavity[box]), tissues["fluid"])
    room = torch.minimum(room - 1, 2 * (clearance[box] - rng.uniform(-0.5, 1 + trunk.fat_mm / 12)))
    behind = float(anatomy.spine_y(torch.tensor([crest + 60])))

    def anywhere() -> np.ndarray:
        return rng.uniform((low[0] + 15, behind + 25, crest - 100), (high[0] - 50, high[1] - 10, dome - 70))

    vessels = canvas.tree((x, behind + 55, crest + 90), np.array([anywhere() for _ in range(90)]), 5)
    canvas.paint(vessels.minimum(room), tissues["portal vein"])
    _paint_hilar_vessels(canvas, anatomy, tissues)
    oral_hu = rng.uniform(120, 350) if rng.uniform() < 0.3 else tissues["bowel"] - 15
    for lumen_hu in (tissues["bowel"] - 10, tissues["fluid"] + 10, oral_hu):
        starts = [anywhere() for _ in range(int(rng.uniform(16, 28) - trunk.fat_mm / 4))]
        loops = np.vstack([canvas.curve(start, start + rng.normal(0, 40, 3), 16, 45) for start in starts])
        gut = (canvas.tubes(loops, rng.uniform(9, 13)) + 0.6 * speckle).minimum(room)
        canvas.paint(gut + 1, tissues["fat"] + 40)
        canvas.paint(gut, tissues["bowel"] + 7 * speckle)
        canvas.paint(gut - 3.5, lumen_hu + 12 * speckle)
        canvas.paint((gut - 3).minimum(8 * (lumps - 1.1)), AIR_HU)
    corners = np.array(
        [
            (high[0] - 50, y, crest - 50),
            (high[0] - 35, y, crest + 20),
            (high[0] - 60, y + 30, anatomy.organs["liver"].points[:, 2].min() + 25),
            (x, high[1] - 25, crest + rng.uniform(0, 90)),
            (low[0] + 35, y + 25, dome - rng.uniform(40, 100)),
            (low[0] + 20, y - 25, crest + 50),
            (low[0] + 50, y, crest - 60),
            (x, y - 45, crest - 110),
            (x, y - 45, crest - 190),
        ]
    ) + rng.normal(0, 6, (9, 3))
    path = np.vstack([canvas.curve(start, end, 6, 25) for start, end in pairwise(corners)])
    radii = rng.uniform(12, 23) + 4 * np.sin(np.arange(len(path)) / 17 + rng.uniform(0, 6))
    colon = (canvas.tubes(path, radii + 1.5 * np.sin(np.arange(len(path)) * 1.3)) + lumps).minimum(room)
    canvas.paint(colon, tissues["bowel"] - 15)
    if rng.uniform() < 0.35:  # full of fluid, it is as smooth as the tip of a solid organ
        canvas.paint(colon - 2.5, rng.uniform(5, 70) + rng.uniform(2, 8) * speckle)
        return
    stool = rng.uniform(0, oral_hu) + 20 * speckle - rng.uniform(50, 500) * (speckle - 0.3).clamp(min=0)
    canvas.paint(colon - 2.5, stool.clamp(min=AIR_HU))
    canvas.paint((colon - 2).minimum(8 * (-lumps - rng.uniform(-0.5, 1))), AIR_HU)


def _paint_hilar_vessels(canvas: Canvas, anatomy: Anatomy, tissues: dict[str, float]) -> None:
    aorta = anatomy.organs["aorta"].points
    for name in ORGANS[:3]:
        if name in anatomy.organs:
            hilum = anatomy.organs[name].points.mean(0)
            root = aorta[np.abs(aorta[:, 2] - hilum[2]).argsort()[:100]].mean(0)
            bend_mm = 8 if name == "spleen" else 3
            canvas.paint(canvas.tubes(canvas.curve(np.add(root, (12, 16, 0)), hilum, 3), 4), tissues["portal vein"])
            canvas.paint(canvas.tubes(canvas.curve(root, hilum, bend_mm, 90), 2.5), tissues["artery"])


def paint_organs(canvas: Canvas, anatomy: Anatomy, tissues: dict[str, float], phase: str) -> Tensor:
    """Paint every mapped organ, and return the uint8 label map of `ORGANS`."""
    labels = torch.zeros(canvas.hu.shape, dtype=torch.uint8)
    for name in sorted(anatomy.organs, key=lambda name: (name == "spleen", name in ORGANS)):
        box, depth = anatomy.organs[name].on(canvas)
        part, points = canvas[box], anatomy.organs[name].points
        if not (depth > 0).any():
            continue
        inside = Canvas(torch.zeros_like(depth), part.axes, part.spacing_mm, part.rng)
        if name in _PLAIN:
            inside.hu += tissues[_PLAIN[name]] + 5 * part.noise(12)
        elif name == "pancreas":
            inside.hu += tissues[name] - part.rng.uniform(5, 40) * part.noise(3.5).clamp(min=0)
        elif name == "liver":
            _fill_liver(inside, points, anatomy, tissues, phase)
        elif name == "spleen":
            mottle = part.rng.uniform(10, 32) if phase == "arterial" else part.rng.uniform(0, 3)
            inside.hu += tissues[name] + mottle * torch.tanh(1.5 * part.noise(part.rng.uniform(5, 10)))
            _add_lesions(inside, points, 0.12, 10, tissues[name] * 0.5)
        elif name.endswith("kidney"):
            _fill_kidney(inside, depth, points, tissues)
        else:
            _fill_hollow(inside, depth, points, tissues, is_stomach=name == "stomach")
        part.paint(depth, inside.hu)
        if name in ORGANS:
            labels[box][depth > 0] = ORGANS.index(name) + 1
    return labels


def _true_depth(canvas: Canvas, mask: Tensor) -> Tensor:
    return torch.from_numpy(ndimage.distance_transform_edt(mask.numpy(), canvas.spacing_mm)).float() - 1


def _add_lesions(canvas: Canvas, points: np.ndarray, chance: float, largest_mm: float, hu: float) -> None:
    rng = canvas.rng
    if rng.uniform() < chance:
        for centre in rng.choice(points, rng.integers(1, 6)):
            radii = (3 + largest_mm * rng.uniform() ** 2) * rng.uniform(0.8, 1.2, 3)
            canvas.paint_ellipsoid(centre, radii, (0, hu), (4, hu - rng.uniform(0, 20)))


def _fill_liver(canvas: Canvas, points: np.ndarray, anatomy: Anatomy, tissues: dict[str, float], phase: str) -> None:
    rng = canvas.rng
    canvas.hu += tissues["liver"] + rng.uniform(1, 5) * canvas.noise(35) + rng.uniform(0, 3) * canvas.noise(6)
    outflow = (anatomy.midline_mm + 25, anatomy.organs["aorta"].points[:, 1].mean() + 15, anatomy.dome_mm - 25)
    hepatic_hu = tissues["portal vein"] if phase == "portal" else tissues["vein"] - 10
    for root, hu in ((points.mean(0) - (20, 0, 15), tissues["portal vein"]), (outflow, hepatic_hu)):
        canvas.paint(canvas.tree(root, rng.choice(points, 32), rng.uniform(4.5, 7)), hu)
    _add_lesions(canvas, points, 0.4, 28, tissues["liver"] * rng.uniform(0.3, 0.8))
    _add_lesions(canvas, points, 0.3 * (phase == "arterial"), 20, tissues["liver"] + rng.uniform(25, 70))


def _fill_kidney(canvas: Canvas, depth: Tensor, points: np.ndarray, tissues: dict[str, float]) -> None:
    rng = canvas.rng
    below = _true_depth(canvas, (depth > 0) | (canvas.blur((depth > 0).float(), (8, 8, 8)) > 0.5))
    canvas.hu += tissues["cortex"] + 0.03 * tissues["cortex"] * canvas.noise(8)
    pyramids = (below - rng.uniform(3.5, 6)).minimum(4 * (canvas.noise(7) + rng.uniform(0.2, 0.8)))
    canvas.paint(pyramids / 1.5, tissues["medulla"])
    sinus = below - rng.uniform(18, 26) + 2 * canvas.noise(6)
    canvas.paint(sinus, rng.uniform(-70, 10))
    canvas.paint(sinus.minimum(3 * canvas.noise(5) - 1), tissues["urine"])
    _add_lesions(canvas, points, 0.25, 11, tissues["fluid"] + 8)


def _fill_hollow(
    canvas: Canvas, depth: Tensor, points: np.ndarray, tissues: dict[str, float], is_stomach: bool
) -> None:
    rng = canvas.rng
    below = _true_depth(canvas, depth > 0)
    wall_hu = tissues["bowel"] + rng.uniform(-20, 10)
    canvas.hu += wall_hu
    if not is_stomach:
        canvas.paint(below - 1.2, tissues["fluid"])
        return
    speckle = canvas.noise(4)
    lumen = below - rng.uniform(3, 9) + 1.5 * speckle
    food = 30 + 15 * speckle - 250 * (speckle - 1).clamp(min=0)
    mucus = wall_hu - rng.uniform(0, 25) + 8 * speckle
    contents: list[Tensor | float] = [tissues["fluid"], food, rng.uniform(90, 350), mucus, mucus]
    canvas.paint(lumen, contents[rng.integers(len(contents))])
    gas_level = np.quantile(points[:, 1], min(rng.uniform(0.55, 1.25), 1))
    canvas.paint((below - 2.5).minimum(canvas.y - gas_level), AIR_HU)
