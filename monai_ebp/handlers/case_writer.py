"""Keeping an output folder: each case's files, the table and the page."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.data import MetaTensor
from monai.engines import IterationEvents

from monai_ebp.data.exports.formats import Segment, check_source, choose_formats, export
from monai_ebp.data.fingerprints import digest, fingerprint
from monai_ebp.data.results.figures import with_hu
from monai_ebp.data.results.folder import Listed, ResultsFolder
from monai_ebp.data.results.origin import Origin
from monai_ebp.data.results.result import MASK, REPORT, Result
from monai_ebp.data.results.table import STATUSES, case_status, table_file, table_rows
from monai_ebp.data.sources import place_id
from monai_ebp.data.version import package_version
from monai_ebp.data.volumes import read_volume
from monai_ebp.data.writing import encode_file
from monai_ebp.engines.evaluator import Case, CaseEvaluator, CaseEvents
from monai_ebp.errors import InputError
from monai_ebp.geometry.threads import side_by_side
from monai_ebp.visualize.colours import label_colour
from monai_ebp.visualize.results_page import case_card, results_page

__all__ = ["CaseWriter"]

_TABLE_SECONDS = 10
_TABLE_SHARE = 0.01  # of a run's time, at most, goes to rewriting a long table


class CaseWriter:
    """Writes ``<case>_<ending>`` for each entry of `files`, and keeps ``results.csv`` and ``index.html``.

    A case that is done with the same content, weights and settings is skipped, unless it has a ``"label"`` to be
    scored against. The settings are the attributes of the data set's transform, the inferer, the
    post-processing and the handlers before this one. A result that would lose anything gets a new name, which
    becomes the item's ``"case"``. The report of a CT gains ``mean_hu`` and ``std_hu``, even with no `output_dir`.

    Args:
        output_dir: the folder; None writes nothing.
        files: for each ending, the item's key to write, or a function of the item. The mask comes first, and the
            report is the first JSON file. A value of None is left out.
        formats: further forms of the mask, of ``dicom-seg``, ``rtstruct``, ``seg.nrrd`` and ``stl``.
        overwrite: compute every case, and replace its earlier result even if that was changed.
    """

    def __init__(
        self,
        output_dir: str | PathLike[str] | None,
        files: Mapping[str, str | Callable[[Case], Any]],
        formats: str | Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.output_dir, self.files, self.formats = output_dir, files, choose_formats(formats)
        if str(overwrite).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"overwrite must be True or False, not {overwrite!r}")
        self.overwrite = str(overwrite).lower() in ("true", "1")  # MONAI's command line leaves "false" as text
        if self.formats and output_dir is None:
            raise InputError(f"the formats {', '.join(self.formats)} are files: give an output_dir")

    def attach(self, engine: CaseEvaluator) -> None:
        """Follow the cases of `engine`."""
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._measure)
        if self.output_dir is None:
            return
        before = engine.handlers[: engine.handlers.index(self)] if self in engine.handlers else []
        steps = (engine.dataset.transform, engine.inferer, engine.forward_handlers, engine.postprocessing, before)
        self._settings = fingerprint(package_version(), *steps)
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(CaseEvents.CASE_STARTED, self._skip_unread)
        engine.add_event_handler(CaseEvents.CASE_LOADED, self._skip_loaded)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._save)
        engine.add_event_handler(CaseEvents.CASE_FAILED, lambda: self._folder.fail(self._origin, engine.last_failure))
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._publish_if_due)

    def _open(self, engine: CaseEvaluator) -> None:
        places = {case.get("input_id") or place_id(case["image"]) for case in engine.dataset.data}
        self._folder = ResultsFolder(Path(str(self.output_dir)).expanduser(), list(self.files), places)
        self._weights, self._due = fingerprint(engine.network), time.monotonic() + _TABLE_SECONDS
        with self._folder.index.locked():
            self._folder.refresh()
            self._folder.forget_failures(getattr(engine.dataset.data, "searched", ()), self._settings)
        if not engine.has_event_handler(self._close):
            engine.add_event_handler(CaseEvents.RUN_ENDED, self._close)

    def _skip_unread(self, engine: CaseEvaluator) -> None:
        origin = self._origin = Origin.of(engine.state.batch, self._weights, self._settings)
        check_source(self.formats, origin.source)
        if origin.stamp and (known := self._folder.index.recall(origin.stamp)):
            origin.content, origin.stem = known
            if self._may_skip(engine) and not engine.for_caller:
                earlier = self._folder.earlier(origin)
                result = self._folder.done(origin, earlier)
                if result and not self._unmeasured(earlier) and not self._missing_formats(result):
                    self._skip(engine, result, {})

    def _skip_loaded(self, engine: CaseEvaluator) -> None:
        item, origin = engine.state.batch, self._origin
        films = [replace(item[key].film, name="") for key in ("canvas", "lateral_canvas") if key in item]
        origin.content = fingerprint(*films or [item["image"]])
        check_source(self.formats, origin.source, is_film="canvas" in item)
        self._earlier = self._folder.earlier(origin)
        result = self._folder.done(origin, self._earlier) if self._may_skip(engine) else None
        for changed in self._unmeasured(self._earlier):
            with suppress(InputError):  # the table says why a changed mask cannot be read
                changed.measure(changed.read_mask(_scan(item)), _scan(item))
                self._folder.amend(changed, {}, ())
        if result is None:
            return
        tensors = {}
        if MASK in self.files and (engine.for_caller or self._missing_formats(result)):
            mask = result.read_mask(_scan(item))
            self._export_stored(result, mask)
            volumes = {key: end for end, key in self.files.items() if isinstance(key, str) and end.endswith(".nii.gz")}
            tensors = {key: mask if end == MASK else read_volume(result.path(end)) for key, end in volumes.items()}
        self._skip(engine, result, tensors)

    def _may_skip(self, engine: CaseEvaluator) -> bool:
        return not self.overwrite and engine.state.batch.get("label") is None

    def _skip(self, engine: CaseEvaluator, result: Result, tensors: Case) -> None:
        self._folder.keep(self._origin, result)
        engine.state.output = {**tensors, "case": result.name, "result": result.current()}

    def _measure(self, engine: CaseEvaluator) -> None:
        item = engine.state.output
        if "structures" in item.get("result", ()) and (scan := _scan(item)) is not None:
            item["result"] = with_hu(item["result"], item["pred"], scan)

    def _save(self, engine: CaseEvaluator) -> None:
        item = engine.state.output
        result = None if self.overwrite else self._folder.done(self._origin, self._earlier)
        if result is None or self._missing_formats(result):
            report, ends = self._content(item, self._folder.report), [e for e in self.files if e != self._folder.report]
            encoded = side_by_side(lambda end: self._encode(item, end), ends)
            files = {end: content for end, content in zip(ends, encoded, strict=True) if content is not None}
            exports = {}
            for name in self.formats:
                made = export(name, item["pred"], _segments(report), self._origin.source)
                exports[name] = {"mask": digest(files[MASK]), "endings": list(made)}
                files |= made
            report = {**report, "provenance": {"exports": exports}}
            result = self._folder.save(self._origin, self._earlier, report, files, self.overwrite)
        else:
            self._folder.keep(self._origin, result)
        item["case"] = result.name

    def _content(self, item: Case, ending: str) -> Any:
        source = self.files[ending]
        return item[source] if isinstance(source, str) else source(item)

    def _encode(self, item: Case, ending: str) -> bytes | None:
        content = self._content(item, ending)
        return None if content is None else encode_file(ending, content)

    def _unmeasured(self, results: Sequence[Result]) -> list[Result]:
        """The results of this very scan whose masks were changed since they were last measured on it."""
        return [
            each for each in results if each.provenance.get("content") == self._origin.content and not each.is_measured
        ]

    def _missing_formats(self, result: Result) -> list[str]:
        """Those that were not made from the mask as it is now, or whose files are gone."""
        made = result.provenance["exports"]
        return [
            name
            for name in self.formats
            if name not in made
            or made[name]["mask"] != result.mask_digest
            or not all(result.path(ending).exists() for ending in made[name]["endings"])
        ]

    def _export_stored(self, result: Result, mask: MetaTensor) -> None:
        """An exported file that a user has changed stays as it is."""
        missing = self._missing_formats(result)
        files: dict[str, bytes] = {}
        record, stale = result.provenance, []
        for name in missing:
            made = export(name, mask, _segments(result.current()), self._origin.source)
            stale += [end for end in record["exports"].get(name, {}).get("endings", ()) if not result.is_changed(end)]
            files |= {ending: content for ending, content in made.items() if not result.is_changed(ending)}
            record["exports"][name] = {"mask": result.mask_digest, "endings": list(made)}
        record["files"].update({ending: digest(content) for ending, content in files.items()})
        if missing:
            self._folder.amend(result, files, stale)

    def _publish_if_due(self) -> None:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _TABLE_SECONDS
            with suppress(InputError):  # on Windows a spreadsheet locks the table; only the last try must succeed
                self._publish()

    def _publish(self) -> None:
        started = time.monotonic()
        if self._folder.report == REPORT:
            with self._folder.index.locked():
                listed = [shown for _, shown in sorted(self._folder.listing(_show), key=lambda pair: _order(pair[0]))]
                table = table_file(rows for _, rows, _ in listed)
                page = results_page((rank, card) for rank, _, card in listed)
                self._folder.write_summaries({"results.csv": table, "index.html": page})
        self._due = time.monotonic() + max(_TABLE_SECONDS, (time.monotonic() - started) / _TABLE_SHARE)

    def _close(self) -> None:
        try:
            self._publish()
        finally:
            self._folder.index.close()


def _scan(item: Case) -> MetaTensor | None:
    """The CT on whose grid the item's mask lies; None for a film."""
    return item["image"] if "canvas" not in item and item["image"].ndim == 4 else None


def _segments(report: Mapping[str, Any]) -> list[Segment]:
    found = {name: entry["label"] for name, entry in report["structures"].items() if entry["found"]}
    return [Segment(name, value, label_colour(value), report.get("changed", False)) for name, value in found.items()]


def _show(name: str, report: Mapping[str, Any]) -> Listed:
    return STATUSES.index(case_status(report)), table_rows(name, report), case_card(name, report)


def _order(name: str) -> tuple[str, str]:
    """Case 2 comes before case 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name.casefold()), name
