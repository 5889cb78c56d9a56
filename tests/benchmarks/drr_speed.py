"""Time a 512 x 512 DRR beside other CPU renderers, and measure each one's error against a float64 reference.

    pip install --no-deps itk-twoprojectionregistration itk-rtk nanodrr diffdrr  # then what they import, but torch
    python tests/benchmarks/drr_speed.py SCAN [--peers nanodrr]

The peers get their volume converted and their rays set up before the clock starts. Ours is `render_drr` of the
loaded scan, as int16 and as the float32 that MONAI's `LoadImage` gives.
"""

import argparse
from functools import partial

import drr_peers
import numpy as np
import torch
from monai.data import MetaTensor
from timing import median_seconds

from monai_ebp import render_drr
from monai_ebp.data.volumes import read_ct
from monai_ebp.projection.geometry import Geometry

PEERS = ["itk_siddon", "rtk_joseph", "nanodrr", "diffdrr"]
POSES = {"frontal": (0, 0, 0), "oblique": (30, 0, 0), "oblique and tilted": (30, 15, 5)}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    arguments = parser.parse_args()
    ct = read_ct(arguments.scan)
    hu, spacing = ct.as_tensor()[0], ct.affine[:3, :3].norm(dim=0).tolist()
    affine = torch.diag(torch.tensor([*spacing, 1.0], dtype=torch.float64))
    loaded = {"ours": MetaTensor(hu[None], affine), "ours, float32": MetaTensor(hu[None].float(), affine)}
    print(f"{tuple(hu.shape)}, {torch.get_num_threads()} threads")
    print("| Pose | Renderer | ms | Times ours | Largest error, as a share of the peak |\n|---|---|---|---|---|")
    for pose, rotation_deg in POSES.items():
        geometry = Geometry.from_view((np.array(hu.shape) - 1) / 2 * spacing, rotation_deg=rotation_deg)
        rays = (points[::13, ::13].flatten(0, 1) for points in drr_peers.ray_ends(geometry))
        exact = drr_peers.reference(hu, affine.numpy(), *rays)
        jobs = {name: partial(render_drr, scan, rotation_deg=rotation_deg) for name, scan in loaded.items()}
        for name in arguments.peers:
            if name != "itk_siddon" or not any(rotation_deg[1:]):  # it is set up here for turns about the spine only
                jobs[name] = getattr(drr_peers, name)(hu, spacing, geometry, rotation_deg[0])
        seconds = {}
        for name, job in jobs.items():
            film = np.asarray(job()).squeeze()
            seconds[name] = median_seconds(job)
            error = np.abs(film[::13, ::13].ravel() - exact).max() / exact.max()
            ratio = seconds[name] / seconds["ours"]
            print(f"| {pose} | {name} | {1000 * seconds[name]:.2f} | {ratio:.1f} | {error:.0e} |")


if __name__ == "__main__":
    main()
