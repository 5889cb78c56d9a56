"""One case's files in an output folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from monai_ebp.data.fingerprints import file_digest
from monai_ebp.data.results.figures import measure_labels, with_changed_mask
from monai_ebp.data.volumes import read_label
from monai_ebp.errors import InputError

__all__ = ["MASK", "REPORT", "SLICER_MASK", "Result"]

MASK, REPORT, SLICER_MASK = "seg.nii.gz", "report.json", "seg.nrrd"
_FIGURES = {"label", "found", "volume_ml"}


@dataclass
class Result:
    """The files ``<name>_<ending>`` that one run made of one input, as their report describes them.

    The report's ``"provenance"`` holds the digests of the input's ``"stem"`` and ``"content"``, of the ``"weights"``
    and ``"settings"``, and of the ``"files"`` as they were written. Its ``"exports"`` say from which mask each format
    was made. Reports of release 0.1.0 have none of this.
    """

    folder: Path
    name: str
    report: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str, ending: str = REPORT) -> Result | None:
        """The result whose report has that `ending`; None if there is no such report of ours."""
        try:
            report = json.loads((folder / f"{name}_{ending}").read_bytes())
            ours = "format_version" in report and all(
                each.keys() >= _FIGURES for each in report.get("structures", {}).values()
            )
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        return cls(folder, name, report) if ours else None

    @property
    def provenance(self) -> Mapping[str, Any]:
        """Empty for a report of release 0.1.0."""
        return self.report.get("provenance") or {}

    def path(self, ending: str) -> Path:
        """Where one of its files is."""
        return self.folder / f"{self.name}_{ending}"

    def is_changed(self, ending: str) -> bool:
        """Whether that file exists and is not, or cannot be shown to be, as it was written."""
        path = self.path(ending)
        return path.exists() and file_digest(path) != self.provenance.get("files", {}).get(ending)

    @cached_property
    def changed_mask(self) -> Path | None:
        """The mask, or its copy for Slicer, that was changed after it was written; of two, the later."""
        endings = [ending for ending in (MASK, SLICER_MASK) if ending in self.provenance.get("files", {})]
        changed = [self.path(ending) for ending in endings if self.is_changed(ending)]
        return max(changed, key=lambda path: path.stat().st_mtime_ns, default=None)

    @property
    def mask_digest(self) -> str:
        """Of the mask as it is now."""
        return file_digest(self.changed_mask or self.path(MASK))

    @property
    def is_measured(self) -> bool:
        """Whether the report holds the figures of the mask as it is now."""
        return self.changed_mask is None or self.report.get("changed", {}).get("mask") == self.mask_digest

    def read_mask(self, like: MetaTensor | None = None) -> MetaTensor:
        """The mask as it is now, on the grid of the scan `like` if one is given."""
        if self.changed_mask != self.path(SLICER_MASK):
            return read_label(self.path(MASK), like)
        grid = read_label(self.path(MASK)) if like is None else like
        return read_label(
            self.path(SLICER_MASK), grid, {name: each["label"] for name, each in self.report["structures"].items()}
        )

    def measure(self, mask: MetaTensor, scan: MetaTensor | None) -> None:
        """Put the figures of the changed `mask` in `report`, beside the model's own."""
        structures = with_changed_mask(self.report["structures"], measure_labels(mask, scan))
        self.report = {**self.report, "changed": {"mask": self.mask_digest, "structures": structures}}

    def current(self) -> dict[str, Any]:
        """The report of the mask as it is now. It has ``"changed": True`` if that is not the model's own mask."""
        report = {key: value for key, value in self.report.items() if key not in ("provenance", "input_id", "changed")}
        structures = report.get("structures", {})
        try:
            if not self.provenance and structures:
                report["notes"] = [*report.get("notes", ()), "An earlier release made this result."]
                now = with_changed_mask(structures, measure_labels(self.read_mask()))
                if any(
                    abs((now[name]["volume_ml"] or 0) - (structures.get(name, {}).get("volume_ml") or 0)) > 0.1
                    for name in now
                ):
                    return {**report, "structures": now, "changed": True}
            if self.changed_mask is None:
                return report
            if not self.is_measured:
                now = with_changed_mask(structures, measure_labels(self.read_mask()))
                return {**report, "structures": now, "changed": True}
        except InputError as error:
            return {**report, "structures": {}, "changed": True, "error": str(error).removeprefix(f"{self.folder}/")}
        return {**report, "structures": self.report["changed"]["structures"], "changed": True}
