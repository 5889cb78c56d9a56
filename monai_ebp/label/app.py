"""The MONAI Label app."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.datastore.local import LocalDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random

from monai_ebp.data.organs import organ_names
from monai_ebp.data.suffixes import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of, visible_entries
from monai_ebp.label.agreement import AgreementScores
from monai_ebp.label.handedness import right_handed, served_path
from monai_ebp.label.models import OrganModel, ServedBundle
from monai_ebp.label.submissions import with_organs
from monai_ebp.label.tasks import AutomaticTask, InteractiveTask, LeastAgreement, ScoreAgreement, TrainOrgans, XrayTask
from monai_ebp.label.training import FineTuning

__all__ = ["EbpApp", "StudiesFolder"]

_SUFFIXES = (*VOLUME_SUFFIXES, *PICTURE_SUFFIXES, ".dcm")


class StudiesFolder(LocalDatastore):
    """MONAI Label's folder of images, without hidden files, and with extensions in either case.

    A left-handed scan is served from a right-handed copy in ``copies``.
    """

    def __init__(self, *arguments: Any, copies: Path, **settings: Any) -> None:
        self.copies = copies
        super().__init__(*arguments, **settings)

    def get_image_uri(self, image_id: str) -> str:
        stored = super().get_image_uri(image_id)
        return stored and str(right_handed(stored, self.copies))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        info = super().get_image_info(image_id)
        if "path" not in info:
            return info
        served = served_path(info["path"], self.copies)
        return {**info, "path": str(served), "name": served.name, "stored_path": info["path"]}

    def _list_files(self, path: str, patterns: Sequence[str]) -> dict[str, str]:
        return {file.name: file.name for file in visible_entries(Path(path)) if suffix_of(file, _SUFFIXES)}

    def _to_id(self, file: str) -> tuple[str, str]:
        cut = len(file) - len(suffix_of(Path(file), _SUFFIXES) or Path(file).suffix)
        return file[:cut], file[cut:]


class EbpApp(MONAILabelApp):
    """Serves both bundles. Whatever it learns goes to ``model/`` in `app_dir`.

    Args:
        app_dir: the app's working folder.
        studies: the folder of images.
        conf: ``organs``, further names to offer, joined by commas; ``checkpoint``, weights to use until it has trained.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        trained = Path(app_dir, "model", "model.pt")
        self.organ_model = OrganModel(trained, *([Path(conf["checkpoint"])] if conf.get("checkpoint") else []))
        self.tuning = FineTuning(self.organ_model, trained)
        self.scores = AgreementScores(self.organ_model, trained.with_name("agreement"))
        self.xray = XrayTask(ServedBundle("xray_unprojection"), self.datastore)
        super().__init__(app_dir, studies, conf, "monai_ebp", "Organs in CT, and 3D lungs from chest X-rays")

    def offered_organs(self) -> dict[str, int]:
        """The segments that a viewer makes for each scan, numbered as in the automatic model's masks."""
        known = {name: number for number, name in enumerate(self.organ_model.organs, 1)}
        return with_organs(known, organ_names(self.conf.get("organs") or None))

    def info(self) -> dict[str, Any]:
        return {**super().info(), "labels": list(with_organs(self.offered_organs(), self.xray.info()["labels"]))}

    def init_datastore(self) -> StudiesFolder:
        patterns = [f"*{suffix}" for suffix in _SUFFIXES]
        return StudiesFolder(
            self.studies,
            copies=Path(self.app_dir, "right_handed"),
            extensions=patterns,
            auto_reload=settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD,
        )

    def init_infers(self) -> dict[str, Any]:
        return {
            "ebp_organs": AutomaticTask(self.organ_model),
            "ebp_interactive": InteractiveTask(self.organ_model),
            "xray_unprojection": self.xray,
        }

    def init_trainers(self) -> dict[str, Any]:
        return {"ebp_organs": TrainOrgans(self.tuning, self.offered_organs)}

    def init_strategies(self) -> dict[str, Any]:
        return {"least_agreement": LeastAgreement(self.scores), "random": Random(), "first": First()}

    def init_scoring_methods(self) -> dict[str, Any]:
        return {"shell_agreement": ScoreAgreement(self.scores)}
