"""A picture of one unprojection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from scipy import ndimage

__all__ = ["FilmPreview"]

_PANEL = 320
_CAPTION = 24
_MASK_COLOUR = np.array([64, 200, 255], np.float32)
_DOUBT_COLOUR = np.array([255, 170, 40], np.float32)


class FilmPreview:
    """Draws a post-processed item: the result on the film, from the side and from the feet, and any lateral view.

    Blue is the thickness of the mask. Orange marks where it is in doubt.
    """

    def __call__(self, item: Mapping[str, Any]) -> Image.Image:
        canvas, result, mask = item["canvas"], item["unprojection"], item["pred"].as_tensor()[0].float()
        prob = item["prob"].as_tensor()[0]
        doubt = (4 * prob * (1 - prob)).square()
        thickness = _panel(mask.sum(1).flip(0, 1))
        shade = 0.45 * thickness / max(thickness.max(), 1)
        front = 255 * _panel(canvas.image[0]) * (1 - shade) + shade * _MASK_COLOUR
        panels = [_outlined(front, canvas.field(result.projection.cpu()))]
        for axis in (0, 2):
            solid, unsure = (_panel(volume.sum(axis).flip(0, 1)) for volume in (mask, doubt))
            scale = max(solid.max(), 1)
            panels.append((solid * _MASK_COLOUR + 0.7 * unsure * _DOUBT_COLOUR) / scale)
        if side := item.get("lateral_canvas"):
            panels.append(_outlined(255 * _panel(side.image[0]), side.field(result.lateral_projection.cpu())))
        picture = Image.new("RGB", (len(panels) * _PANEL, _PANEL + _CAPTION))
        for index, panel in enumerate(panels):
            picture.paste(Image.fromarray(panel.clip(0, 255).astype("u1")), (index * _PANEL, 0))
        draw = ImageDraw.Draw(picture)
        for index, title in enumerate(["Front", "From the left", "From the feet", "Lateral X-ray"][: len(panels)]):
            draw.text((index * _PANEL + 6, 4), title, "white", font_size=13, stroke_width=1, stroke_fill="black")
        draw.text((6, _PANEL + 4), _caption(item["result"]), "white", font_size=13)
        return picture


def _panel(values: torch.Tensor) -> np.ndarray:
    """(columns, rows) values as a (rows, columns, 1) array of the panel's size."""
    return F.interpolate(values[None, None], (_PANEL, _PANEL), mode="bilinear")[0].permute(2, 1, 0).numpy()


def _outlined(panel: np.ndarray, field: torch.Tensor) -> np.ndarray:
    inside = _panel(field.float())[..., 0] > 0.5
    return np.where((inside & ~ndimage.binary_erosion(inside, iterations=2))[..., None], _MASK_COLOUR, panel)


def _caption(report: Mapping[str, Any]) -> str:
    ((name, entry),) = report["structures"].items()
    if entry["volume_ml"] is None:
        return f"{name}: volume unknown, for want of a possible pixel size"
    interval = "" if entry["interval_ml"] is None else " (90% interval {:.0f} to {:.0f})".format(*entry["interval_ml"])
    return f"{name}: {entry['volume_ml']:.0f} ml{interval}{', cut off by the X-ray' * entry['cut_off']}"
