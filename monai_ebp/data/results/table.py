"""`results.csv`: a row for each case and structure."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = ["COLUMNS", "STATUSES", "case_status", "table_file", "table_rows"]

COLUMNS = (
    *("status", "case", "structure", "volume_ml", "mean_hu", "std_hu", "confidence"),
    *("interval_low_ml", "interval_high_ml", "right_volume_ml", "left_volume_ml", "height_mm", "projected_area_cm2"),
    *("cut_off", "review", "notes", "error"),
)
#: In the order in which a reader should look at them.
STATUSES = ("failed", "review", "changed", "ok")

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet runs the first kind, and rewrites the others as numbers, dates or truth values, in quotes or not.
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@].*|['\t\r].*|0\d+|\d{{12,}}|\d*[.,]\d+%?|\d+%|[\d.]+e[+-]?\d+|\d{{1,4}}([-/.:]\d{{1,4}}){{1,2}}"
    rf"|({_MONTHS})[a-z]?[- ]?\d+|\d+[- ]?({_MONTHS})|true|false",
    re.IGNORECASE | re.DOTALL,
)


def case_status(report: Mapping[str, Any]) -> str:
    """The one of `STATUSES` that sums up a report, or the ``{"error": message}`` of a failure."""
    if report.get("error") or report.get("changed"):
        return "failed" if report.get("error") else "changed"
    doubts = (entry.get("review", entry.get("cut_off")) for entry in report.get("structures", {}).values())
    return "review" if report.get("notes") or any(doubts) else "ok"


def table_rows(name: str, report: Mapping[str, Any]) -> bytes:
    """One case's lines of the table. A failure has one, with no structure."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n", extrasaction="ignore")
    for structure, entry in (report.get("structures") or {"": {}}).items():
        low, high = entry.get("interval_ml") or (None, None)
        row = {
            **entry,
            "status": case_status({**report, "structures": {structure: entry}}),
            "case": name,
            "structure": structure,
            "interval_low_ml": low,
            "interval_high_ml": high,
            "review": "; ".join(entry.get("review") or ()),
            "notes": " ".join(report.get("notes") or ()),
            "error": report.get("error"),
        }
        writer.writerow({key: _as_text(cell) if isinstance(cell, str) else cell for key, cell in row.items()})
    return text.getvalue().encode(errors="backslashreplace")


def table_file(rows: Iterable[bytes]) -> bytes:
    """The whole file. Excel reads UTF-8 only after a byte order mark, which plain ASCII does without."""
    content = ",".join(COLUMNS).encode() + b"\n" + b"".join(rows)
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _as_text(cell: str) -> str:
    return f"'{cell}" if _NOT_TEXT.fullmatch(cell) else cell
