"""Time monai_ebp beside each peer in one run, and check how it scales to a scan of ten times the size.

    python tests/benchmarks/speed.py SCAN MASK --abdomen DATASET --chest DATASET [--rows file click] [--device cuda]

SCAN is a 512 x 512 x 133 CT with the spleen in its lower half, and MASK holds that spleen as 1. The smaller scan is
its lower half, and longer ones go on with mirror images of its upper half. Each file-to-file figure comes from a
process of its own, whose peak memory is read from Linux's /proc.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from timing import median_seconds

HERE = Path(__file__).parent
ROWS = ("file", "process", "click", "distance", "step", "drr", "xray", "scaling")
SIZES = {"smaller": 66, "usual": 133, "larger": 266}


def file_to_file(side, scan, warm_up, folder, device, checkpoint):
    """Runs in its own process, which imports only what its side needs. `side` is "zoo", "spleen" or "all"."""
    if side == "zoo":
        from zoo_pipeline import ZooPipeline

        job = ZooPipeline(folder, device)
    else:
        from monai_ebp.api import segment

        organs = None if side == "all" else [side]
        job = partial(
            segment, organs=organs, output_dir=folder, overwrite=True, device=device, checkpoint=checkpoint or None
        )
    job(warm_up)
    figures = {"seconds": median_seconds(partial(job, scan), 3.0)}
    figures["peak_gb"] = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    if side == "zoo":
        figures["network_seconds"] = job.network_seconds
    else:
        report = json.loads(next(Path(folder).glob(f"{Path(scan).name.split('.')[0]}_report.json")).read_text())
        figures["spleen_ml"] = report["structures"]["spleen"]["volume_ml"]
    print(json.dumps(figures))


def python(*arguments):
    """Run a Python process to its end, and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def row(job, size, ours, peer, target, note=""):
    print(f"| {job} | {size} | {ours:.3f} | {peer:.3f} | {peer / ours:.1f} | {target} | {note} |", flush=True)


class Bench:
    def __init__(self, given, folder):
        from monai_ebp.data.volumes import read_ct, read_label

        self.given, self.folder, self.device = given, folder, given.device
        self.ct = read_ct(given.scan)
        self.mask = read_label(given.mask, like=self.ct)
        self.sizes = {name: SIZES[name] for name in given.sizes}
        self.scan_file, self.measured = cache(self._scan_file), cache(self._measured)

    @staticmethod
    def resized(volume, slices, thin=False):
        """The volume with this many slices: cut short, continued, or, with `thin`, its own slices divided."""
        from monai.data import MetaTensor

        count, affine = volume.shape[-1], volume.affine.clone()
        upper = np.arange(count // 2, count)
        order = np.r_[np.arange(count), np.tile(np.r_[upper[::-1], upper], slices // count + 1)][:slices]
        if thin:
            order = np.arange(slices) * count // slices
            affine[:3, 2] *= count / slices
        return MetaTensor(volume.as_tensor()[0].permute(2, 1, 0)[order].permute(2, 1, 0)[None], affine=affine)

    def _scan_file(self, slices, thin=False):
        from monai_ebp.data.writing import write_files

        if slices == self.ct.shape[-1]:
            return self.given.scan
        path = self.folder / f"{'thin' if thin else 'scan'}{slices}.nii.gz"
        write_files({path: self.resized(self.ct, slices, thin)})
        return path

    def _measured(self, side, slices, thin=False):
        scan, output_dir = self.scan_file(slices, thin), tempfile.mkdtemp(dir=self.folder)
        arguments = (side, scan, self.scan_file(20), output_dir, self.device, self.given.checkpoint or "")
        return json.loads(python(__file__, "--worker", *arguments).splitlines()[-1])

    def file(self):
        for size, slices in self.sizes.items():
            zoo = self.measured("zoo", slices)
            for side, job, target in (("spleen", "Spleen", "12, a third of the memory"), ("all", "All organs", 6)):
                ours = self.measured(side, slices)
                note = f"peak {ours['peak_gb']:.2f} GB against {zoo['peak_gb']:.2f}; spleen {ours['spleen_ml']:.0f} ml"
                row(f"{job}, file to file / zoo spleen pipeline", size, ours["seconds"], zoo["seconds"], target, note)

    def process(self):
        from monai_ebp.paths import BUNDLES

        root, out = BUNDLES / "ebp_organs", self.folder / "process"
        ours = ["-m", "monai.bundle", "run", "--config_file", root / "configs/inference.json", "--bundle_root", root]
        ours += ["--dataset_dir", self.given.scan, "--output_dir", out, "--device", self.device, "--overwrite", "True"]
        ours += ["--checkpoint", self.given.checkpoint] if self.given.checkpoint else []
        peer = median_seconds(partial(python, HERE / "zoo_pipeline.py", self.given.scan, out, self.device))
        row("Whole process, all organs / zoo, spleen", "usual", median_seconds(partial(python, *ours), 12), peer, 3)

    def click(self):
        from monai_ebp.api import segment

        options = {"device": self.device, "checkpoint": self.given.checkpoint}
        for size, slices in self.sizes.items():
            scan, peer = self.scan_file(slices), self.measured("zoo", slices)["network_seconds"]
            for organ in ("spleen", "liver"):
                inside = segment(scan, organ, **options).as_tensor()[0].nonzero()
                clicks, times = inside[torch.linspace(0.1, 0.9, 6).mul(len(inside)).long()].tolist(), []
                for count in range(1, 7):
                    started = time.perf_counter()
                    segment(scan, organ, background=clicks[:count], **options)
                    times.append(time.perf_counter() - started)
                note = f"the slowest of five took {max(times[1:]):.3f} s, and the first {times[0]:.3f} s"
                row(f"A further click, {organ} / zoo network alone", size, np.median(times[1:]), peer, 25, note)

    def distance(self):
        from monai.transforms.utils import distance_transform_edt

        from monai_ebp.transforms.pairs import SignedDistance

        def both_sides(mask, spacing):
            return distance_transform_edt(mask, spacing) - distance_transform_edt(1 - mask, spacing)

        for size, slices in self.sizes.items():
            label = self.resized(self.mask, slices)
            peer = median_seconds(partial(both_sides, (label.as_tensor() == 1).float(), label.pixdim.tolist()))
            label = label.to(self.device)
            paper, default = (median_seconds(partial(SignedDistance(mm, 1), label), 1.0) for mm in (1.6, 10.0))
            note = f"truncated at the paper's 1.6 mm; at 10 mm {default:.3f} s, {peer / default:.0f} times"
            row("Signed distance / distance_transform_edt on the CPU", size, paper, peer, 50, note)

    def step(self):
        self._step("default", [], 24)
        self._step("paper.json", ["paper.json"], 24 if self.device == "cuda" else 5)

    def _step(self, name, overlays, steps):
        from ignite.engine import Events
        from monai.bundle import ConfigParser

        from monai_ebp.paths import BUNDLES

        files = [str(BUNDLES / "ebp_organs/configs" / file) for file in ("train.json", *overlays)]
        config = ConfigParser(ConfigParser.load_config_files(files))
        config.update({"dataset_dir": self.given.abdomen, "output_dir": self.folder / name, "device": self.device})
        config.update({"epochs": 1, "epoch_length": steps, "fold": None, "train#handlers": []})
        trainer = config.get_parsed_content("train#trainer")
        batches, clock = {}, []

        def keep(network, inputs):
            batches[network] = inputs[0].detach()

        def tick():
            trainer.state.output["loss"].item()  # waits for a GPU
            clock.append(time.perf_counter())

        def passes():
            trainer.optimizer.zero_grad()
            for network, batch in list(batches.items()):
                with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
                    output = network(batch)
                output.float().mean().backward()

        for network in filter(None, (trainer.network, trainer.network.locator)):
            network.register_forward_pre_hook(keep)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, tick)
        with redirect_stdout(sys.stderr):  # keeps the trainer's lines out of the table
            trainer.run()
        whole, alone = np.diff(clock[1:]).mean(), median_seconds(passes, 3.0)
        note = f"a step takes {whole / alone:.2f} times as long as the passes"
        row(f"Training step, {name} / forward and backward", "", whole, alone, 0.8, note)

    def drr(self):
        peers = self.given.drr_peers or ["nanodrr", "diffdrr"] + ["itk_siddon", "rtk_joseph"] * (self.device == "cpu")
        print("\n" + python(HERE / "drr_speed.py", self.given.scan, "--device", self.device, "--peers", *peers))

    def xray(self):
        print("\n" + python(HERE / "xray_speed.py", self.given.chest, "--device", self.device))

    def scaling(self):
        count = self.ct.shape[-1]
        usual = self.measured("all", count)
        print(
            "\n| All organs, file to file | Seconds | Times | Peak GB | Times | Spleen ml |\n|---|---|---|---|---|---|"
        )
        variants = {"usual": usual, "ten times as long": self.measured("all", 10 * count)}
        variants["slices a tenth as thick"] = self.measured("all", 10 * count, True)
        for name, figures in variants.items():
            cells = [f"{figures[key]:.2f} | {figures[key] / usual[key]:.1f}" for key in ("seconds", "peak_gb")]
            print(f"| {name} | {' | '.join(cells)} | {figures['spleen_ml']:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan", type=Path)
    parser.add_argument("mask", type=Path)
    parser.add_argument("--abdomen", type=Path, help="an MSD root, for the row step")
    parser.add_argument("--chest", type=Path, help="an MSD root with lungs, for the row xray")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--drr-peers", nargs="+", help="as for drr_speed.py; by default all that run on the device")
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    given = parser.parse_args()
    for name, option in (("step", "abdomen"), ("xray", "chest")):
        if name in given.rows and getattr(given, option) is None:
            parser.error(f"the row {name} needs --{option}")
    with tempfile.TemporaryDirectory() as folder:
        bench, failures = Bench(given, Path(folder)), []
        print(
            f"{given.device}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}; slices: {bench.sizes}\n"
        )
        print("| Ours / peer | Scan | Ours, s | Peer, s | Times its speed | Target | |\n|---|---|---|---|---|---|---|")
        for name in sorted(given.rows, key=ROWS.index):
            try:
                getattr(bench, name)()
            except RuntimeError as error:  # a peer that is not installed must not cost the other rows
                failures.append(f"The row {name} failed:\n{error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    file_to_file(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main()
