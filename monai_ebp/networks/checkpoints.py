"""Checkpoints that hold a network's weights together with the settings that rebuild it."""

from __future__ import annotations

import importlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.data.writing import atomic_path
from monai_ebp.errors import InputError

__all__ = ["describe_network", "load_matching", "load_network", "load_stored", "save_network", "save_stored"]

FORMAT_VERSION = 2
_WITHOUT_ZOOM = {"zoom_shape": [], "zoom_widths": [], "zoom_depths": [], "pose": False, "calibration": None}


def _migrate(content: dict[str, Any]) -> dict[str, Any]:
    """Bring a checkpoint or a training state up to date. In format 1 the default model had no zoom network."""
    description = content.get("run", content)
    if content["format_version"] == 1 and str(description.get("network")).endswith(".ElasticBoundaryNet"):
        description["settings"] = {**_WITHOUT_ZOOM, **description["settings"]}
    return content


def save_stored(content: dict[str, Any], path: str | PathLike[str]) -> None:
    """Write tensors and plain values atomically, stamped with the format version."""
    # An open file keeps the temporary name out of the archive, so equal content gives equal bytes.
    with atomic_path(Path(path)) as partial, open(partial, "wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def load_stored(path: str | PathLike[str], keys: set[str]) -> dict[str, Any]:
    """Read what `save_stored` wrote, without running any code from the file. It must hold all of `keys`."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such checkpoint file")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds, depending on where the damage lies
        raise InputError(f"{path}: not a checkpoint: it is damaged, or holds more than weights") from error
    if not isinstance(content, dict) or not content.keys() >= keys | {"format_version"}:
        raise InputError(f"{path}: a checkpoint for another network: it must hold {', '.join(sorted(keys))}")
    if content["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: checkpoint format {content['format_version']}; this release reads 1 to {FORMAT_VERSION}"
        )
    return _migrate(content)


def describe_network(network: nn.Module) -> dict[str, Any]:
    """The class path and constructor arguments that rebuild `network`."""
    return {"network": f"{type(network).__module__}.{type(network).__name__}", "settings": network.settings}


def save_network(network: nn.Module, path: str | PathLike[str], half: bool = False) -> None:
    """Write a checkpoint. `half` stores the parameters as float16; buffers, which can overflow it, are left alone."""
    halved = {name for name, _ in network.named_parameters()} if half else set()
    weights = {name: (value.half() if name in halved else value).cpu() for name, value in network.state_dict().items()}
    save_stored({**describe_network(network), "model": weights}, path)


def load_network(path: str | PathLike[str], bundle: str) -> nn.Module:
    """Rebuild the network of a checkpoint, on the CPU and in eval mode. It must be one of `bundle`'s networks."""
    content = load_stored(path, {"network", "settings", "model"})
    network_class = _network_class(str(content["network"]))
    if getattr(network_class, "bundle", None) != bundle:
        raise InputError(f"{path}: a checkpoint for another network ({content['network']}), not one of {bundle}")
    try:
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers as they were
            network: nn.Module = network_class(**content["settings"])
        network.load_state_dict(content["model"])
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: its settings or weights do not fit {content['network']}") from error
    if not all(value.isfinite().all() for value in network.state_dict().values()):
        raise InputError(f"{path}: its weights hold NaN or infinity")
    return network.eval()


def load_matching(network: nn.Module, path: str | PathLike[str]) -> tuple[float, dict[str, torch.Tensor]]:
    """Start `network` from a checkpoint of the same class whose settings, such as its organs, may differ.

    What was learnt for an organ goes to the organ of the same name. A tensor of another size takes the leading block
    that both have.

    Returns:
        The fraction of the network's values that came from the checkpoint, and for each tensor with entries of
        organs that the checkpoint lacks, a boolean mask of those entries.
    """
    source = load_network(path, str(network.bundle))
    if type(source) is not type(network):
        raise InputError(f"{path}: a checkpoint for {type(source).__name__}, not for {type(network).__name__}")
    stored, own = source.state_dict(), network.state_dict()
    organs, stored_organs = ([organ_key(name) for name in getattr(each, "organs", ())] for each in (network, source))
    shared = [(organs.index(name), stored_organs.index(name)) for name in organs if name in stored_organs]
    organ_axes = _organ_axes(source) if organs else set()
    copied, new_entries = 0, {}
    for name, value in own.items():
        if name not in stored or stored[name].ndim != value.ndim:
            continue
        targets, sources = [], []
        for axis, sizes in enumerate(zip(value.shape, stored[name].shape, strict=True)):
            by_name = shared if (name, axis) in organ_axes else []
            starts = (sizes[0] - len(organs), sizes[1] - len(stored_organs)) if (name, axis) in organ_axes else sizes
            targets.append([*range(min(starts)), *(starts[0] + index for index, _ in by_name)])
            sources.append([*range(min(starts)), *(starts[1] + index for _, index in by_name)])
        block = stored[name][np.ix_(*sources)]
        value[np.ix_(*targets)] = block.to(value)
        copied += block.numel()
        if len(shared) < len(organs) and any(name == tensor for tensor, _ in organ_axes):
            new_entries[name] = torch.ones_like(value, dtype=torch.bool)
            new_entries[name][np.ix_(*targets)] = False
    return copied / sum(value.numel() for value in own.values()), new_entries


def _organ_axes(network: Any) -> set[tuple[str, int]]:
    """The (tensor, axis) pairs that end in one entry for each organ: those that grow when an organ is added."""
    larger = type(network)(**{**network.settings, "organs": {**network.organs, "": 0}}).state_dict()
    shapes = {name: zip(value.shape, larger[name].shape, strict=True) for name, value in network.state_dict().items()}
    return {(name, axis) for name, sizes in shapes.items() for axis, (old, new) in enumerate(sizes) if old != new}


def _network_class(class_path: str) -> Any:
    """The class at `class_path`, or None. A file can name nothing outside this package's networks."""
    module, _, name = class_path.rpartition(".")
    if not module.startswith(f"{__package__}."):
        return None
    try:
        return getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError:
        return None
