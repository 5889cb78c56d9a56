"""What an exported file says of one structure."""

from __future__ import annotations

from typing import NamedTuple

__all__ = ["Segment"]


class Segment(NamedTuple):
    """A structure's name, its value in the mask, its sRGB colour, and whether a user has changed the mask."""

    name: str
    value: int
    colour: tuple[int, int, int]
    changed: bool = False
