"""The network that a training config trains."""

from __future__ import annotations

import inspect
import pydoc
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from monai_ebp.engines.training_folder import TrainingFolder
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import describe_network, load_network

__all__ = ["starting_network"]


def starting_network(
    default_class: str,
    network_class: str | None = None,
    output_dir: str | PathLike[str] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    **settings: Any,
) -> nn.Module:
    """Build the network of the run in `output_dir`, else of `checkpoint`, else a new one. The trainer loads the weights.

    Args:
        default_class: the full path of a new network's class.
        network_class: a class to build whatever the earlier network's was.
        output_dir: where a run to resume may lie.
        checkpoint: the weights that training starts from.
        defaults: constructor arguments of a new network.
        settings: constructor arguments that hold in every case.
    """
    default = _locate(default_class)
    earlier = None if output_dir is None else TrainingFolder.stored_network(Path(str(output_dir)))
    if earlier is None and checkpoint is not None:
        earlier = describe_network(load_network(checkpoint, default.bundle))
    chosen = _locate(network_class or (default_class if earlier is None else earlier["network"]))
    inherits = earlier is not None and earlier["network"] == f"{chosen.__module__}.{chosen.__name__}"
    known = inspect.signature(chosen).parameters
    if unknown := [name for name in {**(defaults or {}), **settings} if name not in known]:
        raise InputError(f"unknown setting {unknown[0]} of {chosen.__name__}: choose from {', '.join(known)}")
    network: nn.Module = chosen(**{**(earlier["settings"] if earlier and inherits else defaults or {}), **settings})
    return network


def _locate(class_path: str) -> Any:
    found = pydoc.locate(class_path)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{class_path} is not the full path of a network class")
    return found
