"""What a cohort costs beside the model: time and memory against its size, adding one case, and surviving kills.

Usage: python tests/benchmarks/cohort.py [--cases 500] [--kills 12] [--keep FOLDER]

The scans are tiny and a threshold stands in for the model, so the figures are those of finding, reading, measuring and
writing. Each case has 13 structures. Times are CPU seconds. Needs a system that can fork.
"""

import argparse
import contextlib
import io
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import torch
from ignite.engine import Events
from monai.data import Dataset
from PIL import Image

from monai_ebp.data.cases import find_cases
from monai_ebp.data.volumes import empty_label
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.handlers.case_printer import CasePrinter
from monai_ebp.handlers.case_writer import CaseWriter
from monai_ebp.transforms.loading import LoadCTd

FILES = {"seg.nii.gz": "pred", "report.json": "result", "preview.png": lambda item: Image.new("L", (96, 32), 80)}


def write_scan(folder, number):
    """One in 100 is cut short."""
    hu = np.full((32, 32, 32), -1000, np.int16)
    hu[4:28, 4:28, 4:28] = np.random.default_rng(number).integers(-20, 260, (24, 24, 24))
    content = nib.Nifti1Image(hu, np.diag([4.0, 4, 4, 1])).to_bytes()
    folder.mkdir(exist_ok=True)
    (folder / f"case_{number:04}.nii").write_bytes(content[:9000] if number % 100 == 50 else content)


def threshold(item):
    mask = empty_label(item["image"])
    mask.as_tensor().copy_((item["image"].as_tensor() // 20 + 1).clamp(min=0))
    counts = mask.as_tensor().flatten().bincount(minlength=14).tolist()
    entry = {"found": True, "confidence": 0.9, "cut_off": False, "review": []}
    structures = {f"organ {n}": {"label": n, "volume_ml": round(counts[n] * 0.064, 2), **entry} for n in range(1, 14)}
    return {**item, "pred": mask, "result": {"format_version": 1, "structures": structures}}


def run(scans, out, each_case=lambda: None):
    """Return the CPU seconds and the closing line."""
    started = time.process_time()
    cases, handlers = Dataset(find_cases(scans, output_dir=out), LoadCTd()), [CaseWriter(out, FILES), CasePrinter(out)]
    evaluator = CaseEvaluator("cpu", cases, torch.nn.Identity(), lambda scan, _: scan, threshold, handlers)
    evaluator.add_event_handler(Events.ITERATION_COMPLETED, each_case)
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(InputError):
        evaluator.run()
    return time.process_time() - started, printed.getvalue().splitlines()[-1]


def measure(root, count, kills):
    scans, out, marks = root / "scans", root / "out", []
    for number in range(count):
        write_scan(scans, number)
    run(scans / "case_0000.nii", root / "warm")
    start, process = time.process_time(), psutil.Process()
    seconds, line = run(scans, out, lambda: marks.append((time.process_time() - start, process.memory_info().rss)))
    for done in range(count // 5, count + 1, count // 5):
        print(f"after {done:4} cases: {marks[done - 1][0]:6.2f} s, {marks[done - 1][1] / 1e6:.1f} MB")
    print(f"whole run: {seconds:.2f} s ({line})")
    unbroken = (out / "results.csv").read_bytes()

    rng, context = np.random.default_rng(0), multiprocessing.get_context("fork")
    for turn in range(1, kills + 1):
        child = context.Process(target=run, args=(scans, root / "killed"))
        child.start()
        while (
            child.is_alive()
            and not (root / "killed" / f"case_{turn * count // (kills + 1) | 1:04}_report.json").exists()
        ):
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.02))
        child.kill()
        child.join()
    line = run(scans, root / "killed")[1]
    same = (root / "killed" / "results.csv").read_bytes() == unbroken
    print(f"after {kills} kills: {'the same' if same else 'ANOTHER'} table ({line})")

    for number in (count, count + 1):
        write_scan(scans, number)
    one = scans / f"case_{count:04}.nii"
    print(f"one case, into an empty folder: {run(one, root / 'alone')[0]:.3f} s")
    print(f"one case, into the full folder: {run(one, out)[0]:.3f} s")
    print("the whole folder again, with one new case: {:.3f} s ({})".format(*run(scans, out)))
    print("the same folder, moved: {:.3f} s ({})".format(*run(scans.rename(root / "moved"), out)))
    print("the same folder, copied: {:.3f} s ({})".format(*run(shutil.copytree(root / "moved", root / "copy"), out)))
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--kills", type=int, default=12)
    parser.add_argument("--keep", type=Path, help="a new folder to work in and leave behind")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        root.mkdir(exist_ok=True)
        raise SystemExit(not measure(root, options.cases, options.kills))


if __name__ == "__main__":
    main()
