"""How bright each tissue is, in each phase of a contrast injection."""

from __future__ import annotations

import numpy as np

__all__ = ["PHASES", "draw_tissues"]

PHASES = ("none", "arterial", "portal", "delayed")

# The usual range in HU, for each of PHASES.
_ENHANCING = {
    "liver": ((45, 68), (55, 90), (85, 140), (70, 105)),
    "spleen": ((40, 55), (85, 150), (95, 150), (70, 105)),
    "cortex": ((28, 42), (130, 240), (140, 230), (100, 170)),
    "medulla": ((25, 38), (45, 90), (85, 170), (100, 180)),
    "pancreas": ((30, 48), (80, 135), (70, 115), (55, 85)),
    "artery": ((35, 50), (240, 450), (130, 220), (90, 130)),
    "vein": ((35, 48), (45, 110), (100, 170), (85, 125)),
    "portal vein": ((32, 45), (70, 160), (140, 220), (95, 135)),
    "bowel": ((25, 42), (50, 100), (65, 115), (50, 85)),
    "myocardium": ((38, 50), (65, 110), (80, 125), (60, 90)),
    "muscle": ((35, 58), (38, 62), (42, 70), (42, 68)),
    "urine": ((0, 18), (0, 18), (0, 25), (150, 600)),
}
_CONSTANT = {"fat": (-120, -80), "fluid": (0, 22), "marrow": (130, 300), "bone": (450, 900), "lung": (-880, -700)}


def draw_tissues(phase: str, rng: np.random.Generator) -> dict[str, float]:
    """One patient's HU for each tissue. Tissues share a dose, so they brighten together."""
    dose = rng.uniform()
    ranges = {name: spans[PHASES.index(phase)] for name, spans in _ENHANCING.items()}
    tissues = {name: low + (high - low) * (dose + rng.uniform()) / 2 for name, (low, high) in ranges.items()}
    tissues |= {name: rng.uniform(*span) for name, span in _CONSTANT.items()}
    if rng.uniform() < 0.15:  # a fatty liver
        tissues["liver"] -= rng.uniform(15, 50)
    return tissues
