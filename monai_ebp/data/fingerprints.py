"""Short digests that tell whether files, voxels, weights or settings are the same as before."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from monai.data import MetaTensor
from monai.transforms import Transform

from monai_ebp.data.images import from_library
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES

__all__ = ["digest", "file_digest", "fingerprint", "stamp"]

_FILE_SUFFIXES = (*VOLUME_SUFFIXES, *PICTURE_SUFFIXES, ".dcm", ".pt")


def digest(content: bytes) -> str:
    """The digest of some bytes."""
    return xxhash.xxh3_128_hexdigest(content)


def file_digest(*paths: Path) -> str:
    """The `digest` of the bytes of some files, joined."""
    total = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total.update(block)
    return total.hexdigest()


def stamp(paths: Iterable[str | os.PathLike[str]]) -> str:
    """Changes whenever one of the files does, and costs no reading. Moving their folder on its disk keeps it."""
    facts: list[Any] = []
    for path in paths:
        try:
            status = os.stat(path)
            facts.append(
                (os.path.basename(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
            )
        except OSError:
            facts.append(None)
    return digest(ascii(facts).encode())


def fingerprint(*values: Any) -> str:
    """A digest of what `values` mean: tensors, networks, transforms, settings and containers of them.

    An object counts by its class and its attributes, but for private ones that could be a cache. A file counts by its
    content. Devices and random states do not count, nor do the case of a name and a list round a lone name.
    """
    total = xxhash.xxh3_128()
    for part in _parts(values, ()):
        total.update(ascii(part).encode() if isinstance(part, str) else part)
    return total.hexdigest()


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[Any]:
    if id(value) in within or isinstance(value, torch.device | torch.Generator | np.random.RandomState):
        return
    within, value = (*within, id(value)), from_library(value)
    if isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, os.PathLike) or (isinstance(value, str) and value.lower().endswith(_FILE_SUFFIXES)):
        path = Path(value).expanduser()
        readable = os.path.isfile(path) and os.access(path, os.R_OK)
        yield file_digest(path) if readable else stamp([path, *sorted(path.glob("*"))])
    elif isinstance(value, str):
        yield value.casefold().replace("_", " ")
    elif isinstance(value, int | float | np.number):
        yield repr(float(value))
    elif value is None or isinstance(value, enum.Enum | bytes | slice | range | torch.dtype | np.dtype):
        yield repr(value)
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield from _array_parts(value)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield str(key)
            yield from _parts(value[key], within)
    elif isinstance(value, list | tuple | set | frozenset):
        yield f"[{len(value)}"
        for each in value if isinstance(value, list | tuple) else sorted(value, key=str):
            yield from _parts(each, within)
    elif isinstance(value, functools.partial):
        yield from _parts((value.func, value.args, value.keywords), within)
    elif inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        yield getattr(value, "__qualname__", value.__name__)
    else:
        yield type(value).__qualname__
        own = getattr(value, "__dict__", {})
        if isinstance(value, torch.nn.Module):
            own = {"settings": getattr(value, "settings", None)}
            for weights in (*value.parameters(), *value.buffers()):
                yield weights.detach().float().cpu().numpy().ravel("K")
        yield from _parts(
            {key: each for key, each in own.items() if not key.startswith("_") or _is_setting(each)}, within
        )


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(each, list) or _is_setting(each) for each in value)
    return isinstance(value, str | int | float | Path | Transform)


def _array_parts(value: torch.Tensor | np.ndarray) -> Iterator[Any]:
    if isinstance(value, MetaTensor):
        yield repr((value.affine.cpu().numpy().round(3) + 0.0).tolist())
        value = value.as_tensor()
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    yield f"{value.dtype}{value.shape}{value.flags.f_contiguous}"
    yield np.ascontiguousarray(value.T if value.flags.f_contiguous else value).reshape(-1).view(np.uint8)
