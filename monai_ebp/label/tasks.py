"""MONAI Label's task interfaces, as thin wrappers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from monai_ebp.data.dataset_json import organ_key
from monai_ebp.errors import InputError
from monai_ebp.label.agreement import AgreementScores
from monai_ebp.label.models import OrganModel, ServedBundle
from monai_ebp.label.replies import make_reply
from monai_ebp.label.submissions import Submission
from monai_ebp.label.training import FineTuning

__all__ = ["AutomaticTask", "InteractiveTask", "LeastAgreement", "ScoreAgreement", "TrainOrgans", "XrayTask"]

Request = dict[str, Any]

_SKIP_SECONDS = 600


class _BundleTask(InferTask):
    """Answers a request with one run of a bundle. Subclasses say which of its keys go into the item."""

    def __init__(self, model: ServedBundle, kind: InferType, description: str, config: Request | None = None) -> None:
        super().__init__(kind, None, 3, description, config)
        self.model = model

    def is_valid(self) -> bool:
        return self.model.checkpoint.exists()

    def get_path(self, validate: bool = True) -> str:
        return str(self.model.checkpoint)

    def info(self) -> Request:
        return {**super().info(), "labels": self._labels()}

    def __call__(self, request: Request) -> tuple[str, Request]:
        if not request["image"]:
            raise InputError("the studies folder has no image of that name")
        return make_reply(self._model_for(request).run({"image": request["image"], **self._keys(request)}), request)

    def _model_for(self, request: Request) -> ServedBundle:
        return self.model

    def _labels(self) -> dict[str, int]:
        organs = self.model.part("network_def").organs
        return {name: number for number, name in enumerate(sorted(organs, key=organs.get), 1)}

    def _keys(self, request: Request) -> Request:
        raise NotImplementedError


class AutomaticTask(_BundleTask):
    """Every organ that the weights know, or those in the request's ``organs``."""

    def __init__(self, model: OrganModel) -> None:
        super().__init__(model, InferType.SEGMENTATION, "Organs in CT, with no prompt")

    def _keys(self, request: Request) -> Request:
        return {"organs": request.get("organs") or None}


class InteractiveTask(_BundleTask):
    """The structure that ``label`` names, from ``foreground`` and ``background`` clicks and an ``roi``.

    One that the weights in service do not know is outlined by the shipped ones, from the prompts alone.
    """

    def __init__(self, model: OrganModel) -> None:
        super().__init__(model, InferType.DEEPGROW, "Any one structure in CT, from clicks or a box")
        self.organ_model, self.outliner = model, OrganModel(overlay="outline.json")

    def _model_for(self, request: Request) -> ServedBundle:
        known = not request.get("label") or organ_key(request["label"]) in map(organ_key, self.organ_model.organs)
        return self.model if known else self.outliner

    def _keys(self, request: Request) -> Request:
        prompts = {key: request[key] for key in ("foreground", "background", "roi") if request.get(key)}
        if not prompts and not request.get("label"):
            raise InputError("give an organ's name as label, a foreground click or an roi")
        return {**prompts, "organs": [request["label"]] if request.get("label") else None}


class XrayTask(_BundleTask):
    """A 3D mask from a frontal X-ray, on a grid of its own. ``lateral`` may name another image of the `datastore`."""

    def __init__(self, model: ServedBundle, datastore: Callable[[], Datastore]) -> None:
        options = {"pixel_mm": 0.0, "lateral": ""}
        super().__init__(model, InferType.SEGMENTATION, "3D lungs from a frontal and a lateral chest X-ray", options)
        self.datastore = datastore

    def _labels(self) -> dict[str, int]:
        return {self.model.part("network_def").settings["structure"]: 1}

    def _keys(self, request: Request) -> Request:
        keys = {"pixel_mm": request.get("pixel_mm") or None}  # Slicer's table of options shows 0 as a blank
        if name := str(request.get("lateral") or ""):
            if name not in self.datastore().list_images():
                raise InputError(f"lateral {name!r}: the studies folder has no image of that name")
            keys["lateral"] = self.datastore().get_image_info(name)["stored_path"]
        return keys


class TrainOrgans(TrainTask):
    """Runs `FineTuning` on the final labels."""

    def __init__(self, tuning: FineTuning, offered: Callable[[], dict[str, int]]) -> None:
        super().__init__("Train the organ model further on the submitted labels, new organs included")
        self.tuning = tuning
        self.offered = offered

    def config(self) -> Request:
        return dict(self.tuning.defaults)

    def stats(self) -> Request:
        return self.tuning.status()

    def __call__(self, request: Request, datastore: Datastore) -> Request:
        final = DefaultLabelTag.FINAL
        submissions = [
            Submission(
                datastore.get_image_info(name)["stored_path"],
                datastore.get_label_uri(name, final),
                datastore.get_label_info(name, final).get("label_info") or (),
            )
            for name in sorted(datastore.get_labeled_images())
        ]
        self.tuning.run(submissions, self.offered(), request)
        return self.stats()


def _unlabelled(datastore: Datastore) -> dict[str, str]:
    return {name: datastore.get_image_info(name)["stored_path"] for name in sorted(datastore.get_unlabeled_images())}


class ScoreAgreement(ScoringMethod):
    """Scores every unlabelled scan ahead of time."""

    def __init__(self, scores: AgreementScores) -> None:
        super().__init__("Measure how well the shells agree on each unlabelled scan")
        self.scores = scores

    def __call__(self, request: Request, datastore: Datastore) -> dict[str, float | None]:
        return self.scores.score(_unlabelled(datastore))


class LeastAgreement(Strategy):
    """Offers the unlabelled scan whose shells agree least, passing over any offered in the last ten minutes.

    A request spends at most its ``seconds`` (30) on scans that have no score yet. Scans without organs come last.
    """

    def __init__(self, scores: AgreementScores) -> None:
        super().__init__("The unlabelled scan on which the shells agree least")
        self.scores = scores

    def __call__(self, request: Request, datastore: Datastore) -> Request | None:
        images = _unlabelled(datastore)
        scores = self.scores.score(images, request.get("seconds", 30))
        if not scores:
            return None
        long_ago = time.time() - _SKIP_SECONDS

        def turn(name: str) -> tuple[float, float]:
            offer = datastore.get_image_info(name).get("strategy", {}).get(request["strategy"], {})
            return max(offer.get("ts", 0), long_ago), math.inf if (score := scores[name]) is None else score

        chosen = min(scores, key=turn)
        return {"id": chosen, "agreement": scores[chosen], "scored": len(scores), "unlabelled": len(images)}
