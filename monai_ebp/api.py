"""The functions. Each builds its parts from a bundle's own `inference.json`, or is one transform."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from torch import nn

from monai_ebp.data.cases import case_in_memory
from monai_ebp.data.sources import Source
from monai_ebp.data.volumes import read_ct
from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.paths import BUNDLES

__all__ = ["inference_config", "outline", "render_drr", "segment", "unproject"]

PathLike = str | os.PathLike[str]


def segment(
    ct: Source,
    organs: str | Sequence[str] | None = None,
    box: Sequence[int] | None = None,
    points: Sequence[Sequence[float]] | None = None,
    output_dir: PathLike | None = None,
    *,
    background: Sequence[Sequence[float]] | None = None,
    situs_inversus: bool = False,
    series: str | int | None = None,
    formats: str | Sequence[str] | None = None,
    overwrite: bool = False,
    checkpoint: PathLike | None = None,
    device: str | torch.device | None = None,
) -> MetaTensor:
    """Segment organs in one CT.

    Args:
        ct: a file, a DICOM series' folder, a `MetaTensor`, or an `itk`, SimpleITK or nibabel image, in HU.
        organs: names to segment; by default all that the weights know.
        box: `[i0, i1, j0, j1, k0, k1]` round one organ, in voxel indices of `ct`, each range without its end.
        points: `[[i, j, k], ...]` inside one organ.
        output_dir: where to write the mask, the report and a preview; by default nothing is written.
        background: `[[i, j, k], ...]` outside it.
        situs_inversus: the patient's organs lie mirrored.
        series: the number, UID or description of the DICOM series to take, if the folder holds several.
        formats: further files to write, of "dicom-seg", "rtstruct", "seg.nrrd" and "stl".
        overwrite: compute again what `output_dir` already holds, and replace it even if it was changed.
        checkpoint: weights to use in place of the shipped ones.
        device: by default a GPU if there is one.

    Returns:
        The (1, X, Y, Z) uint8 label map on the grid of `ct`, with the report in `.meta["report"]`.

    Raises:
        InputError: with one line that names the file or value and the cause.
    """
    settings: dict[str, Any] = {"organs": organs, "box": box, "points": points, "series": series, "device": device}
    settings |= {"background": background, "situs_inversus": situs_inversus, "formats": formats, "overwrite": overwrite}
    item = _run_one("ebp_organs", ct, output_dir, checkpoint, settings)
    return _with_meta(item["pred"], report=item["result"])


def outline(
    ct: Source,
    box: Sequence[int] | None = None,
    points: Sequence[Sequence[float]] | None = None,
    background: Sequence[Sequence[float]] | None = None,
    mask: Source | None = None,
    output_dir: PathLike | None = None,
    *,
    series: str | int | None = None,
    formats: str | Sequence[str] | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
) -> MetaTensor:
    """Outline whatever a box, clicks or a rough mask point at in one CT. The arguments are those of `segment`, and:

    Args:
        mask: a file or tensor from any tool. Alone, it is moved onto the boundary; with clicks, it is edited near them.

    Returns:
        The (1, X, Y, Z) uint8 mask, 1 inside the structure, with the report in `.meta["report"]`.
    """
    settings: dict[str, Any] = {"box": box, "points": points, "background": background, "series": series}
    settings |= {"mask": Path(mask) if isinstance(mask, str) else mask, "formats": formats, "overwrite": overwrite}
    item = _run_one("ebp_organs", ct, output_dir, None, {**settings, "device": device, "overlay": "outline.json"})
    return _with_meta(item["pred"], report=item["result"])


def render_drr(
    ct: Source,
    size: int | Sequence[int] = 512,
    pixel_mm: float = 0.51,
    source_mm: float | None = 2000,
    view: str = "PA",
    *,
    rotation_deg: Sequence[float] = (0.0, 0.0, 0.0),
    series: str | int | None = None,
) -> MetaTensor:
    """Render a radiograph of a CT, aimed at the middle of the scan.

    Args:
        ct: as for `segment`.
        size: the film's side in pixels, or (columns, rows).
        pixel_mm: the pixel size at the isocentre.
        source_mm: the distance from the source to the isocentre; `None` gives parallel rays.
        view: "PA", "AP" or "lateral".
        rotation_deg: turns the view about the film's vertical axis, its horizontal axis and the central ray.
        series: as for `segment`.

    Returns:
        (1, columns, rows) line integrals in millimetres of water, with an affine that places them in the CT's world.
    """
    from monai_ebp.transforms.drr import RenderDRR  # numba takes 60 MB, which segmenting need not pay

    return RenderDRR(size, pixel_mm, source_mm, view, rotation_deg)(read_ct(ct, series, keep_padding=True))


def unproject(
    xray: Source,
    pixel_mm: float | Sequence[float] | None = None,
    samples: int = 32,
    output_dir: PathLike | None = None,
    *,
    lateral: Source | None = None,
    pixel_sizes: PathLike | None = None,
    seed: int = 0,
    formats: str | Sequence[str] | None = None,
    overwrite: bool = False,
    checkpoint: PathLike | None = None,
    device: str | torch.device | None = None,
) -> MetaTensor:
    """Recover a 3D mask and its volume from a frontal X-ray and, if there is one, a lateral X-ray.

    Args:
        xray: a PNG, JPEG, NIfTI or DICOM file, or an image in memory such as `render_drr` returns. A folder
            may hold both DICOM files of one study.
        pixel_mm: the pixel size in the patient, in place of the file's. Without either there is no volume.
        samples: how many masks to draw.
        output_dir: where to write the mask, probability, projection, report and preview; by default nothing is written.
        lateral: the lateral view, facing either way. If it has no pixel size, it takes the one given for `xray`.
        pixel_sizes: a CSV with the columns `file` and `pixel_mm`, which comes before `pixel_mm`.
        seed: the same seed draws the same masks.
        formats: further files to write, of "seg.nrrd" and "stl".
        overwrite: compute again what `output_dir` already holds, and replace it even if it was changed.
        checkpoint: weights to use in place of the shipped ones.
        device: by default a GPU if there is one.

    Returns:
        The (1, X, Y, Z) uint8 mask. `.meta["report"]` is the report, and `.meta["prob"]` the mean probability.

    Raises:
        InputError: with one line that names the file or value and the cause.
    """
    settings: dict[str, Any] = {"pixel_mm": pixel_mm, "samples": samples, "seed": seed, "device": device}
    settings |= {"formats": formats, "overwrite": overwrite, "pixel_sizes": pixel_sizes and Path(pixel_sizes)}
    settings["lateral"] = Path(lateral) if isinstance(lateral, str) else lateral
    if pixel_sizes and not isinstance(xray, str | os.PathLike):
        raise InputError("pixel_sizes names files: give pixel_mm for an image in memory")
    item = _run_one("xray_unprojection", xray, output_dir, checkpoint, settings)
    return _with_meta(item["pred"], report=item["result"], prob=item["prob"].as_tensor().cpu())


def inference_config(
    bundle: str, checkpoint: PathLike | None = None, overlay: str | None = None, **settings: Any
) -> ConfigParser:
    """A shipped bundle's `inference.json` under an `overlay` and `settings`, with a network that stays loaded.

    A setting of `None` keeps the config's own value. Give paths as `Path`, since MONAI evaluates some strings.
    """
    root = BUNDLES / bundle
    # The configs name classes by full path, so MONAI's slow scan of its modules for short names is left out.
    files = [str(root / "configs" / name) for name in ("inference.json", overlay) if name]
    config = ConfigParser(ConfigParser.load_config_files(files), excludes="monai")
    config["bundle_root"] = root
    for key, value in settings.items():
        if isinstance(value, str) and value.startswith(("$", "@", "%")):
            raise InputError(f"{key} {value!r} must not start with {value[0]}")
        if value is not None:
            is_names = isinstance(value, list) and any(isinstance(each, str) for each in value)
            config[key] = tuple(value) if is_names else value  # MONAI evaluates nothing inside a tuple
    device = _usable_device(config.get_parsed_content("device"))
    weights = Path(checkpoint or config.get_parsed_content("checkpoint")).expanduser()
    version = (weights.resolve(), weights.stat().st_mtime_ns) if weights.is_file() else None
    config["network_def"] = _network(weights, bundle, device, version)
    return config


@lru_cache(maxsize=4)
def _network(path: Path, bundle: str, device: torch.device, version: object) -> nn.Module:
    """`version` is part of the cache's key, so that retrained weights are loaded afresh."""
    return load_network(path, bundle).to(device)


def _usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch asserts
        raise InputError(f"the device {device} is not available") from error


def _run_one(
    bundle: str, source: Source, output_dir: PathLike | None, checkpoint: PathLike | None, settings: dict[str, Any]
) -> dict[str, Any]:
    folder = None if output_dir is None else Path(output_dir).expanduser()
    with plain_errors():
        if isinstance(source, str | os.PathLike):
            settings["dataset_dir"] = Path(source)
        else:
            settings["dataset#data"] = (case_in_memory(source),)
        config = inference_config(bundle, checkpoint, output_dir=folder, **settings)
        if folder is None:
            config["output_dir"] = None
        evaluator = config.get_parsed_content("evaluator")
        if (count := len(evaluator.dataset)) > 1:
            advice = "give one, choose a DICOM series with `series`, or use the monai-ebp command"
            raise InputError(f"{source}: holds {count} cases; {advice}")
        item: dict[str, Any] = evaluator.run_one()
    return item


def _with_meta(mask: MetaTensor, **extra: Any) -> MetaTensor:
    return MetaTensor(mask.as_tensor().cpu(), meta={**mask.meta, **extra})
