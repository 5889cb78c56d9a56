"""Render radiographs (DRRs) from CT, alone or together with a 3D target in the same frame."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from monai.transforms import MapTransform, Orientation, Randomizable, Transform

from monai_ebp.data.cases import Folders
from monai_ebp.data.films import SOURCE_DEPTH_KEY
from monai_ebp.data.tasks import task_labels
from monai_ebp.errors import InputError
from monai_ebp.geometry.draws import uniform
from monai_ebp.geometry.grid import apply_affine
from monai_ebp.projection.appearance import rescale, vary_appearance
from monai_ebp.projection.exposures import Misalignment, Variation, draw_frontal, draw_lateral, draw_patient
from monai_ebp.projection.geometry import Geometry
from monai_ebp.projection.pairs import prepare_case, render_pair, structure_centre
from monai_ebp.projection.render import AIR_HU, render
from monai_ebp.projection.shapes import ShapeAtlas

__all__ = [
    "PrepareDRRCased",
    "RandDRRPair",
    "RandDRRPaird",
    "RenderDRR",
    "RenderDRRd",
    "SelectTarget",
    "SelectTargetd",
    "choose_structure",
]


def choose_structure(dataset_dir: Folders, structure: str | None, target: str | Sequence[float] = "label") -> str:
    """The name of what a model learns: `structure`, or else the data set's only label, or else the target's kind."""
    if target != "label":
        return structure or ("hu" if target == "hu" else "hu_range")
    names = list(task_labels(dataset_dir))
    if structure in names or (structure is None and len(names) == 1):
        return structure or names[0]
    problem = "has several labels" if structure is None else f"has no label {structure!r}"
    raise InputError(f"{dataset_dir}: {problem}; set structure to one of {', '.join(names)}")


class SelectTarget(Transform):
    """Make the volume that a network is to recover, (1, X, Y, Z) in [0, 1] on the CT's grid.

    Args:
        target: ``"label"`` for one value of the label map, a pair ``[low, high]`` for the voxels in that HU range, or
            ``"hu"`` for the CT itself, with -1000 to 1000 HU mapped to 0 to 1.
    """

    def __init__(self, target: str | Sequence[float] = "label") -> None:
        is_range = isinstance(target, list | tuple) and len(target) == 2 and target[0] < target[1]
        if not is_range and target not in ("label", "hu"):
            raise InputError(f"target {target!r} is none of 'label', 'hu' and a HU range such as [200, 3000]")
        self.target: Any = target

    def __call__(self, ct: MetaTensor, label: torch.Tensor | None = None, value: int | None = None) -> MetaTensor:
        """`value` picks one label; by default every non-zero one counts."""
        hu = ct.as_tensor()
        if self.target == "hu":
            selected = ((hu.float() - AIR_HU) / (-2 * AIR_HU)).clamp(0, 1)
        elif self.target != "label":
            selected = (hu >= self.target[0]) & (hu <= self.target[1])
        elif label is None:
            raise InputError("the target is a label, but there is none")
        else:
            selected = label > 0 if value is None else label == value
        return MetaTensor(selected.as_subclass(torch.Tensor), affine=ct.affine.clone())


class SelectTargetd(MapTransform):
    """Dictionary twin of `SelectTarget`. `structure` is looked up in the item's ``"labels"``, a name-to-value map."""

    def __init__(
        self,
        keys: str = "image",
        label_key: str = "label",
        target: str | Sequence[float] = "label",
        structure: str | None = None,
    ) -> None:
        super().__init__(keys)
        self.label_key, self.structure, self.select = label_key, structure, SelectTarget(target)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        ct, value = data[self.keys[0]], None
        if self.select.target == "label" and self.structure is not None and "labels" in data:
            if self.structure not in data["labels"]:
                raise InputError(f"the network knows {self.structure}; the data set has {', '.join(data['labels'])}")
            value = data["labels"][self.structure]
        return {**data, self.label_key: self.select(ct, data.get(self.label_key), value)}


class RenderDRR(Transform):
    """Render a CT (1, X, Y, Z) in HU as a film (1, columns, rows) in millimetres of water, on the CT's device.

    The film's affine places it in the CT's world, in the plane of the isocentre. The arguments are those of
    :meth:`~monai_ebp.projection.geometry.Geometry.from_view`, and default to the paper's.
    """

    def __init__(
        self,
        size: int | Sequence[int] = 512,
        pixel_mm: float = 0.51,
        source_mm: float | None = 2000.0,
        view: str = "PA",
        rotation_deg: Sequence[float] = (0.0, 0.0, 0.0),
    ) -> None:
        self._view = (size, pixel_mm, source_mm, view, rotation_deg)
        Geometry.from_view((0.0, 0.0, 0.0), *self._view)  # refuses bad settings before any scan is read

    def __call__(self, ct: MetaTensor, isocentre_world: torch.Tensor | Sequence[float] | None = None) -> MetaTensor:
        """The isocentre defaults to the middle of the scan."""
        if isocentre_world is None:
            isocentre_world = apply_affine(ct.affine, (torch.tensor(ct.shape[1:], dtype=torch.float64) - 1) / 2)
        geometry = Geometry.from_view(isocentre_world, *self._view)
        film = render(ct.as_tensor()[0], ct.affine, geometry)
        meta = {SOURCE_DEPTH_KEY: geometry.source_depth_mm, "original_channel_dim": 0}
        return MetaTensor(film[None], affine=geometry.pixel_to_world, meta=meta)


class RenderDRRd(MapTransform):
    """Dictionary twin of `RenderDRR`, which aims at the target under `centre_key` if that is given and not empty."""

    def __init__(self, keys: str = "image", centre_key: str | None = None, **view: Any) -> None:
        super().__init__(keys)
        self.centre_key, self.render = centre_key, RenderDRR(**view)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item, centre = dict(data), None
        if self.centre_key is not None and (target := item[self.centre_key]).max() > 0.5:
            centre = structure_centre(target.as_tensor()[0], target.affine)
        for key in self.key_iterator(item):
            item[key] = self.render(item[key], centre)
        return item


def _prepare(ct: MetaTensor, target: torch.Tensor, atlas: ShapeAtlas | None = None) -> dict[str, Any]:
    if not target.max() > 0.5:
        raise InputError(f"{ct.meta.get('filename_or_obj', 'the scan')}: holds none of the structure to be learnt")
    to_ras = Orientation("RAS", labels=(("L", "R"), ("P", "A"), ("I", "S")))
    turned: Any = [
        to_ras(MetaTensor(each.as_subclass(torch.Tensor), affine=ct.affine.clone())) for each in (ct, target)
    ]
    return prepare_case(turned[0].as_tensor()[0], turned[1].as_tensor()[0], turned[0].affine, atlas)


class PrepareDRRCased(MapTransform):
    """Reduce an item's CT and target to the small case from which training renders its batches.

    With an `atlas`, from `read_atlas`, the case can take on each of its shapes.
    """

    def __init__(self, keys: str = "image", label_key: str = "label", atlas: ShapeAtlas | None = None) -> None:
        super().__init__(keys)
        self.label_key, self.atlas = label_key, atlas

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        return _prepare(data[self.keys[0]], data[self.label_key], self.atlas)


class RandDRRPair(Randomizable, Transform):
    """Render a film and its aligned 3D target in a random pose, anatomy and appearance.

    Args:
        size: The side of the target, (1, depth, columns, rows). It follows the film's rays from back to front, is as
            deep as the film is wide, and is centred on the structure.
        film_size: The side of the film, (1, columns, rows) in [0, 1]; by default `size`.
        variation: The ranges of pose and anatomy.
        appearance: The strength of the changes in appearance; 0 leaves the line integrals, scaled, and None leaves
            them in millimetres of water.
        lateral: If given, `from_case` also renders a lateral view, which differs from the frontal one by this much.
    """

    def __init__(
        self,
        size: int = 64,
        film_size: int | None = None,
        variation: Variation | None = None,
        appearance: float | None = 1.0,
        lateral: Misalignment | None = None,
    ) -> None:
        self.size, self.film_size = size, film_size or size
        self.variation, self.appearance, self.lateral = variation or Variation(), appearance, lateral

    def randomize(self, data: Any = None) -> None:
        self._seed = int(self.R.randint(2**31))

    def __call__(self, ct: MetaTensor, target: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:  # type: ignore[override]
        pair = self.from_case(_prepare(ct, target))
        return pair["image"], pair["label"]

    def from_case(self, case: Mapping[Any, Any]) -> dict[Hashable, Any]:
        """Render from what `PrepareDRRCased` has made, so that a scan is prepared once for many pairs.

        Returns:
            ``"image"``, ``"label"`` and the film's ``"field_mm"``. With `lateral` also that view, the share of each of
            its rays in the structure as ``"lateral_thickness"``, and its stated width over the frontal's as
            ``"width_ratio"``.
        """
        self.randomize()
        device, variation, rays = case["hu"].device, self.variation, max(2 * self.size, self.film_size)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self._seed)
            patient, added_hu = draw_patient(variation, case["shapes"]), uniform(-1, 1) * variation.density_hu
            frontal = draw_frontal(patient, variation, rays)
            film, target = render_pair(case, frontal, self.size, variation.extend, added_hu)
            pair: dict[Hashable, Any] = {"image": self._finish(film), "label": target, "field_mm": frontal.field_mm}
            if self.lateral is not None:
                side = draw_lateral(patient, variation, self.lateral, rays)
                film, target = render_pair(case, side, self.size, variation.extend, added_hu)
                pair |= {"lateral": self._finish(film), "lateral_thickness": target.mean(1)}
                pair["width_ratio"] = film.new_tensor(side.stated_field_mm / frontal.field_mm)
        return pair

    def _finish(self, film: torch.Tensor) -> torch.Tensor:
        if self.appearance is not None:
            film = (vary_appearance(film[None], self.appearance) if self.appearance else rescale(film[None]))[0]
        return F.adaptive_avg_pool2d(film, self.film_size)


class RandDRRPaird(Randomizable, MapTransform):
    """Dictionary twin of `RandDRRPair`: the film replaces the CT, and the aligned target the one on the CT's grid.

    It also takes the items of `PrepareDRRCased`. The item gains the further keys of `RandDRRPair.from_case`.
    """

    def __init__(self, keys: str = "image", label_key: str = "label", **settings: Any) -> None:
        MapTransform.__init__(self, keys)
        self.label_key, self.pair = label_key, RandDRRPair(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.pair.R = self.R
        prepared = self.keys[0] not in data and "hu" in data
        pair = self.pair.from_case(data if prepared else _prepare(data[self.keys[0]], data[self.label_key]))
        film, target = pair.pop("image"), pair.pop("label")
        return {**data, **pair, self.keys[0]: film, self.label_key: target}
