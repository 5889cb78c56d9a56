"""Ranking scans by how well their shells agree."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from monai_ebp.data.fingerprints import stamp
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError
from monai_ebp.label.models import OrganModel

__all__ = ["AgreementScores"]

logger = logging.getLogger(__name__)

_LEAST_ML = 10.0  # shells never agree on a smaller find


class AgreementScores:
    """Each scan's mean shell agreement over the organs found in it, remembered until the scan or the weights change.

    Args:
        model: the weights in service.
        folder: holds a small file for each score, so that several processes can score at once.
    """

    def __init__(self, model: OrganModel, folder: Path) -> None:
        self.model = model
        self.folder = folder

    def score(self, images: Mapping[str, str], seconds: float = math.inf) -> dict[str, float | None]:
        """Score ``{name: path}``, leaving out files that are not CT. A scan without organs scores None.

        After `seconds`, once there is a scan to return, those that have no stored score are left out too.
        """
        deadline = time.monotonic() + seconds
        scores: dict[str, float | None] = {}
        for name, image in images.items():
            path = self.folder / f"{stamp([image, self.model.checkpoint])}.json"
            if not path.exists() and (not scores or time.monotonic() < deadline):
                write_files({path: {"format_version": 1, **self._measure(image)}})
            if path.exists() and "error" not in (stored := json.loads(path.read_bytes())):
                scores[name] = stored["agreement"]
        return scores

    def _measure(self, image: str) -> dict[str, float | str | None]:
        self.model.part("network_def")  # unusable weights are no fault of the scan's
        try:
            structures = self.model.run({"image": image})["result"]["structures"]
        except InputError as error:
            logger.warning("Not offered for labelling: %s", error)
            return {"error": str(error)}
        sizeable = [each["shell_agreement"] for each in structures.values() if each["volume_ml"] >= _LEAST_ML]
        measured = [each for each in sizeable if each is not None]  # the lowest would always be the thin veins'
        return {"agreement": fmean(measured) if measured else None}
