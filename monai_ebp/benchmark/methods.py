"""The methods that the benchmark compares. Each is the `ebp_organs` bundle's configs, with overlays or overrides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.engines.failures import plain_errors
from monai_ebp.engines.overrides import check_overrides
from monai_ebp.paths import BUNDLES
from monai_ebp.transforms.organ_scores import ScoreOrgansd

__all__ = ["METHODS", "Method", "load_scoring"]

_BUNDLE = BUNDLES / "ebp_organs"


@dataclass(frozen=True)
class Method:
    """How to train and run one method.

    Args:
        title: its name in tables.
        prompts: what it is scored with: "none", "true box", or "found box" (the box of default EBP's mask).
        overlays: configs that go over both ``train.json`` and ``inference.json``.
        training: overrides of ``train.json``.
        inference: overrides of ``inference.json``.
    """

    title: str
    prompts: tuple[str, ...]
    overlays: tuple[str, ...] = ()
    training: Mapping[str, Any] = field(default_factory=dict)
    inference: Mapping[str, Any] = field(default_factory=dict)

    def overridden(self, overrides: Mapping[str, Mapping[str, Any]]) -> Method:
        """Return the method with more ``"training"`` and ``"inference"`` overrides, which are checked at once."""
        training = {**self.training, **overrides.get("training", {})}
        inference = {**self.inference, **overrides.get("inference", {})}
        check_overrides(self._files("train.json"), training)
        check_overrides(self._files("inference.json"), inference)
        return replace(self, training=training, inference=inference)

    def train(self, cases: Sequence[dict[str, Any]], folder: Path, **settings: Any) -> None:
        """Train until the minutes in `settings` are used, resuming from `folder`. Nothing is validated."""
        # A tuple is not searched for MONAI's `$` and `@`, so names stay text.
        data = {"train#dataset#data": tuple(cases), "validate#dataset#data": ()}
        overrides = {"epochs": 10**6, **self.training, **settings, **data, "output_dir": folder}
        _resolve(self._files("train.json"), overrides, "initialize", "run")

    def load(self, folder: Path, device: str) -> CaseEvaluator:
        """Return an evaluator, without cases or outputs, for the last weights in `folder`."""
        own = {"checkpoint": folder / "model.pt", "device": device, "dataset#data": (), "handlers": []}
        evaluator: CaseEvaluator = _resolve(self._files("inference.json"), {**self.inference, **own}, "evaluator")[0]
        return evaluator

    def _files(self, config: str) -> list[str]:
        return [str(_BUNDLE / "configs" / name) for name in (config, *self.overlays)]


def load_scoring(network: nn.Module) -> ScoreOrgansd:
    """Return the scoring of ``evaluate.json``, for any method's network."""
    files = [str(_BUNDLE / "configs" / name) for name in ("inference.json", "evaluate.json")]
    scoring: ScoreOrgansd = _resolve(files, {"network_def": network}, "scoring")[0]
    return scoring


def _resolve(files: Sequence[str], overrides: Mapping[str, Any], *keys: str) -> list[Any]:
    parser = ConfigParser(ConfigParser.load_config_files(files))
    parser.update({**overrides, "bundle_root": _BUNDLE})
    with plain_errors():
        return [parser.get_parsed_content(key) for key in keys]


def _baseline(title: str, prompt: str, network: str, **training: Any) -> Method:
    objective = {"_target_": "monai_ebp.benchmark.baselines.VoxelObjective", "network": "@network_def"}
    inferer = {"_target_": "monai_ebp.benchmark.baselines.VoxelInferer"}
    return Method(
        title,
        (prompt,),
        training={
            "network_class": f"monai_ebp.networks.baselines.{network}",
            "train#objective": objective,
            **training,
        },
        inference={"network_def#bundle": "baselines", "inferer": inferer, "postprocessing#transforms": []},
    )


METHODS = {
    "ebp": Method("EBP, default", ("none", "true box")),
    "ebp-paper": Method("EBP, paper.json", ("found box", "true box"), ("paper.json",)),
    "box-unet": _baseline("Box U-Net", "true box", "BoxUNet", cases_per_step=4),
    "zoo-unet": _baseline("Zoo U-Net", "none", "ZooUNet", cases_per_step=2),
    "vnet": _baseline(
        "VNet",
        "true box",
        "PaperVNet",
        cases_per_step=1,
        learning_rate=1e-3,
        **{"optimizer#_target_": "torch.optim.AdamW"},
    ),
}
