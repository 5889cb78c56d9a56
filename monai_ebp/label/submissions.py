"""Turning the labels that annotators submit into a data set that ``train.json`` reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.data.volumes import read_label
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError
from monai_ebp.label.models import OrganModel

__all__ = ["Submission", "with_organs", "write_task"]


@dataclass(frozen=True)
class Submission:
    """A scan, its submitted label map, and what the viewer said of it: ``[{"name": organ, "idx": value}]``."""

    image: str
    label: str
    label_info: Sequence[Mapping[str, Any]] = ()


def with_organs(organs: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
    """Return `organs`, followed by those of `names` that it lacks, each with the next value."""
    extended = dict(organs)
    for name in names:
        if organ_key(name) not in map(organ_key, extended):
            extended[name] = max(extended.values()) + 1
    return extended


def write_task(folder: Path, submissions: Sequence[Submission], model: OrganModel, offered: Mapping[str, int]) -> None:
    """Write an MSD data set of the model's organs and of every further one that a submission draws.

    An organ that the model knows and a submission leaves empty is filled in from the model's own mask, so that
    learning a new organ does not make it forget the old ones.

    Args:
        folder: for ``dataset.json`` and the label maps. The scans stay where they are.
        submissions: each names its own values; one that does not uses those of `offered`.
        model: the weights in service.
        offered: the organs and values that the server announces.
    """
    if not submissions:
        raise InputError("no label has been submitted yet, so there is nothing to train on")
    organs = model.organs
    entries = []
    for number, submission in enumerate(submissions):
        item = model.run({"image": submission.image})
        submitted = read_label(submission.label, like=item["image"]).as_tensor().numpy()
        drawn = _drawn_organs(submission, submitted, offered)
        organs = with_organs(organs, drawn.values())
        values = {organ_key(name): value for name, value in organs.items()}
        merged = item["pred"].as_tensor().numpy()
        merged[np.isin(merged, [values[organ_key(name)] for name in drawn.values()])] = 0
        for value, name in drawn.items():
            merged[submitted == value] = values[organ_key(name)]
        label = f"labelsTr/{number}.nii.gz"
        write_files({folder / label: item["pred"]})
        entries.append({"image": submission.image, "label": label})
    labels = {"0": "background", **{str(value): name for name, value in organs.items()}}
    write_files({folder / "dataset.json": {"labels": labels, "training": entries}})


def _drawn_organs(submission: Submission, voxels: np.ndarray, offered: Mapping[str, int]) -> dict[int, str]:
    """The organ of each value that the label map holds."""
    names = {int(entry["idx"]): str(entry["name"]).strip() for entry in submission.label_info}
    names = names or {value: name for name, value in offered.items()}
    present = np.unique(voxels[voxels > 0]).tolist()
    for value in present:
        if value not in names:
            raise InputError(
                f"{submission.label}: its value {value} has no name; submit it with label_info, "
                "or start the server with --organs"
            )
    return {value: names[value] for value in present if organ_key(names[value]) != "background"}
