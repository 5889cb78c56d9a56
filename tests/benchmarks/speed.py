"""Time monai_ebp beside each peer in one run, through the functions and the command that users call.

    python tests/benchmarks/speed.py SCAN MASK [--also OTHER ...] [--rows file drr] [--device cuda]

SCAN is a 512 x 512 x 133 CT with the spleen in its lower half, and MASK holds that spleen as 1. The row "file" also
takes its lower half, the same scan as a DICOM series, and each of --also. Each of its figures comes from a process of
its own, whose peak memory is read from Linux's /proc.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from timing import median_seconds

HERE = Path(__file__).parent
ROWS = ("file", "process", "batch", "click", "distance", "drr", "xray", "scaling")
COMMAND = ("-c", "import sys; from monai_ebp.cli import main; sys.exit(main())")


def file_to_file(side, scan, warm_up, folder, device):
    """Runs in its own process, which imports only what its side needs: "spleen", "all" or a peer's name."""
    if side.startswith("zoo"):
        import zoo_pipeline

        job = getattr(zoo_pipeline, side)(folder, device)
    else:
        from monai_ebp import segment

        job = partial(segment, organs=None if side == "all" else side, output_dir=folder, overwrite=True, device=device)
    job(warm_up)
    seconds = median_seconds(partial(job, scan), 4.0)
    peak_gb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    print(json.dumps([seconds, peak_gb]))


def python(*arguments):
    """Run a Python process to its end, and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def row(job, scan, ours, peer, note=""):
    print(f"| {job} | {scan} | {ours:.3f} | {peer:.3f} | {peer / ours:.2f} | {note} |", flush=True)


def write_series(ct, folder):
    """Store an axial scan as uncompressed DICOM, a file for each slice."""
    import SimpleITK
    from monai.transforms import Orientation

    ct, writer = Orientation("LPS", labels=None)(ct), SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    folder.mkdir()
    for index, plane in enumerate(ct.as_tensor()[0].numpy().T):
        image = SimpleITK.GetImageFromArray(plane)
        image.SetSpacing(ct.pixdim[:2].tolist())
        tags = {"0008|0060": "CT", "0020|000d": "2.25.1", "0020|000e": "2.25.2", "0008|0018": f"2.25.3{index}"}
        tags |= {"0020|0032": f"0\\0\\{index * float(ct.pixdim[2]):.4f}", "0020|0037": "1\\0\\0\\0\\1\\0"}
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{index}.dcm"))
        writer.Execute(image)
    return folder


class Bench:
    def __init__(self, given, folder):
        from monai_ebp.data.volumes import read_ct

        self.given, self.folder, self.device, self.ct = given, folder, given.device, read_ct(given.scan)
        self.resized, self.measured = cache(self._resized), cache(self._measured)

    def _resized(self, slices, thin=False):
        """The scan with this many slices: cut short, continued by mirror images, or with its own slices divided."""
        from monai.data import MetaTensor

        from monai_ebp.data.writing import write_files

        count, affine = self.ct.shape[-1], self.ct.affine.clone()
        upper = np.arange(count // 2, count)
        order = np.r_[np.arange(count), np.tile(np.r_[upper[::-1], upper], slices // count + 1)][:slices]
        if thin:
            order = np.arange(slices) * count // slices
            affine[:3, 2] *= count / slices
        path = self.folder / f"{'thin' if thin else 'scan'}{slices}.nii.gz"
        write_files({path: MetaTensor(self.ct.as_tensor()[0].permute(2, 1, 0)[order].permute(2, 1, 0)[None], affine)})
        return path

    def _measured(self, side, scan):
        arguments = (side, scan, self.resized(20), tempfile.mkdtemp(dir=self.folder), self.device)
        return json.loads(python(__file__, "--worker", *arguments).splitlines()[-1])

    def _command_seconds(self, scans, organs, budget_s):
        options = ["-o", self.folder / "out", "--overwrite", "--device", self.device, *organs]
        return median_seconds(partial(python, *COMMAND, "segment", scans, *options), budget_s)

    def file(self):
        scans = {"usual": self.given.scan, "its lower half": self.resized(self.ct.shape[-1] // 2)}
        scans["as DICOM"] = write_series(self.ct, self.folder / "series")
        for name, scan in (scans | {path.name: path for path in self.given.also}).items():
            for side, peer in (("spleen", "zoo_spleen"), ("all", "zoo_whole_body")):
                ours, theirs = self.measured(side, scan), self.measured(peer, scan)
                row(f"segment, {side} / {peer}", name, ours[0], theirs[0], f"{ours[1]:.2f} GB against {theirs[1]:.2f}")

    def process(self):
        peer = median_seconds(partial(python, "-c", "import monai"), 12) + self.measured("all", self.given.scan)[0]
        ours = self._command_seconds(self.given.scan, [], 15)
        row("The command / import monai and a warm call", "usual", ours, peer, f"{ours - peer:+.2f} s")

    def batch(self):
        (scans := self.folder / "batch").mkdir()
        for index in range(50):
            (scans / f"{index}.nii.gz").write_bytes(self.given.scan.read_bytes())
        ours = self._command_seconds(scans, ["--organs", "spleen"], 1e-9)
        row(
            "The command on 50 spleens / 50 warm calls", "usual", ours, 50 * self.measured("spleen", self.given.scan)[0]
        )

    def click(self):
        from monai_ebp import segment

        for organ in ("spleen", "liver", "pancreas"):
            inside = segment(self.given.scan, organ, device=self.device).as_tensor()[0].nonzero()
            clicks, times = inside[torch.linspace(0.1, 0.9, 6).mul(len(inside)).long()].tolist(), []
            for count in range(1, 7):
                started = time.perf_counter()
                segment(self.given.scan, organ, background=clicks[:count], device=self.device)
                times.append(time.perf_counter() - started)
            note = f"the slowest of five took {max(times[1:]):.3f} s"
            row(f"A further click, {organ} / the first", "usual", np.median(times[1:]), times[0], note)

    def distance(self):
        from monai.transforms.utils import distance_transform_edt

        from monai_ebp.data.volumes import read_label
        from monai_ebp.transforms import SignedDistance

        label = read_label(self.given.mask, like=self.ct)
        mask, spacing = (label.as_tensor() == 1).float(), label.pixdim.tolist()
        peer = median_seconds(lambda: distance_transform_edt(mask, spacing) - distance_transform_edt(1 - mask, spacing))
        ours = median_seconds(partial(SignedDistance(1.6, 1), label.to(self.device)), 1.0)
        row("SignedDistance to 1.6 mm / distance_transform_edt", "usual", ours, peer)

    def drr(self):
        print("\n" + python(HERE / "drr_speed.py", self.given.scan, "--peers", *self.given.drr_peers))

    def xray(self):
        print("\n" + python(HERE / "unproject_speed.py"))

    def scaling(self):
        slices, usual = 10 * self.ct.shape[-1], self.measured("all", self.given.scan)
        for name, scan in (
            ("ten times as long", self.resized(slices)),
            ("ten times as fine", self.resized(slices, True)),
        ):
            seconds, peak_gb = self.measured("all", scan)
            row("segment, all / the usual scan", name, seconds, usual[0], f"{peak_gb:.2f} GB against {usual[1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan", type=Path)
    parser.add_argument("mask", type=Path)
    parser.add_argument("--also", nargs="+", type=Path, default=[], help="further scans for the row file")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--drr-peers", nargs="+", default=["itk_siddon", "rtk_joseph", "nanodrr", "diffdrr"])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench, failures = Bench(given, Path(folder)), []
        print(f"{given.device}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}\n")
        print("| Ours / peer | Scan | Ours, s | Peer, s | Times its speed | |\n|---|---|---|---|---|---|")
        for name in given.rows:
            try:
                getattr(bench, name)()
            except RuntimeError as error:  # a peer that is not installed must not cost the other rows
                failures.append(f"The row {name} failed:\n{error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    file_to_file(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main()
