"""Paint a data set of synthetic CT from a folder of label maps: `python -m monai_ebp.benchmark.paint SHAPES OUT`."""

from __future__ import annotations

import argparse
import json
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from tqdm import tqdm

from monai_ebp.data.painting.contrast import PHASES
from monai_ebp.data.painting.scans import EXTREMITIES, paint_extremity, paint_on_own_grid, paint_torso
from monai_ebp.data.painting.viscera import ORGANS
from monai_ebp.errors import InputError

__all__ = ["main", "paint_dataset"]

# Real labelled scans are mostly portal venous, so painted ones lean to the other phases.
_PHASE_SHARES = (0.33, 0.37, 0.2, 0.1)


def paint_dataset(
    shapes_dir: Path,
    output_dir: Path,
    *,
    copies: int = 2,
    extremities: int = 8,
    spleen_only: bool = False,
    exclude: Sequence[str] = (),
    spacing_mm: Sequence[float] = (2.0, 2.0, 2.5),
    weight: float = 1.0,
    workers: int = 1,
    seed: int = 0,
) -> None:
    """Write a folder in MSD layout. A case depends on its name and `seed` alone; `main` describes the settings."""
    maps = {path.name.split(".")[0]: path for path in sorted(shapes_dir.glob("[!.]*.nii*"))}
    maps = {name: path for name, path in maps.items() if name not in exclude}
    if not maps:
        raise InputError(f"{shapes_dir}: no NIfTI label maps to paint")
    if output_dir.exists() and any(output_dir.iterdir()):
        raise InputError(f"{output_dir}: already holds files; give a new folder")
    sources: dict[str, Path | str] = dict(maps)
    if not spleen_only:
        sources = {f"{name}_painted{copy}": path for copy in range(copies) for name, path in maps.items()}
        parts = list(EXTREMITIES) * extremities
        sources |= {f"{parts[index]}_painted{index}": parts[index] for index in range(extremities)}
    for folder in ("imagesTr", "labelsTr"):
        (output_dir / folder).mkdir(parents=True)
    paint = partial(_paint_case, output_dir=output_dir, spleen_only=spleen_only, spacing_mm=spacing_mm, seed=seed)
    with ProcessPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        entries = list(tqdm(pool.map(paint, sources, sources.values()), "Painting", len(sources), disable=None))
    organs = ORGANS[:1] if spleen_only else ORGANS
    description = {
        "name": "painted",
        "description": "Synthetic CT painted from label maps",
        "modality": {"0": "CT"},
        "labels": dict(enumerate(("background", *organs))),
        "numTraining": len(entries),
        "training": [entry | {"organs": organs, "weight": weight} for entry in entries],
        "test": [],
    }
    (output_dir / "dataset.json").write_text(json.dumps(description, indent=1))


def _paint_case(
    case: str, source: Path | str, output_dir: Path, spleen_only: bool, spacing_mm: Sequence[float], seed: int
) -> dict[str, Any]:
    rng = np.random.default_rng([seed, zlib.crc32(case.encode())])
    phase = "portal" if spleen_only else str(rng.choice(PHASES, p=_PHASE_SHARES))
    if isinstance(source, str):
        scan = paint_extremity(source, phase, spacing_mm, rng)
    else:
        paint = paint_on_own_grid if spleen_only else paint_torso
        scan = paint(nib.Nifti1Image.from_filename(source), phase, spacing_mm, rng)
    files = {"image": f"./imagesTr/{case}.nii.gz", "label": f"./labelsTr/{case}.nii.gz"}
    for volume, name in zip(scan, files.values(), strict=True):
        volume.to_filename(output_dir / name)
    return files | {"phase": phase}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m monai_ebp.benchmark.paint", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("shapes_dir", type=Path, help="NIfTI label maps with BTCV's 13 organs")
    parser.add_argument("output_dir", type=Path, help="a new folder")
    parser.add_argument("--copies", type=int, help="scans painted from each map (2)")
    parser.add_argument("--extremities", type=int, help="heads and legs, which hold no organ (8)")
    parser.add_argument(
        "--spleen-only", action="store_true", help="the maps hold a spleen alone: paint each once, on its own grid"
    )
    parser.add_argument("--exclude", nargs="+", metavar="NAME", help="maps to leave out, such as test subjects")
    parser.add_argument("--spacing-mm", type=float, nargs=3, help="voxel size to paint at (2 2 2.5)")
    parser.add_argument("--weight", type=float, help="how often training draws a case, where a real one is 1 (1)")
    parser.add_argument("--workers", type=int, help="processes (1)")
    parser.add_argument("--seed", type=int)
    try:
        paint_dataset(**vars(parser.parse_args(arguments)))
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
