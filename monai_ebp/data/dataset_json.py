"""Read `dataset.json`, as MSD and both versions of nnU-Net write it, into one form."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

from monai_ebp.data.suffixes import VOLUME_SUFFIXES, suffix_of
from monai_ebp.errors import InputError

__all__ = ["organ_key", "read_dataset_json"]


def organ_key(name: str) -> str:
    """The form in which organ names are compared: `Right_Kidney` is `right kidney`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", str(name)).casefold()).strip()


def read_dataset_json(root: Path) -> dict[str, Any]:
    """Return `"labels"` as `{name: value}` without the background, and the lists that the file gives, if any.

    Entries of `"training"`, `"validation"` and `"test"` are dicts whose `"image"` and `"label"` are full paths.
    """
    path = root / "dataset.json"
    try:
        task = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        if not isinstance(task, dict):
            raise ValueError("must hold one JSON object")
        channels = task.get("channel_names") or task.get("modality")
        if isinstance(channels, dict | list) and len(channels) > 1:
            raise ValueError(f"names {len(channels)} image channels, and only one, CT, can be used")
        labels = _labels(task.get("labels"))
        if isinstance(task.get("dataset"), dict):  # nnU-Net v2's list of files that lie elsewhere
            task["training"] = list(task["dataset"].values())
        lists = {key: _entries(root, key, task.get(key) or [], labels) for key in ("training", "validation", "test")}
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}; give the root of an MSD data set") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is not valid JSON in UTF-8: {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return {"labels": labels, **lists}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    for key, value in pairs:
        if unique[key] is not value and unique[key] != value:
            raise ValueError(f"gives {key!r} twice, with different values")
    return unique


def _labels(given: Any) -> dict[str, int]:
    if not isinstance(given, dict):
        raise ValueError('needs "labels", such as {"0": "background", "1": "spleen"}')
    by_value = any(key.strip().isdigit() and isinstance(name, str) for key, name in given.items())
    pairs = [(name, key) for key, name in given.items()] if by_value else list(given.items())
    labels: dict[str, int] = {}
    for name, value in pairs:
        if not isinstance(name, str):
            raise ValueError(f"label {value} needs a name in quotes, not {name!r}")
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if not re.fullmatch(r"\d+(\.0*)?", str(value).strip()) or float(value) > 255:
            raise ValueError(f"label {name!r} must have one whole value from 0 to 255, not {value!r}")
        value = int(float(value))
        if organ_key(name) == "ignore":
            raise ValueError('an "ignore" label is not supported; list each case\'s fully labelled "organs" instead')
        if value == 0:
            continue
        if organ_key(name) in ("", "background"):
            raise ValueError(f"label {value} needs an organ's name, not {name!r}; the background is 0")
        if value in labels.values() or organ_key(name) in map(organ_key, labels):
            raise ValueError(f"label {name!r} ({value}) repeats another label's name or value")
        labels[" ".join(unicodedata.normalize("NFC", name).split())] = value
    if not labels:
        raise ValueError('"labels" names no organ')
    return dict(sorted(labels.items(), key=lambda pair: pair[1]))


def _entries(root: Path, key: str, given: Any, labels: dict[str, int]) -> list[dict[str, Any]]:
    if not isinstance(given, list):
        raise ValueError(f'"{key}" must be a list')
    entries = [_entry(root, each if isinstance(each, dict) else {"image": each}, labels) for each in given]
    for entry in entries:
        if key != "test" and "label" not in entry:
            raise ValueError(f'the {key} entry for {entry["image"]} has no "label"')
    entries = [entry for entry in entries if not Path(entry["image"]).name.startswith(".")]
    for image, count in Counter(entry["image"] for entry in entries).items():
        if count > 1:
            raise ValueError(f'"{key}" lists {image} {count} times; to draw a case more often, give it a "weight"')
    return entries


def _entry(root: Path, given: dict[str, Any], labels: dict[str, int]) -> dict[str, Any]:
    entry: dict[str, Any] = {"image": _locate(root, given.get("image", given.get("images")))}
    if given.get("label"):
        entry["label"] = _locate(root, given["label"])
    if given.get("organs") is not None:
        entry["organs"] = given["organs"] if isinstance(given["organs"], list) else [given["organs"]]
        for name in entry["organs"]:
            if organ_key(name) not in map(organ_key, labels):
                raise ValueError(f"{entry['image']} lists the organ {name!r}; the labels are {', '.join(labels)}")
    if (weight := given.get("weight")) is not None:
        if not re.fullmatch(r"\d*\.?\d+(e-?\d+)?", str(weight)) or not float(weight):
            raise ValueError(f"the weight of {entry['image']} must be a positive number, not {weight!r}")
        entry["weight"] = float(weight)
    return entry


def _locate(root: Path, given: Any) -> str:
    given = given[0] if isinstance(given, list) and len(given) == 1 else given
    if not isinstance(given, str) or not given.strip():
        raise ValueError(f"an image or label must be one path, not {given!r}")
    path = root / given.strip().replace("\\", "/")
    suffix = suffix_of(path, VOLUME_SUFFIXES)
    with_channel = path.with_name(f"{path.name.removesuffix(suffix)}_0000{suffix}")  # nnU-Net v1 lists it without
    return str(with_channel if not path.exists() and with_channel.exists() else path)
