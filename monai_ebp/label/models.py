"""The bundles' inference configs, kept loaded between requests."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from monai_ebp.api import inference_config
from monai_ebp.data.volumes import read_ct
from monai_ebp.engines.failures import plain_errors
from monai_ebp.inferers.boundary import CACHE_KEY
from monai_ebp.paths import BUNDLES

__all__ = ["OrganModel", "ServedBundle", "file_version"]


def file_version(path: str | os.PathLike[str]) -> str:
    """Text that changes whenever the file is replaced or edited."""
    status = os.stat(path)
    return f"{os.path.realpath(path)}:{status.st_mtime_ns}:{status.st_size}"


class ServedBundle:
    """Runs the parts of a bundle's ``inference.json`` on one item at a time.

    Args:
        name: the bundle.
        checkpoints: the first of these that exists is served, else the shipped weights. Each call looks again.
    """

    def __init__(self, name: str, *checkpoints: Path) -> None:
        self.root = BUNDLES / name
        self._checkpoints = checkpoints
        self._version = ""

    @property
    def checkpoint(self) -> Path:
        """The weights in service."""
        return next((path for path in self._checkpoints if path.exists()), self.root / "models" / "model.pt")

    def part(self, key: str) -> Any:
        """One part of the config, built for the weights in service."""
        checkpoint = self.checkpoint
        with plain_errors():
            if self._version != (version := file_version(checkpoint)):
                self._config = inference_config(self.root.name, checkpoint, **{"dataset#data": (), "handlers": ()})
                self._version = version
            return self._config.get_parsed_content(key)

    def run(self, item: dict[str, Any]) -> dict[str, Any]:
        """Return the post-processed item."""
        with plain_errors():
            result: dict[str, Any] = self.part("evaluator").process(self._prepare(item))
        return result

    def _prepare(self, item: dict[str, Any]) -> dict[str, Any]:
        prepared: dict[str, Any] = self.part("preprocessing")(item)
        return prepared


class OrganModel(ServedBundle):
    """``ebp_organs``. It keeps the last scan, and the coarse map made of it, so that a further click is quick."""

    def __init__(self, *checkpoints: Path) -> None:
        super().__init__("ebp_organs", *checkpoints)
        self._scans: dict[str, tuple[MetaTensor, dict[str, Any]]] = {}

    @property
    def organs(self) -> dict[str, int]:
        """The name and label value of each organ that the weights know."""
        return dict(self.part("network_def").organs)

    def _prepare(self, item: dict[str, Any]) -> dict[str, Any]:
        version = file_version(item["image"])
        if version not in self._scans:
            self._scans.clear()
            self._scans[version] = read_ct(item["image"]), {}
        scan, cache = self._scans[version]
        prepared = super()._prepare({**item, "image": scan})
        prepared["image"].meta[CACHE_KEY] = cache
        return prepared
