"""The methods that the benchmark compares. Each is the `ebp_organs` bundle's configs, with overlays or overrides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_ebp.benchmark.segmenter import Segmenter
from monai_ebp.data.dataset_json import organ_key
from monai_ebp.engines.failures import plain_errors
from monai_ebp.engines.overrides import check_overrides
from monai_ebp.errors import InputError
from monai_ebp.paths import BUNDLES

__all__ = ["METHODS", "Method"]

_BUNDLE = BUNDLES / "ebp_organs"


@dataclass(frozen=True)
class Method:
    """How to train and run one method.

    Args:
        title: its name in tables.
        prompts: what it is scored with: "none", "true box", or "found box" (the box of the trained default's mask).
        overlays: configs that go over both ``train.json`` and ``inference.json``.
        training: overrides of ``train.json``.
        inference: overrides of ``inference.json``.
        shipped: whether it takes the config's own weights, and is not trained.
    """

    title: str
    prompts: tuple[str, ...]
    overlays: tuple[str, ...] = ()
    training: Mapping[str, Any] = field(default_factory=dict)
    inference: Mapping[str, Any] = field(default_factory=dict)
    shipped: bool = False

    def overridden(self, overrides: Mapping[str, Mapping[str, Any]]) -> Method:
        """Return the method with more ``"training"`` and ``"inference"`` overrides, which are checked at once."""
        training = {**self.training, **overrides.get("training", {})}
        inference = {**self.inference, **overrides.get("inference", {})}
        if self.shipped and (training or inference.keys() & {"checkpoint", "weights"}):
            raise InputError(f"{self.title}: takes neither training settings nor other weights")
        check_overrides(self._files("train.json"), training)
        check_overrides(self._files("inference.json"), inference)
        return replace(self, training=training, inference=inference)

    def train(self, cases: Sequence[dict[str, Any]], folder: Path, **settings: Any) -> None:
        """Train until the minutes in `settings` are used, resuming from `folder`. Nothing is validated."""
        # A tuple is not searched for MONAI's `$` and `@`, so names stay text.
        data = {"train#dataset#data": tuple(cases), "validate#dataset#data": ()}
        overrides = {"epochs": 10**6, **self.training, **settings, **data, "output_dir": folder}
        _resolve(self._files("train.json"), overrides, "initialize", "run")

    def load(self, folder: Path, device: str, organs: Sequence[str]) -> Segmenter:
        """Return the method with the last weights in `folder`, or the shipped ones, for the `organs` that it knows."""
        files = self._files("inference.json", "evaluate.json")
        own = {**self.inference, "device": device, **({} if self.shipped else {"checkpoint": folder / "model.pt"})}
        (network,) = _resolve(files, own, "network_def")
        known = {name: value for name, value in network.organs.items() if organ_key(name) in map(organ_key, organs)}
        own |= {"network_def": network, "organs": tuple(known), "dataset#data": (), "handlers": []}
        preprocessing, evaluator = _resolve(self._files("inference.json"), own, "preprocessing", "evaluator")
        return Segmenter(known, preprocessing, evaluator, *_resolve(files, own, "scoring"))

    def _files(self, *configs: str) -> list[str]:
        return [str(_BUNDLE / "configs" / name) for name in (*configs, *self.overlays)]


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
    "shipped": Method("EBP, default, shipped weights", ("none", "true box"), shipped=True),
    "shipped-paper": Method("EBP, paper.json, shipped weights", ("none", "true box"), ("paper.json",), shipped=True),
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
