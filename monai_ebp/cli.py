"""The `monai-ebp` command. MONAI is imported only once the arguments are known to be good."""

from __future__ import annotations

import argparse
import gc
import io
import re
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from monai_ebp.errors import InputError
from monai_ebp.paths import BUNDLES

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the console's encoding
    try:
        options = vars(_parser().parse_args(argv))
        command = options.pop("command")
        if argv is None and command is not _copy_bundles:
            _import_quickly()
        command(**options)
    except (InputError, OSError) as error:
        sys.stderr.write(f"error: {error}\n")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _import_quickly() -> None:
    """MONAI makes a great many lasting objects. Keeping the collector off them speeds both the start and the exit."""
    gc.disable()
    import_module("monai_ebp.api")
    gc.freeze()
    gc.enable()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="monai-ebp", description="Organ masks from CT, and 3D masks from chest X-rays.")
    parser.add_argument("--version", action="version", version=version("monai-ebp"))
    commands = parser.add_subparsers(required=True, metavar="{segment,outline,unproject,drr,bundles}")

    def add(name: str, command: Any, purpose: str, inputs: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(command=command)
        sub.add_argument("dataset_dir", metavar="INPUT", type=Path, nargs="+", help=inputs)
        sub.add_argument("-o", "--output-dir", "--output_dir", metavar="DIR", type=Path, default=Path("out"))
        sub.add_argument("--overwrite", action="store_true", help="redo finished cases, and replace changed masks")
        return sub

    scans = "a NIfTI, NRRD or MHA file, a DICOM series, a zip, a folder of those, or an MSD root"
    segment = add("segment", _segment, "segment organs in CT", scans)
    segment.add_argument("--organs", nargs="+", action="extend", metavar="NAME", help="default: all the weights know")
    segment.add_argument("--situs-inversus", "--situs_inversus", action="store_true", help="the organs lie mirrored")
    outline = add("outline", partial(_segment, overlay="outline.json"), "outline any one structure in a CT", scans)
    outline.add_argument("--mask", type=Path, metavar="FILE", help="a rough mask to move onto the boundary or to edit")
    for sub in (segment, outline):
        sub.add_argument("--box", nargs="+", metavar="INDEX", help="i0 i1 j0 j1 k0 k1 round one structure, in voxels")
        sub.add_argument("--points", nargs="+", action="extend", metavar="INDEX", help="i j k inside it")
        sub.add_argument("--background", nargs="+", action="extend", metavar="INDEX", help="i j k outside it")

    xrays = "a frontal PNG, JPEG, NIfTI or DICOM X-ray, or a folder, whose DICOM files pair by study"
    unproject = add("unproject", _unproject, "recover a 3D mask and its volume from one or two X-rays", xrays)
    unproject.add_argument("--lateral", type=Path, metavar="FILE", help="the lateral view, facing either way")
    unproject.add_argument("--pixel-mm", "--pixel_mm", type=float, help="in the patient; default: the file's")
    unproject.add_argument("--pixel-sizes", "--pixel_sizes", type=Path, metavar="CSV", help="columns: file, pixel_mm")
    unproject.add_argument("--samples", type=int, help="masks to draw; default: 32")
    unproject.add_argument("--seed", type=int, help="default: 0")

    drr = add("drr", _drr, "render a radiograph of a CT", scans)
    drr.add_argument("--size", type=int, default=512, help="pixels a side; default: %(default)s")
    drr.add_argument("--pixel-mm", "--pixel_mm", type=float, default=0.51, help="at isocentre; default: %(default)s")
    drr.add_argument("--source-mm", "--source_mm", type=float, default=2000, help="to isocentre; default: %(default)s")
    drr.add_argument("--view", default="PA", help="PA, AP or lateral; default: %(default)s")
    turns = "degrees about the image's vertical axis, its horizontal axis and the central ray"
    drr.add_argument("--rotation-deg", "--rotation_deg", type=float, nargs=3, default=argparse.SUPPRESS, help=turns)

    formats = "further files: seg.nrrd, stl and, for a DICOM CT, dicom-seg, rtstruct"
    for sub in (segment, outline, drr):
        sub.add_argument("--series", help="number, UID or description of the DICOM series to take")
    for sub in (segment, unproject):
        sub.add_argument("--checkpoint", type=Path, help="default: the shipped weights")
    for sub in (segment, outline, unproject):
        sub.add_argument("--formats", nargs="+", action="extend", metavar="NAME", help=formats)
        sub.add_argument("--device", help="cpu or cuda; default: a GPU if there is one")

    bundles = commands.add_parser("bundles", help="copy the two bundles into a folder")
    bundles.set_defaults(command=_copy_bundles)
    bundles.add_argument("folder", metavar="DIR", type=Path)
    return parser


def _numbers(name: str, words: Sequence[str]) -> list[float]:
    """Numbers parted by spaces or commas, with or without the brackets that a bundle takes."""
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;\[\]()]+", " ".join(words))]
    except ValueError:
        raise InputError(f"--{name} takes voxel indices, not {' '.join(words)}") from None
    return [int(number) if number.is_integer() else number for number in numbers]


def _segment(organs: list[str] | None = None, box: list[str] | None = None, **settings: Any) -> None:
    if organs:
        settings["organs"] = [name.strip(" '\"") for name in re.findall(r"[^,\[\]]+", ",".join(organs))]
    if box:
        settings["box"] = _numbers("box", box)
    for kind in (kind for kind in ("points", "background") if settings[kind]):
        indices = _numbers(kind, settings[kind])
        if not indices or len(indices) % 3:
            raise InputError(f"--{kind} takes three indices a point, not {len(indices)}")
        settings[kind] = [indices[start : start + 3] for start in range(0, len(indices), 3)]
    _run_bundle("ebp_organs", settings)


def _unproject(**settings: Any) -> None:
    _run_bundle("xray_unprojection", settings)


def _run_bundle(bundle: str, settings: dict[str, Any]) -> None:
    from monai_ebp.api import inference_config
    from monai_ebp.engines.failures import plain_errors

    with plain_errors():
        evaluator = inference_config(bundle, **settings).get_parsed_content("evaluator")
    evaluator.run()


def _drr(dataset_dir: list[Path], output_dir: Path, series: str | None, overwrite: bool, **view: Any) -> None:
    import torch
    from monai.data import Dataset

    from monai_ebp.data.cases import find_cases
    from monai_ebp.data.films import film_picture
    from monai_ebp.engines.evaluator import CaseEvaluator
    from monai_ebp.handlers.case_printer import CasePrinter
    from monai_ebp.handlers.case_writer import CaseWriter
    from monai_ebp.transforms.drr import RenderDRR
    from monai_ebp.transforms.loading import LoadCTd

    render = RenderDRR(**view)
    files: dict[str, Any] = {
        "drr.nii.gz": lambda item: item["pred"][..., None],
        "drr.png": lambda item: film_picture(item["pred"]),
        "drr.json": lambda item: {"format_version": 1, **view},
    }
    scans = Dataset(find_cases(dataset_dir, output_dir=output_dir, series=series), LoadCTd(series=series))
    writers = [CaseWriter(output_dir, files, overwrite=overwrite), CasePrinter(output_dir, "drr.png")]
    evaluator = CaseEvaluator("cpu", scans, torch.nn.Identity(), partial(_render, render), None, writers)
    evaluator.run()


def _render(render: Any, scans: Any, network: Any) -> list[Any]:
    return [render(scans[0])]


def _copy_bundles(folder: Path) -> None:
    copies = {root: folder / root.name for root in sorted(BUNDLES.iterdir()) if (root / "configs").is_dir()}
    for copy in copies.values():
        if copy.exists():
            raise InputError(f"{copy}: already exists; remove it or choose another folder")
    for root, copy in copies.items():
        shutil.copytree(root, copy, ignore=shutil.ignore_patterns("__pycache__"))
        print(copy)
