"""A table that gives each X-ray its pixel size."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from monai_ebp.data.cases import folded
from monai_ebp.data.suffixes import case_stem
from monai_ebp.errors import InputError

__all__ = ["PixelSizes"]

_NAME = re.compile(r"(file|image|case|x ?ray|film)( ?(name|id|path))?|name")
_SIZE = re.compile(r"(pixel|pixel ?size|(pixel ?)?spacing)( ?mm)?")
_ROW_SIZE = re.compile(r"row ?mm")
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "mm")


class PixelSizes:
    """Reads a CSV with the columns ``file`` and ``pixel_mm`` and, for oblong pixels, ``row_mm``.

    A file is named with or without its extension and folders. Other columns, and rows above the header, are ignored.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(str(path)).expanduser()
        self._entries: dict[str, list[tuple[list[str], int, tuple[float, float]]]] = {}
        for line, name, cells in self._rows():
            sizes = [self._size(cell, line) for cell in cells if cell.lower() not in _BLANKS]
            parts = re.split(r"[\\/]", folded(name.removeprefix("'")))
            if name and sizes:
                self._entries.setdefault(_loose(parts[-1]), []).append((parts, line, (sizes[0], sizes[-1])))

    def of(self, image: Path) -> tuple[float, float] | None:
        """The size between columns and between rows, from the row that names `image` best; None if none does."""
        own = [folded(part) for part in Path(os.path.abspath(image)).parts]
        fits: dict[tuple[int, int], dict[tuple[float, float], int]] = {}
        for parts, line, size in self._entries.get(_loose(own[-1]), ()):
            folders = sum(1 for _ in takewhile(bool, map(str.__eq__, parts[-2::-1], own[-2::-1])))
            likeness = 2 if parts[-1] == own[-1] else case_stem(Path(parts[-1])) == case_stem(Path(own[-1]))
            if likeness or parts[-1].isdigit() or "\ufffd" in parts[-1]:
                fits.setdefault((likeness, folders), {})[size] = line
        best = fits[max(fits)] if fits else {}
        if len(best) > 1:
            lines = " and ".join(map(str, sorted(best.values())))
            raise InputError(f"{self.path}: lines {lines} give different sizes for {image.name}")
        return next(iter(best), None)

    def _rows(self) -> Iterator[tuple[int, str, list[str]]]:
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read: {error.strerror}") from error
        text = content.decode(json.detect_encoding(content), errors="replace").replace("\xa0", " ")
        for delimiter in ",;\t|":
            table = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            try:
                rows = [(table.line_num, [cell.strip() for cell in row]) for row in table]
            except csv.Error:
                continue
            for place, (_, header) in enumerate(rows):
                words = [re.sub(r"[\W_]+", " ", cell.casefold()).strip() for cell in header]
                name, size, row = (
                    [i for i, w in enumerate(words) if p.fullmatch(w)] for p in (_NAME, _SIZE, _ROW_SIZE)
                )
                if not name or not size:
                    continue
                if len(size) > 1:
                    raise InputError(f"{self.path}: has {len(size)} columns of pixel sizes; keep one")
                for line, cells in rows[place + 1 :]:
                    if any(cells[len(header) :]):
                        raise InputError(
                            f"{self.path}: line {line} has more cells than the header; write 0.14, not 0,14"
                        )
                    cells += [""] * len(header)
                    if cells[size[0]] != header[size[0]]:
                        yield line, cells[name[0]], [cells[index] for index in (*size, *row[:1])]
                return
        raise InputError(f"{self.path}: is not a CSV with the columns file and pixel_mm")

    def _size(self, cell: str, line: int) -> float:
        try:
            size = float(cell.lower().removesuffix("mm").replace(",", "."))
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise InputError(f"{self.path}: line {line}: {cell!r} is not a pixel size in mm")
        return size


def _loose(name: str) -> str:
    """What a spreadsheet leaves of a name: it drops leading zeros, and may save accents in another encoding."""
    return re.sub(r"[^\0-\x7f]+", "?", case_stem(Path(name))).lstrip("0")
