"""Time `unproject`, file to file, beside reading the X-ray plus the network's pass. All are timed in turn, in CPU time.

python tests/benchmarks/unproject_speed.py [FRONTAL [LATERAL]] [--pixel-mm MM]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import monai_ebp
from monai_ebp.api import inference_config
from monai_ebp.paths import BUNDLES


def compare(frontal, lateral=None, pixel_mm=None, rounds=15):
    config = inference_config("xray_unprojection", pixel_mm=pixel_mm, lateral=lateral)
    read, infer, network = (config.get_parsed_content(key) for key in ("preprocessing", "inferer", "network_def"))
    least, whole = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            infer(read({"image": frontal})["image"][None], network)
            between = time.process_time()
            monai_ebp.unproject(frontal, pixel_mm, output_dir=folder, lateral=lateral)
            least.append(between - started)
            whole.append(time.process_time() - between)
    least, whole = statistics.median(least), statistics.median(whole)
    print(f"{frontal.name}: file to file {whole:.3f} s; reading and network {least:.3f} s; ratio {whole / least:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "frontal", type=Path, nargs="?", default=BUNDLES / "xray_unprojection/sample/lidc_0001_drr.nii.gz"
    )
    parser.add_argument("lateral", type=Path, nargs="?")
    parser.add_argument("--pixel-mm", type=float)
    compare(**vars(parser.parse_args()))
