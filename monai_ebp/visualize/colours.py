"""The colour of each label value, the same in previews, the results page and exported files."""

from __future__ import annotations

__all__ = ["COLOURS", "label_colour"]

#: sRGB, for the values from 1 on. All show on grey and on black, and organs that touch differ in hue.
COLOURS: tuple[tuple[int, int, int], ...] = (
    (255, 190, 40),
    (60, 200, 255),
    (90, 230, 120),
    (255, 95, 110),
    (0, 160, 130),
    (255, 255, 120),
    (200, 130, 255),
    (230, 30, 30),
    (80, 110, 255),
    (150, 255, 235),
    (255, 125, 20),
    (190, 230, 0),
    (255, 60, 220),
    (190, 140, 100),
    (255, 195, 215),
    (150, 170, 210),
)


def label_colour(value: int) -> tuple[int, int, int]:
    """The colour of a label value from 1 on. Past the end of `COLOURS` they repeat."""
    return COLOURS[(value - 1) % len(COLOURS)]
