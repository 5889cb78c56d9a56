"""The trunk round the organs: wall, chest, pelvis and skeleton."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ebp.data.painting.anatomy import Anatomy
from monai_ebp.data.painting.canvas import Canvas, profile

__all__ = ["Trunk"]

_ANGLES = 180


class Trunk:
    """One random body that fits `anatomy`.

    `cavity` is the depth inside the muscle wall, and `diaphragm_mm` (X, Y, 1) the height at which the chest starts.
    """

    def __init__(self, canvas: Canvas, anatomy: Anatomy, tissues: dict[str, float], fat_mm: float) -> None:
        self.canvas, self.anatomy, self.tissues, self.fat_mm = canvas, anatomy, tissues, fat_mm
        self.centre = np.array([anatomy.midline_mm, (anatomy.low_mm[1] + anatomy.high_mm[1]) / 2])
        across, forward = canvas.x - self.centre[0], canvas.y - self.centre[1]
        self.from_front = torch.atan2(across, forward).abs()
        around = (torch.atan2(forward, across)[..., 0] * _ANGLES / (2 * np.pi)).round().long() % _ANGLES
        hull, z = self._hull_radii()[around], canvas.z
        crest, dome = anatomy.crest_mm, anatomy.dome_mm
        self.hull = hull - torch.hypot(across, forward)
        knots = [crest - 205, crest - 185, crest - 110, crest - 50, crest + 10]
        knots += [dome + 40, dome + 120, dome + 175, dome + 200]
        self.cavity = self.hull - hull * profile(z, knots, [1.1, 0.65, 0.45, 0.22, 0, 0, 0.14, 0.42, 1.1])
        self.diaphragm_mm = self._diaphragm()
        self.lumps = canvas.noise(22)
        self.muscle = tissues["muscle"] + canvas.rng.uniform(2, 9) * canvas.noise(6)

    def _hull_radii(self) -> Tensor:
        """Radii (angle, Z) of a smooth, nearly symmetric, convex outline that touches the organs."""
        anatomy, rng, z = self.anatomy, self.canvas.rng, self.canvas.axes[2].numpy()
        angles = np.arange(_ANGLES) * 2 * np.pi / _ANGLES
        normals = np.stack([np.cos(angles), np.sin(angles)])
        points = anatomy.points
        reach = (points[:, :2] - self.centre) @ normals
        heights, level = np.unique(points[:, 2], return_inverse=True)
        support = np.stack([reach[level == index].max(0) for index in range(len(heights))])
        support = np.maximum(support, support[:, (_ANGLES // 2 - np.arange(_ANGLES)) % _ANGLES] - rng.uniform(3, 10))
        widest = support.max(0)
        support = (support[:, :, None] - (heights[:, None, None] - z) ** 2 / rng.uniform(200, 400)).max(0)
        support = np.logaddexp(support / 3, widest[:, None] * rng.uniform(0.84, 0.95) / 3) * 3
        facing = np.cos(angles[:, None] - angles).clip(1e-3)
        radii = (support[None] / facing[:, :, None]).min(1)
        radii = ndimage.gaussian_filter(radii, (4, 3), mode=["wrap", "nearest"])
        return torch.from_numpy(radii + rng.uniform(0, 2) + rng.uniform(0, 0.15) * self.fat_mm).float()

    def _diaphragm(self) -> Tensor:
        canvas, rng = self.canvas, self.canvas.rng
        floor = self.anatomy.dome_mm - rng.uniform(40, 85) + 0.2 * (canvas.y - self.centre[1])
        top = floor[..., 0].repeat(len(canvas.x), 1)
        for name in {"liver", "spleen", "stomach", "left kidney", "right kidney"} & set(self.anatomy.organs):
            box, depth = self.anatomy.organs[name].on(canvas)
            if depth.numel():
                top[box[:2]] = top[box[:2]].maximum(torch.where(depth > 0, canvas[box].z, -torch.inf).amax(2))
        drape = rng.uniform(8, 40)
        for axis in canvas.axes[:2]:
            top = (top.T[:, :, None] - (axis[:, None] - axis) ** 2 / drape).amax(1)
        return torch.from_numpy(ndimage.gaussian_filter(top.numpy(), 1.2))[..., None] + rng.uniform(0, 3)

    def paint_wall(self) -> None:
        """Skin, fat, layered muscle, the couch, and sometimes arms."""
        canvas, rng, tissues, z = self.canvas, self.canvas.rng, self.tissues, self.canvas.z
        crest, dome = self.anatomy.crest_mm, self.anatomy.dome_mm
        thickness = rng.uniform(8, 17) * profile(self.from_front, [0, 0.25, 0.7, 1.5, 3], [0.4, 0.9, 0.6, 1.2, 1.3])
        thickness = thickness * profile(z, [crest - 120, crest, dome, dome + 120], [1.7, 1, 1, 1.6])
        wall = self.hull + thickness + 1.2 * self.lumps
        spine_y = self.anatomy.spine_y(z.clamp(min=crest - 20))
        back = canvas.column(self.centre[0], spine_y - 42, 85, 32)
        thighs = (canvas.x - self.centre[0]).abs() + profile(z, [crest - 240, crest - 190], [-25, 30])
        wall = torch.minimum(wall, thighs)
        fat = self.fat_mm * profile(self.from_front, [0, 1.3, 2.3, 3.1], rng.uniform(0.6, 1.2, 4))
        body = torch.minimum(torch.maximum(wall, back) + fat + 3, thighs + 15)
        couch = canvas.y - (self.anatomy.low_mm[1] - 50 - self.fat_mm) - (canvas.x - self.centre[0]) ** 2 / 900
        canvas.paint(1.2 - couch.abs(), rng.uniform(-200, 500))
        if rng.uniform() < 0.15:
            reach = self.anatomy.high_mm[0] - self.centre[0] + self.fat_mm + 55
            for side in (-1, 1):
                arm = canvas.column(self.centre[0] + side * reach, self.centre[1] - 25, 40, 44)
                for inset_mm, name in ((0, "fat"), (8, "muscle"), (31, "bone")):
                    canvas.paint(arm - inset_mm, tissues[name])
        canvas.paint(body, rng.uniform(0, 70))
        fatty = tissues["fat"] + 0.8 * (self.muscle - tissues["muscle"])
        canvas.paint(body - 2.2, fatty)
        canvas.paint(wall, self.muscle)
        planes = (wall - rng.uniform(5, 9) + 1.5 * self.lumps).abs_().minimum(16 * canvas.noise(40).abs_())
        canvas.paint(torch.minimum(rng.uniform(-0.3, 1.5) - planes, wall), fatty)
        canvas.paint(self.cavity, fatty + rng.uniform(0, 15))

    def paint_chest(self) -> None:
        """Lungs with vessels, the diaphragm, a heart that rests on it, and sometimes an effusion."""
        anatomy, tissues, rng = self.anatomy, self.tissues, self.canvas.rng
        box = self.canvas.levels(float(self.diaphragm_mm.min()) - 10, np.inf)
        canvas, cavity = self.canvas[box], self.cavity[box]
        slopes = np.gradient(self.diaphragm_mm[..., 0].numpy(), *canvas.spacing_mm[:2])
        above = (canvas.z - self.diaphragm_mm) / torch.from_numpy(np.hypot(1, np.hypot(*slopes))).float()[..., None]
        canvas.paint(torch.minimum(above + rng.uniform(1, 3), cavity), self.muscle[box])
        canvas.paint(torch.minimum(above - 1, cavity), tissues["fat"])
        spine_y = anatomy.spine_y(canvas.z)
        front = (float(anatomy.spine_y(torch.tensor([anatomy.dome_mm]))) + anatomy.high_mm[1]) / 2
        centre = np.array([self.centre[0] - 20, front + 8, anatomy.dome_mm + rng.uniform(-5, 20)]) + rng.normal(0, 5, 3)
        radii = np.array([62, 48, 55]) * rng.uniform(0.85, 1.15)
        heart = canvas.ellipsoid(centre, radii) + 1.5 * self.lumps[box]
        middle = torch.maximum(canvas.column(self.centre[0] - 4, spine_y + 30, 29, 75), heart + rng.uniform(0, 7))
        lung = torch.minimum(torch.minimum(above - 1, cavity), -middle)
        canvas.paint(lung, tissues["lung"] + 900 * (self.muscle[box] - tissues["muscle"] - 12).clamp(0, 6) / 6)
        if rng.uniform() < 0.2:
            level = anatomy.low_mm[1] + rng.uniform(10, 50) + rng.normal(0, 0.15) * (canvas.x - self.centre[0])
            canvas.paint(torch.minimum(lung + 1, level - canvas.y + 3 * self.lumps[box]), rng.uniform(0, 40))
        heart = torch.minimum(heart, torch.minimum(above + rng.uniform(-2, 3), cavity))
        canvas.paint(heart, tissues["myocardium"])
        septum = (canvas.x - centre[0]) * 0.7 + (canvas.y - centre[1]) * 0.7 + 2 * self.lumps[box]
        canvas.paint(torch.minimum(heart - 10, -septum - 3), tissues["artery"])
        canvas.paint(torch.minimum(heart - 4, septum - 7), (tissues["artery"] + tissues["vein"]) / 2)
        for offset, name in (((28, 0, 75), "artery"), ((0, -8, 65), "portal vein"), ((48, -12, 70), "vein")):
            canvas.paint_ellipsoid(centre + offset, (14, 15, 55), (0, tissues[name]))

    def paint_pelvis(self) -> None:
        """Hip bones, femurs, bladder and a solid pelvic organ."""
        tissues, rng, crest = self.tissues, self.canvas.rng, self.anatomy.crest_mm
        box = self.canvas.levels(-np.inf, crest)
        canvas = self.canvas[box]
        x, y = self.centre
        start = profile(canvas.z, [crest - 160, crest - 125, crest - 45, crest], [0, 1, 1.1, 2.2])
        end = profile(canvas.z, [crest - 130, crest - 80], [2.1, 3.2])
        wing = torch.minimum(self.from_front - start, end - self.from_front) * 60
        wing = torch.minimum(wing, 8 + 1.5 * self.lumps[box] - (self.cavity[box] + 17).abs())
        wing = torch.minimum(wing, canvas.z - (crest - 182))
        canvas.paint(wing, tissues["bone"])
        canvas.paint(wing - 2.5, tissues["marrow"])
        bone = ((0, tissues["bone"]), (3, tissues["marrow"]))
        for side in (-1, 1):
            canvas.paint_ellipsoid((x + side * 85, y, crest - 145), (26, 25, 25), *bone)
            canvas.paint_ellipsoid((x + side * 112, y - 8, crest - 290), (18, 18, 140), *bone)
        solid = rng.uniform(0.6, 1.3) * np.array([30, 25, 33])
        canvas.paint_ellipsoid((x, y - 18, crest - rng.uniform(115, 175)), solid, (0, tissues["bowel"]))
        bladder = rng.uniform(25, 52, 3)
        centre = (x, y + 20, crest - 160 + bladder[2])
        canvas.paint_ellipsoid(centre, bladder, (0, tissues["muscle"]), (3, tissues["urine"]))

    def paint_spine(self, clearance: Tensor) -> None:
        """Vertebrae, the great vessels and the long muscles, which keep to where `clearance` is positive."""
        anatomy, tissues, rng = self.anatomy, self.tissues, self.canvas.rng
        x, crest, dome = self.centre[0], anatomy.crest_mm, anatomy.dome_mm
        spine_y = anatomy.spine_y(self.canvas.z)
        back_mm, front_mm = spine_y.min().item() - 80, spine_y.max().item() + 50
        box = self.canvas.slices((x - 100, back_mm, crest - 140), (x + 100, front_mm, np.inf))
        canvas, muscle, lumps = self.canvas[box], self.muscle[box], self.lumps[box]
        z, y, room = canvas.z, spine_y[..., box[2]], clearance[box] - 1
        build = rng.uniform(0.8, 1.2)
        psoas = build * profile(z, [crest - 140, crest - 20, crest + 60, crest + 150], [11, 21, 16, 1])
        spread = profile(z, [crest - 140, crest - 20, crest + 150], [78, 44, 24])
        erector = build * profile(z, [crest - 110, crest, dome], [4, 29, 21])
        flank = profile(z, [crest - 10, crest + 20, crest + 130], [0.1, 10, 2])
        marbling = -rng.uniform(0, 50) * (canvas.noise(5) - 0.7).clamp(0, 2)
        aorta = anatomy.organs["aorta"].points
        ends = [aorta[aorta[:, 2] < aorta[:, 2].min() + 8].mean(0), aorta[aorta[:, 2] > aorta[:, 2].max() - 8].mean(0)]
        for side in (-1, 1):
            front = anatomy.spine_y(z.clamp(min=crest - 20))
            canvas.paint(canvas.column(x + side * spread, front - 3, psoas, 1.1 * psoas).minimum(room), muscle)
            canvas.paint(canvas.column(x + side * 58, y - 24, 2.4 * flank, flank).minimum(room), muscle)
            back = canvas.column(x + side * (erector + 3), front - 46, 1.15 * erector, 0.85 * erector) + lumps
            canvas.paint(back.minimum(room), muscle + marbling)
            iliac = canvas.curve(ends[0], (x + side * 60, self.centre[1] + 10, crest - 140), 3, 100)
            canvas.paint(canvas.tubes(np.add(iliac, (7, -7, 0)), 7), tissues["vein"])
            canvas.paint(canvas.tubes(iliac, 6), tissues["artery"])
        if ends[1][2] < dome + 120:
            arch = canvas.curve(ends[1], (x - 22, ends[1][1], dome + 130), 1)
            canvas.paint(canvas.tubes(arch, 12), tissues["artery"])
        pitch = rng.uniform(28, 35)
        from_disc = (torch.remainder(z + rng.uniform(0, pitch), pitch) - pitch / 2).abs()
        size = profile(z, [crest - 140, crest - 50, crest, dome + 180], [7, 24, 23, 13]) - 0.15 * from_disc
        body = canvas.column(x, y, size, 0.82 * size)
        arch_bone = canvas.column(x, y - 26, 16, 15).minimum((from_disc - 3).maximum(y - 27 - canvas.y))
        processes = canvas.column(x, y - 29, 36, 4.5).minimum(from_disc - 10)
        processes = processes.maximum(canvas.column(x, y - 50, 4, 16).minimum(12 - from_disc))
        bone = body.maximum(arch_bone).maximum(processes)
        canvas.paint(bone, tissues["bone"])
        canvas.paint(bone - 2, tissues["marrow"] + 2 * (muscle - tissues["muscle"]))
        canvas.paint((body + 1).minimum(3.5 - from_disc), rng.uniform(60, 110))
        canvas.paint(canvas.column(x, y - 25, 9.5, 8), rng.uniform(10, 40))

    def paint_ribs(self) -> None:
        """Ribs that slope down towards the front, where they turn to cartilage."""
        rng, dome = self.canvas.rng, self.anatomy.dome_mm
        box = self.canvas.levels(dome - 200, dome + 185)
        canvas = self.canvas[box]
        pitch = rng.uniform(27, 34)
        height = canvas.z + profile(self.from_front, [0, 0.7, 1.5, 2.4, 3.2], [75, 125, 90, 38, 0])
        along = (torch.remainder(height + rng.uniform(0, pitch), pitch) - pitch / 2) / 1.7
        rib = rng.uniform(3.6, 5) - torch.hypot(along, self.cavity[box] + rng.uniform(5, 6.5))
        lowest = dome - profile(self.from_front, [0, 0.4, 1.4, 2.3, 2.8, 2.9], [20, 80, 175, 165, 125, -200])
        hu = profile(self.from_front, [0.65, 0.75], [rng.uniform(80, 170), 0.8 * self.tissues["bone"]])
        canvas.paint(rib.minimum(canvas.z - lowest), hu)
