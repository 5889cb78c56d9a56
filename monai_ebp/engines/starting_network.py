"""The network that a training config trains."""

from __future__ import annotations

import pydoc
from collections.abc import Mapping
from os import PathLike
from typing import Any

from torch import nn

from monai_ebp.engines.training_folder import TrainingFolder
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import describe_network, load_network
from monai_ebp.paths import BUNDLES

__all__ = ["starting_network"]


def starting_network(
    default_class: str,
    network_class: str | None = None,
    output_dir: str | PathLike[str] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    trained: bool = False,
    **overrides: Any,
) -> nn.Module:
    """Build the network of the run in `output_dir`, else of `checkpoint`, else a new one. `TrainingFolder` fills it.

    Args:
        default_class: the full path of a new network's class.
        network_class: a class to build whatever the earlier network's was.
        output_dir: where a run to resume may lie.
        checkpoint: the weights that training starts from.
        defaults: constructor arguments of a new network.
        settings: constructor arguments that replace the earlier network's, unless they are None.
        trained: return `checkpoint` as it is, or else the shipped weights. A config sets this when it is given no data,
            which is how ``monai.bundle.load`` reads it.
        overrides: constructor arguments that hold in every case.
    """
    chosen = _locate(network_class or default_class)
    if trained:
        return load_network(checkpoint or BUNDLES / chosen.bundle / "models" / "model.pt", chosen.bundle)
    earlier = None if output_dir is None else TrainingFolder.stored_network(output_dir)
    if earlier is None and checkpoint is not None:
        earlier = describe_network(load_network(checkpoint, chosen.bundle))
    if earlier is not None and network_class is None and earlier["network"].startswith("monai_ebp.networks."):
        stored = _locate(earlier["network"])  # a file can name nothing outside this package's networks
        chosen = stored if getattr(stored, "bundle", None) == chosen.bundle else chosen
    if earlier is not None and earlier["network"] == f"{chosen.__module__}.{chosen.__name__}":
        defaults = earlier["settings"]
    given = {name: value for name, value in (settings or {}).items() if value is not None}
    try:
        network: nn.Module = chosen(**{**(defaults or {}), **given, **overrides})
    except TypeError as error:
        raise InputError(f"the settings do not fit {chosen.__name__}: {error}") from error
    return network


def _locate(class_path: str) -> Any:
    found = pydoc.locate(class_path)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{class_path} is not the full path of a network class")
    return found
