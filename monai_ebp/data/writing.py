"""Write results so that a failure or a kill never leaves a half-written file under its real name."""

from __future__ import annotations

import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image

from monai_ebp.data.nifti import encode_nifti
from monai_ebp.errors import InputError

__all__ = ["atomic_path", "encode_file", "write_files"]


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same file name, which replaces `path` if the block ends without an error."""
    path = Path(path)
    folder = path.parent / f".partial-{uuid.uuid4().hex[:8]}"
    try:
        folder.mkdir(parents=True)  # `tempfile` would make it private, and on Windows its files stay so when moved
    except OSError as error:
        raise InputError(f"{path.parent}: cannot be written to: {error.strerror}") from error
    try:
        yield folder / path.name
        (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_files(files: Mapping[Any, Any]) -> None:
    """Write `{path: content}`, all of the files or none. The first file is the last to appear.

    A `MetaTensor` (1, X, Y, Z) goes to `.nii` or `.nii.gz`, a PIL image to any picture format, a list of row dicts to
    `.csv`, a string to any name, and other data to JSON, where NaN and infinity are errors.
    """
    encoded = {Path(path): encode_file(path, content) for path, content in files.items()}
    with ExitStack() as stack:
        for path, content in encoded.items():
            if path.is_dir():
                raise InputError(f"{path}: cannot be written: a folder has that name")
            try:
                stack.enter_context(atomic_path(path)).write_bytes(content)
            except OSError as error:
                raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def encode_file(name: str | os.PathLike[str], content: Any) -> bytes:
    """The bytes that `write_files` gives a file of that name."""
    suffix = Path(name).suffix.lower()
    if isinstance(content, MetaTensor):
        values = content.as_tensor().detach().cpu().numpy()
        values = values.reshape(values.shape[-3:])
        values = values.view(np.uint8) if values.dtype == bool else values
        return encode_nifti(values, content.affine.cpu().numpy().reshape(4, 4), content.meta, compress=suffix == ".gz")
    if isinstance(content, Image.Image):
        picture = io.BytesIO()
        content.save(picture, Image.registered_extensions()[suffix], compress_level=1)
        return picture.getvalue()
    if isinstance(content, str):
        text = content
    elif suffix == ".csv":
        text = _as_csv(content)
    else:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False, default=_as_plain) + "\n"
    return text.encode(errors="backslashreplace")


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.tolist()
    return os.fspath(value)


def _as_csv(rows: list[dict[str, Any]]) -> str:
    """Text is quoted, and gets an apostrophe in front if a spreadsheet would run it as a formula."""
    table = io.StringIO()
    columns = list(dict.fromkeys(column for row in rows for column in row))
    csv.writer(table, lineterminator="\n").writerow(columns)
    writer = csv.DictWriter(table, columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for row in rows:
        formulas = {
            key: f"'{cell}" for key, cell in row.items() if isinstance(cell, str) and cell.startswith(tuple("=+-@"))
        }
        writer.writerow(row | formulas)
    return table.getvalue()
