"""Scoring EBP's label map against the truth, on the scan's own grid."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from monai.data import MetaTensor
from monai.transforms import Transform

from monai_ebp.inferers.boundary import ShellInferer
from monai_ebp.metrics.overlap import score_masks
from monai_ebp.metrics.shell_quality import converged_share, inter_pivot_dice
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.transforms.label_map import coarse_label_map
from monai_ebp.transforms.prompts import AttachTrueBoxesd
from monai_ebp.transforms.training_case import labelled_organs

__all__ = ["ScoreOrgansd"]


class ScoreOrgansd(Transform):
    """Add ``"scores"``, a row for each organ that was asked for and that the case labels. Follows ``MakeLabelMapd``.

    The ``coarse_`` columns score the locator's mask, from which the shells started.

    Args:
        network: the model.
        box_inferer: if given, each organ is segmented again inside its true box, for the ``box_`` columns.
        reconstruction: the transforms that take the inferer's ``"pred"`` to a label map; needed with ``box_inferer``.
    """

    def __init__(
        self,
        network: BoundaryNet,
        box_inferer: ShellInferer | None = None,
        reconstruction: Callable[[dict], dict] | None = None,
    ) -> None:
        self.network, self.box_inferer, self.reconstruction = network, box_inferer, reconstruction

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image, asked = data["image"], data["result"]["structures"]
        variants: dict[str, MetaTensor] = {"": data["pred"]}
        if self.network.locator is not None:
            variants["coarse_"] = coarse_label_map(data["shells"], image)
        if self.box_inferer is not None and self.reconstruction is not None:
            boxed = AttachTrueBoxesd({name: entry["label"] for name, entry in asked.items()})(data)
            boxed["pred"] = self.box_inferer(boxed["image"][None], self.network)[0]
            variants["box_"] = self.reconstruction(boxed)["pred"]
        rows, organs = [], {organ.name: organ for organ in data["shells"]}
        for name, truth in labelled_organs(data, self.network.organs, scoring=True).items():
            if name in asked:  # With the true box, an organ that is absent has no box and is not asked for.
                row = {"structure": name, **{key: asked[name][key] for key in ("prompt", "confidence", "shells")}}
                row["converged"] = converged_share(organs[name].steps_mm)
                row["inter_pivot_dice"] = inter_pivot_dice(organs[name].shells)
                for prefix, labels in variants.items():
                    scores = score_masks(
                        labels.as_tensor()[0] == asked[name]["label"], truth.values, truth.grid.spacing_mm
                    )
                    shown = ("dice", "surface_dice", "hd95_mm") if prefix else scores
                    row.update({prefix + key: scores[key] for key in shown})
                rows.append(row)
        return {**data, "scores": rows}
