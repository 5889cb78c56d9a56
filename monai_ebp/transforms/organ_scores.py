"""Scoring a label map of organs against the truth, on the scan's own grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from monai.transforms import MapTransform
from torch import Tensor

from monai_ebp.data.labelled import declared_organs, label_values
from monai_ebp.data.volumes import empty_label
from monai_ebp.geometry.field import Field
from monai_ebp.metrics.overlap import Metrics, score_labels
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.organ import OrganShells
from monai_ebp.surface.voxels import paint_surfaces

__all__ = ["ScoreOrgansd"]

STAGES = {"coarse_": ("locator", "coarse"), "zoom_": ("detail", "zoomed")}
"""For the columns of each earlier stage: the network's part that makes it, and its field in `OrganShells`."""

_NOT_FOR_STAGES = ("volume_ratio", "empty_label", "empty_prediction")


class ScoreOrgansd(MapTransform):
    """Add ``"scores"``, a row for each organ that was asked for and that the case labels. Follows `MakeLabelMapd`.

    An organ with no voxel in the label counts as absent, so that a false find shows, unless the case lists its
    labelled organs without it. An absent organ that is not found gets no row.

    Args:
        network: the model, for its organs' values and the `STAGES` that it has.
        keys: the predicted label map.
        label_key: the true one.
        metrics: metrics of masks by column; see `score_labels`.
        shell_metrics: metrics of ``"shells"`` by column, such as `ShellConvergenceMetric`.
    """

    def __init__(
        self,
        network: BoundaryNet,
        keys: str = "pred",
        label_key: str = "label",
        metrics: Metrics | None = None,
        shell_metrics: Mapping[str, Callable[[Sequence[OrganShells]], Tensor]] | None = None,
    ) -> None:
        super().__init__(keys)
        self.network, self.label_key = network, label_key
        self.metrics, self.shell_metrics = metrics, shell_metrics or {}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        truth, organs = data[self.label_key], self.network.organs
        asked = data["result"]["structures"] if "result" in data else {name: {} for name in organs}
        values = {name: (organs[name], value) for name, value in label_values(data, organs).items() if name in asked}
        spacing_mm = truth.affine[:3, :3].norm(dim=0)
        may_be_absent = declared_organs(data, organs) if "labelled" in data else organs

        rows = {}
        for name, scores in score_labels(data[self.keys[0]], truth, values, spacing_mm, self.metrics).items():
            if not scores["empty_label"] or (name in may_be_absent and not scores["empty_prediction"]):
                reported = {key: asked[name][key] for key in ("prompt", "confidence", "shells") if key in asked[name]}
                rows[name] = {"structure": name, **reported, **scores}
        values = {name: values[name] for name in rows}

        shells: Sequence[OrganShells] = data.get("shells", ())
        for column, metric in self.shell_metrics.items():
            for organ in (organ for organ in shells if organ.name in rows):
                value = float(metric([organ]))
                rows[organ.name][column] = None if math.isnan(value) else value
        for prefix, (part, field) in STAGES.items():
            if getattr(self.network, part, None) is not None:
                labels = Field(empty_label(truth).as_tensor()[0], truth.affine)
                found = [organ for organ in shells if getattr(organ, field) is not None]
                paint_surfaces(labels, [(organ.value, getattr(organ, field), organ.prompt.box) for organ in found])
                for name, scores in score_labels(labels.values, truth, values, spacing_mm, self.metrics).items():
                    rows[name] |= {prefix + key: value for key, value in scores.items() if key not in _NOT_FOR_STAGES}
        return {**data, "scores": list(rows.values())}
