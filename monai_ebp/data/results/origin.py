"""What a result was made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from monai_ebp.data.fingerprints import digest, file_digest, fingerprint, stamp
from monai_ebp.data.sources import place_id, source_files, source_path
from monai_ebp.data.suffixes import case_stem

__all__ = ["Origin"]


@dataclass
class Origin:
    """One input of a run, and how it is to be processed. Paths may name a patient, so only digests are stored.

    Attributes:
        source: the item's ``"image"``.
        name: the case name that it would like.
        place: tells where the input lies and, for DICOM, which series it is.
        stem: tells the input's own name, which moving its folder does not change.
        weights: the `fingerprint` of the network.
        settings: that of all else that bears on the result.
        content: that of the loaded image; empty until it is known.
    """

    source: Any
    name: str
    place: str
    stem: str
    weights: str
    settings: str
    content: str = ""

    @classmethod
    def of(cls, case: Mapping[str, Any], weights: str, settings: str) -> Origin:
        """The origin of an item of a data set that is not loaded yet."""
        source, name = case["image"], str(case["case"])
        path = source_path(source)
        stem = digest(ascii(name if path is None else case_stem(path)).encode())
        own = {key: value for key, value in case.items() if key not in ("image", "case", "input_id")}
        place = case.get("input_id") or place_id(source)
        return cls(source, name, place, stem, weights, fingerprint(settings, own) if own else settings)

    @cached_property
    def stamp(self) -> str:
        """Changes with the input's files and the settings that read them. Empty for an image in memory."""
        files = source_files(self.source)
        return digest(ascii((stamp(files), getattr(self.source, "key", ""), self.settings)).encode()) if files else ""

    @cached_property
    def bytes_digest(self) -> str:
        """Knows a file again that cannot be loaded."""
        try:
            files = source_files(self.source)
            return file_digest(*files) if files else self.place
        except OSError:
            return self.place

    def folders(self) -> list[Path]:
        """The input's path and all that hold it."""
        path = source_path(self.source)
        return [] if path is None else [path.absolute(), *path.absolute().parents]
