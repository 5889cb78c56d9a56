"""The rules by which runs share an output folder, and lose nothing that is in it."""

from __future__ import annotations

import codecs
import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ebp.data.cases import folded
from monai_ebp.data.fingerprints import digest, stamp
from monai_ebp.data.results.index import Index
from monai_ebp.data.results.origin import Origin
from monai_ebp.data.results.result import SLICER_MASK, Result
from monai_ebp.data.sources import place_id, source_path
from monai_ebp.data.writing import encode_file
from monai_ebp.errors import InputError

__all__ = ["Listed", "ResultsFolder"]

#: How a case is shown: its rank on the page, its rows of the table, and its part of the page.
Listed = tuple[int, bytes, bytes]


class ResultsFolder:
    """Finds, names and stores results. Every change is made under the folder's lock.

    A result's main file is removed first and written last, so a result that has it is whole.

    Args:
        path: the folder.
        endings: of a case's files. The first is the main one, and the first JSON file is the report.
        places: `Origin.place` of every input of this run. They keep their own results, even if their content is alike.
    """

    def __init__(self, path: Path, endings: Sequence[str], places: Collection[str]) -> None:
        self.path, self.endings, self.places = path, endings, places
        self.main, self.report = endings[0], next(ending for ending in endings if ending.endswith(".json"))
        self.index = Index(path)
        self._taken: dict[str, str] = {}

    def refresh(self) -> None:
        """Bring the index up to date with files that were changed, added or removed. Call it under the lock."""
        known = dict(self.index.execute("SELECT name, stamp FROM results WHERE report = ?", self.report))
        tail = f"_{self.report}"
        for name in [file.removesuffix(tail) for file in os.listdir(self.path) if file.endswith(tail)]:
            if known.pop(os.fsencode(name), None) != self._stamp(name) and not name.startswith("."):
                self._enter(name)
        for gone in known:
            self.index.execute("DELETE FROM results WHERE report = ? AND name = ?", self.report, gone)

    def forget_failures(self, searched: Iterable[Path], settings: str) -> None:
        """Drop the failures of inputs that were in the folders `searched`, and are not there now."""
        roots = {place_id(folder) for folder in searched}
        for place, within in self.index.execute("SELECT place, within FROM failures WHERE settings = ?", settings):
            if place not in self.places and roots & set(within.split()):
                self.index.execute("DELETE FROM failures WHERE place = ?", place)

    def earlier(self, origin: Origin) -> list[Result]:
        """The results of the same path, then those of the same name and content from a folder that has moved."""
        rows = self.index.execute(
            "SELECT name, place FROM results INDEXED BY by_place WHERE place IN (?, ?) AND report = ? UNION "
            "SELECT name, place FROM results INDEXED BY by_content WHERE content = ? AND stem = ? AND report = ?",
            *(origin.place, origin.place[:16], self.report, origin.content, origin.stem, self.report),
        )
        found = [(os.fsdecode(name), place) for name, place in rows]
        own = [name for name, place in found if origin.place.startswith(place)]
        moved = [
            name
            for name, place in found
            if name not in own and place not in self.places and self._taken.get(name, origin.place) == origin.place
        ]
        names = sorted([*own, *moved], key=lambda name: (name not in own, name != origin.name, len(name), name))
        return [result for name in names if (result := Result.read(self.path, name, self.report))]

    def done(self, origin: Origin, results: Iterable[Result]) -> Result | None:
        """The one of `results` that is whole, and of the same content, weights and settings."""
        for result in results:
            same = all(result.provenance.get(key) == getattr(origin, key) for key in ("content", "weights", "settings"))
            if same and all(
                result.path(ending).exists() for ending in result.provenance["files"] if ending in self.endings
            ):
                return result
        return None

    def keep(self, origin: Origin, result: Result) -> None:
        """Note that `result` stands for `origin` in this run."""
        self._taken[result.name] = origin.place
        self._clear_failures(origin)
        known = [origin.content, result.provenance["stem"]]
        if origin.stamp and self.index.recall(origin.stamp) != known:
            self.index.remember(origin.stamp, known)

    def save(
        self, origin: Origin, earlier: Sequence[Result], report: dict[str, Any], files: Mapping[str, bytes], force: bool
    ) -> Result:
        """Store a new result, in place of an `earlier` one of its input if that loses nothing or `force` is set."""
        record = {key: getattr(origin, key) for key in ("stem", "content", "weights", "settings")}
        record["files"] = {ending: digest(content) for ending, content in files.items()}
        report = {**report, "input_id": origin.place, "provenance": {**record, **report.get("provenance", {})}}
        with self.index.locked():
            seen = {result.name for result in earlier}
            own = [
                each
                for each in self.earlier(origin)
                if each.name in seen or each.report.get("input_id") == origin.place
            ]
            if not force and (done := self.done(origin, [each for each in own if each.name not in seen])):
                self.keep(origin, done)  # another run has just made the same
                return done
            own.sort(key=lambda result: result.provenance.get("settings") != origin.settings)
            old = next((result for result in own if force or self._may_replace(result, report)), None)
            self._clear_failures(origin)
            result = Result(self.path, old.name if old else self._free_name(origin, files), report)
            stale = [self.main, *old.provenance.get("files", {})] if old else []
            self._put(result, files, stale)
            self.keep(origin, result)
        return result

    def amend(self, result: Result, files: Mapping[str, bytes], stale: Iterable[str]) -> None:
        """Store the report of `result` again, with further `files` in place of the `stale` ones."""
        with self.index.locked():
            stored = Result.read(self.path, result.name, self.report)
            if stored and stored.provenance["files"].get(self.main) == result.provenance["files"][self.main]:
                self._put(result, files, stale)

    def fail(self, origin: Origin, message: str) -> None:
        """List a failure, without the folders that its message names."""
        if (path := source_path(origin.source)) is not None and path.parent.name:
            message = message.replace(f"{path.parent}{os.sep}", "")
        within = " ".join(place_id(folder) for folder in origin.folders())
        with self.index.locked():
            self._clear_failures(origin)
            name = next((result.name for result in self.earlier(origin)), None) or self._free_name(origin, ())
            self.index.execute(
                "INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(origin.place, os.fsencode(name), os.fsencode(folded(name)), origin.stem, origin.bytes_digest),
                *(origin.settings, within, message.encode(errors="backslashreplace")),
            )

    def listing(self, show: Callable[[str, Mapping[str, Any]], Listed]) -> list[tuple[str, Listed]]:
        """Every whole result and every failure, as `show` renders its name and report. Call it under the lock."""
        self.refresh()
        listed = []
        query = "SELECT name, rank, rows, card FROM results WHERE report = ?"
        for stored, *shown in self.index.execute(query, self.report):
            name = os.fsdecode(stored)
            if shown[0] is None:
                result = Result.read(self.path, name, self.report)
                if result is None or not result.path(self.main).exists():
                    continue
                shown = list(show(name, result.current()))
                update = "UPDATE results SET rank = ?, rows = ?, card = ? WHERE report = ? AND name = ?"
                self.index.execute(update, *shown, self.report, stored)
            listed.append((name, (shown[0], shown[1], shown[2])))
        for stored, error in self.index.execute("SELECT name, error FROM failures ORDER BY error"):
            listed.append((os.fsdecode(stored), show(os.fsdecode(stored), {"error": error.decode()})))
        return listed

    def write_summaries(self, files: Mapping[str, bytes]) -> None:
        """Write the table and the page. A file of such a name with another first line is the user's, and is renamed."""
        for name, content in files.items():
            path = self.path / name
            if path.is_file() and _first_line(path) != content.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]:
                spare = (path.with_stem(f"{path.stem}_kept_{number}") for number in itertools.count(1))
                path.rename(next(each for each in spare if not each.exists()))
        self._write(files)

    def _write(self, files: Mapping[str, bytes], remove: Iterable[Path] = ()) -> None:
        """Write files by their whole names and in order, each all at once. Call it under the lock."""
        staging = self.path / ".partial"
        shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
        try:
            staging.mkdir()
            for name, content in files.items():
                (staging / name).write_bytes(content)
            for path in remove:
                path.unlink(missing_ok=True)
            for name in files:
                (staging / name).replace(self.path / name)
        except OSError as error:
            raise InputError(
                f"{self.path / Path(error.filename or '').name}: cannot be written: {error.strerror}"
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _put(self, result: Result, files: Mapping[str, bytes], stale: Iterable[str]) -> None:
        ordered = {self.report: encode_file(self.report, result.report), **dict(reversed(list(files.items())))}
        named = {result.path(ending).name: content for ending, content in ordered.items()}
        self._write(named, [path for path in map(result.path, stale) if path.parent == self.path])
        self._enter(result.name)

    def _may_replace(self, old: Result, new: Mapping[str, Any]) -> bool:
        """Only if nobody changed its files, and the new result holds all that it held."""
        files = {*old.provenance.get("files", ()), *new["provenance"]["files"]}
        if not old.provenance or any(old.is_changed(ending) for ending in files if not ending.endswith(".png")):
            return False
        if old.provenance["settings"] == new["provenance"]["settings"]:
            return True
        held = old.report.get("structures", {})
        return held.keys() <= new.get("structures", {}).keys() and not any(each.get("prompt") for each in held.values())

    def _free_name(self, origin: Origin, endings: Iterable[str]) -> str:
        def is_free(name: str) -> bool:
            others = self.index.execute(
                "SELECT 1 FROM results INDEXED BY by_folded "
                "WHERE folded = ?1 AND (report = ?2 OR substr(place, 1, 16) IS NOT ?3) "
                "UNION SELECT 1 FROM failures WHERE folded = ?1",
                *(os.fsencode(folded(name)), self.report, origin.place[:16]),
            )
            return not others and not any(os.path.lexists(self.path / f"{name}_{each}") for each in wanted)

        wanted = {*self.endings, *endings}
        numbered = (f"{origin.name}_{number}" for number in itertools.count(2))
        return next(filter(is_free, itertools.chain([origin.name], numbered)))

    def _clear_failures(self, origin: Origin) -> None:
        query = "SELECT place, bytes FROM failures WHERE place = ? OR stem = ?"
        for place, content in self.index.execute(query, origin.place, origin.stem):
            if place == origin.place or (place not in self.places and content == origin.bytes_digest):
                self.index.execute("DELETE FROM failures WHERE place = ?", place)

    def _stamp(self, name: str) -> str:
        start = os.path.join(self.path, name)
        return stamp(f"{start}_{ending}" for ending in (self.report, self.main, SLICER_MASK))

    def _enter(self, name: str) -> None:
        before, result = self._stamp(name), Result.read(self.path, name, self.report)
        report, provenance = (result.report, result.provenance) if result else ({}, {})
        self.index.execute(
            "REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)",
            *(self.report, os.fsencode(name), os.fsencode(folded(name)), before),
            *(str(report.get("input_id")), provenance.get("stem"), provenance.get("content")),
        )


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(1024).removeprefix(codecs.BOM_UTF8).rstrip()
