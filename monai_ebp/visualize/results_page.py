"""`index.html`: every case's preview and figures on one page, which needs no server, script or network."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any
from urllib.parse import quote

from monai_ebp.data.results.table import STATUSES, case_status
from monai_ebp.visualize.colours import label_colour

__all__ = ["case_card", "results_page"]

_HEADINGS = {"failed": "Failed", "review": "To review", "changed": "Changed by hand", "ok": "No doubts"}
_HEAD = """<!doctype html><html lang="en"><meta name="generator" content="monai-ebp">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Results</title>
<style>
body { margin: 0; background: #14171a; color: #e6e8ea; font: 15px/1.4 system-ui, sans-serif }
a { color: #8cc8ff }
nav { position: sticky; top: 0; z-index: 1; display: flex; flex-wrap: wrap; gap: 4px 24px; align-items: baseline;
  padding: 10px 20px; background: #22272c }
h1 { margin: 0; font-size: 18px }
h2 { margin: 24px 20px 8px; font-size: 17px; scroll-margin-top: 60px }
h3 { margin: 0 0 6px; font-size: 16px }
p { margin: 6px 0 }
article { display: flex; flex-wrap: wrap; gap: 8px 20px; margin: 10px 20px; padding: 12px; background: #1c2024;
  border-left: 4px solid #3f9d63; overflow-wrap: anywhere;
  content-visibility: auto; contain-intrinsic-size: auto 300px }
article > div { flex: 1 1 480px }
article > a { flex: 1.3 1 560px; max-width: 1200px }
img { display: block; width: 100%; aspect-ratio: auto 2.6; background: #000 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 1px 14px 1px 0; text-align: right; vertical-align: top; white-space: nowrap }
th { color: #9aa4ad; font-weight: normal }
tr > :first-child, tr > :last-child { text-align: left }
td:last-child { white-space: normal; color: #ffc861 }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px }
.failed { border-color: #ff6b6b; contain-intrinsic-size: auto 60px } .failed p { color: #ff9d9d }
.review { border-color: #ffc861 } .review p { color: #ffc861 }
.changed { border-color: #8cc8ff }
</style>
"""


def case_card(name: str, report: Mapping[str, Any]) -> bytes:
    """One case's part of the page, from its report or the ``{"error": message}`` of a failure."""
    structures = report.get("structures", {})
    notes = [report["error"]] if report.get("error") else list(report.get("notes") or ())
    if structures and report.get("changed"):
        notes.append("The figures are the changed mask's. The picture shows the mask before the change.")
    text = f"<h3>{escape(name)}</h3>" + "".join(f"<p>{escape(str(note))}</p>" for note in notes)
    picture = ""
    if structures:
        link = quote(os.fsencode(f"{name}_preview.png"))
        picture = f'<a href="{link}"><img src="{link}" loading="lazy" alt="Preview of {escape(name)}"></a>'
        text += _figures(structures)
    card = f'<article class="{case_status(report)}"><div>{text}</div>{picture}</article>\n'
    return card.encode(errors="backslashreplace")


def results_page(cards: Iterable[tuple[int, bytes]]) -> bytes:
    """The page for `case_card`s, each with the index of its status in `STATUSES`."""
    groups: dict[str, list[bytes]] = {status: [] for status in STATUSES}
    for rank, card in cards:
        groups[STATUSES[rank]].append(card)
    titles = {status: f"{_HEADINGS[status]} ({len(group):,})" for status, group in groups.items() if group}
    links = "".join(f'<a href="#{status}">{title}</a>' for status, title in titles.items())
    parts = [f'{_HEAD}<nav><h1>Results</h1>{links}<a href="results.csv">results.csv</a></nav>\n'.encode()]
    for status, title in titles.items():
        parts += [f'<h2 id="{status}">{title}</h2>\n'.encode(), *groups[status]]
    return b"".join(parts)


def _figures(structures: Mapping[str, Mapping[str, Any]]) -> str:
    cells = {name: _cells(entry) for name, entry in structures.items()}
    columns = [column for column in next(iter(cells.values())) if any(row[column] for row in cells.values())]
    rows = ["<tr><th>Structure" + "".join(f"<th>{column}" for column in columns) + "<th>"]
    for name, entry in structures.items():
        remarks = entry.get("review") or ["cut off"] * bool(entry.get("cut_off"))
        swatch = '<i style="background:#{:02x}{:02x}{:02x}"></i>'.format(*label_colour(entry["label"]))
        figures = "".join(f"<td>{cells[name][column]}" for column in columns)
        rows.append(f"<tr><td>{swatch}{escape(name)}{figures}<td>{escape('; '.join(remarks))}")
    return f"<table>{''.join(rows)}</table>"


def _cells(entry: Mapping[str, Any]) -> dict[str, str]:
    volume = "unknown" if entry["volume_ml"] is None else f"{entry['volume_ml']:,.1f}"
    return {
        "Volume (ml)": volume if entry["found"] else "not found",
        "90% interval": "{:,.0f} to {:,.0f}".format(*entry["interval_ml"]) if entry.get("interval_ml") else "",
        "Right, left (ml)": ""
        if entry.get("right_volume_ml") is None
        else "{right_volume_ml:,.0f}, {left_volume_ml:,.0f}".format(**entry),
        "HU ± SD": "" if entry.get("mean_hu") is None else f"{entry['mean_hu']:.0f} ± {entry['std_hu']:.0f}",
        "Confidence": "" if entry.get("confidence") is None else f"{entry['confidence']:.2f}",
    }
