"""Which CT scans lie in some folders of DICOM files."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from monai_ebp.data.dicom.files import is_dicom
from monai_ebp.data.dicom.slices import read_slices
from monai_ebp.data.dicom.stacks import find_stacks, series_key
from monai_ebp.errors import InputError

__all__ = ["Survey", "survey_files", "survey_siblings"]


class Survey(TypedDict):
    """Plain data with no patient details, so that an output folder can remember it.

    Attributes:
        scans: for each CT, its ``"key"``, a ``"label"``, the indices of the ``"folders"`` that hold its series, and
            whether it is ``"even"``.
        series: for the `series_key` of each CT series, its count of slices and their span along the normal.
        passed_over: what each other series is.
        others: the indices of the files that are not DICOM.
        broken: a file could not be read, so nothing else is known.
    """

    scans: list[dict[str, Any]]
    series: dict[str, list[float]]
    passed_over: list[str]
    others: list[int]
    broken: bool


def survey_files(files: Sequence[Path], series: str | int | None) -> Survey:
    """Read the headers of `files`. With `series`, the CT scans that do not answer to it are passed over."""
    survey = Survey(scans=[], series={}, passed_over=[], others=[], broken=False)
    try:
        survey["others"] = [index for index, path in enumerate(files) if not is_dicom(path)]
        others = set(survey["others"])
        frames = [read_slices(path) for index, path in enumerate(files) if index not in others]
    except (InputError, OSError):
        return {**survey, "broken": True}
    slices, folders = list(itertools.chain(*frames)), list(dict.fromkeys(path.parent for path in files))
    instances, levels, homes = defaultdict(set), defaultdict(list), defaultdict(set)
    for each in slices:
        if not each.unusable:
            instances[each.series[0]].add((each.instance, each.frame))
            levels[each.series[0]].append(each.level_mm)
            homes[each.series[0]].add(folders.index(each.path.parent))
    survey["series"] = {series_key(uid): [len(instances[uid]), min(at), max(at)] for uid, at in levels.items()}

    stacks = find_stacks(slices)
    scans = [stack for stack in stacks if not stack.slices[0].unusable]
    for stack in stacks:
        first = stack.slices[0]
        number = first.series[1] if first.series[1].isdigit() else ""
        if first.unusable or not stack.answers_to(series):
            survey["passed_over"].append(
                f"series {number or 'with no number'} is {first.unusable or 'not the one chosen'}"
            )
            continue
        words = [f"series{number}"] * any(other.uid != stack.uid for other in scans)
        words += [f"acquisition{stack.acquisition}"] * bool(stack.acquisition)
        held = sorted(set().union(*(homes[uid] for uid in {each.series[0] for each in stack.slices})))
        survey["scans"].append({"key": stack.key, "label": "_".join(words), "folders": held, "even": stack.is_even()})
    stacked = {each.instance for stack in stacks for each in stack.slices}
    if loose := sum(not each or each[0].instance not in stacked for each in frames):
        survey["passed_over"].append(f"{loose} DICOM file{'s' * (loose > 1)} of no volume, such as a scout or a report")
    return survey


def survey_siblings(
    files: Mapping[Path, Sequence[Path]], survey: Callable[[Sequence[Path]], Survey]
) -> list[tuple[list[Path], Survey]]:
    """Survey each folder's `files`, and together those sibling folders over which one series is spread."""
    alone = {folder: survey(own) for folder, own in files.items()}
    holders: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for folder, found in alone.items():
        for key in found["series"]:
            holders[Path(os.path.abspath(folder)).parent, key].append(folder)
    groups = {folder: [folder] for folder in files}
    for (_, key), folders in holders.items():
        together = [path for folder in folders for path in files[folder]]
        if len(folders) > 1 and _is_one_series(key, [alone[folder] for folder in folders], partial(survey, together)):
            joined = sorted({member for folder in folders for member in groups[folder]})
            groups |= dict.fromkeys(joined, joined)
    return [
        (group, survey([path for member in group for path in files[member]]) if len(group) > 1 else alone[folder])
        for folder, group in groups.items()
        if folder == group[0]
    ]


def _is_one_series(key: str, parts: Sequence[Survey], survey_all: Callable[[], Survey]) -> bool:
    """Parts lie end to end or fit together. Copies, and scans that an anonymiser gave one UID, do neither."""
    spans = sorted(part["series"][key][1:] for part in parts)
    if all(before[1] < after[0] for before, after in itertools.pairwise(spans)):
        return True
    if spans[0] == spans[-1] and all(part["scans"] for part in parts):
        return False
    whole = survey_all()
    no_copies = whole["series"][key][0] == sum(part["series"][key][0] for part in parts)
    return no_copies and all(scan["even"] for scan in whole["scans"] if scan["key"].startswith(key))
