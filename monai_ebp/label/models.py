"""The bundles' inference configs, kept loaded between requests."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ebp.api import inference_config
from monai_ebp.data.fingerprints import stamp
from monai_ebp.engines.failures import plain_errors
from monai_ebp.paths import BUNDLES

__all__ = ["OrganModel", "ServedBundle"]


class ServedBundle:
    """Runs the parts of a bundle's ``inference.json`` on one item at a time.

    Args:
        name: the bundle.
        checkpoints: the first of these that exists is served, else the shipped weights. Each call looks again.
        settings: for `inference_config`.
    """

    def __init__(self, name: str, *checkpoints: Path, **settings: Any) -> None:
        self.root = BUNDLES / name
        self._checkpoints = checkpoints
        self._settings = {**settings, "dataset#data": (), "handlers": ()}
        self._version = ""

    @property
    def checkpoint(self) -> Path:
        """The weights in service."""
        return next((path for path in self._checkpoints if path.exists()), self.root / "models" / "model.pt")

    def part(self, key: str) -> Any:
        """One part of the config, built for the weights in service."""
        checkpoint = self.checkpoint
        with plain_errors():
            if self._version != (version := stamp([checkpoint])):
                self._config = inference_config(self.root.name, checkpoint, **self._settings)
                self._version = version
            return self._config.get_parsed_content(key)

    def run(self, item: dict[str, Any]) -> dict[str, Any]:
        """Return the post-processed item."""
        with plain_errors():
            result: dict[str, Any] = self.part("evaluator").process(self.part("preprocessing")(item))
        return result


class OrganModel(ServedBundle):
    """``ebp_organs``. It keeps the last scan loaded, so that a further click is quick."""

    def __init__(self, *checkpoints: Path, overlay: str | None = None) -> None:
        super().__init__("ebp_organs", *checkpoints, overlay=overlay, prompted=True)

    @property
    def organs(self) -> dict[str, int]:
        """The name and label value of each organ that the weights know, in the order in which replies number them."""
        return dict(sorted(self.part("network_def").organs.items(), key=lambda organ: organ[1]))
