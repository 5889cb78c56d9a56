"""Time clicks through a real MONAI Label server, from the client's request to the mask on its disk.

Run it in the MONAI Label environment: python tests/benchmarks/label_click.py SCAN MASK
The mask, with 1 for the spleen and LIVER for the liver, only says where to click. The first click picks the organ, and
each further one takes a part from it.
"""

import argparse
import runpy
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_ebp.data.volumes import read_ct, read_label

serving = runpy.run_path(str(Path(__file__).parents[1] / "label" / "serving.py"))["serving"]


def clicks_inside(mask, count):
    box = ndimage.find_objects(mask.astype(np.uint8))[0]
    voxels = np.argwhere(ndimage.binary_erosion(mask[box], iterations=4)) + [axis.start for axis in box]
    return np.random.default_rng(0).choice(voxels, count).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("mask", type=Path)
    parser.add_argument("--liver", type=int, default=5, help="the liver's value in the mask; default: 5")
    arguments = parser.parse_args()
    labels = read_label(arguments.mask, like=read_ct(arguments.scan))[0].numpy()
    print(f"{arguments.scan.name}: {' x '.join(map(str, labels.shape))}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "studies").mkdir()
        shutil.copy(arguments.scan, folder / "studies")
        with serving(["monai_ebp.label", folder / "studies"], folder) as (client, _):
            (scan,) = client.datastore()["objects"]

            def seconds(organ, clicks):
                start = time.perf_counter()
                request = {"label": organ, "foreground": clicks[:1], "background": clicks[1:]}
                request |= {"result_extension": ".nrrd", "result_dtype": "uint8"}
                _, report = client.infer("ebp_interactive", scan, request)
                if not report["structures"][organ]["found"]:
                    raise RuntimeError(f"The clicks at {clicks} found no {organ}.")
                return time.perf_counter() - start

            for organ, value in {"spleen": 1, "liver": arguments.liver}.items():
                clicks = clicks_inside(labels == value, 6)
                first, *times = (seconds(organ, clicks[:count]) for count in range(1, 7))
                print(
                    f"{organ}: first {first:.2f} s; then {statistics.median(times):.2f} s, at most {max(times):.2f} s"
                )


if __name__ == "__main__":
    main()
