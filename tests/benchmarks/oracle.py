"""How well shells can fit a shape: true distances stand in for the network, on a folder of label maps.

    python tests/benchmarks/oracle.py Task09_Spleen/labelsTr
    python tests/benchmarks/oracle.py BTCV/label --value 11 --output pancreas.csv

The columns are Dice on each label's own grid:

- coarse: the label on the locator's 4 mm grid, where the default's shells start;
- fusion: the default's shells and depth fusion;
- paper: the paper's lattice of pivots, ten steps of 1.6 mm, min-cut, KDE, alpha shape and three voxels of thinning;
- paper_thin1: the same with one voxel of thinning.

No image is read, so these are ceilings, not accuracy on CT.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from monai_ebp.data.cases import find_cases
from monai_ebp.data.volumes import read_label
from monai_ebp.data.writing import write_files
from monai_ebp.geometry.distance import distance_field
from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.geometry.pooling import pool
from monai_ebp.inferers.boundary import ElasticBoundaryInferer
from monai_ebp.inferers.iteration import ShellIteration
from monai_ebp.networks.boundary import ElasticBoundaryNet, TrueDistance
from monai_ebp.shells.directions import DirectionGrid
from monai_ebp.shells.organ import OrganShells
from monai_ebp.shells.pivots import grid_pivots
from monai_ebp.shells.shells import Shells
from monai_ebp.surface.voxels import paint_surfaces
from monai_ebp.transforms.prompts import label_box
from monai_ebp.transforms.reconstruction import FillAlphaShape, KeepDensePoints, KeepInnerShells
from monai_ebp.transforms.surfaces import FuseShells, TrimSurfaces


def dice(surface, truth):
    painted = truth.holding(torch.zeros_like(truth.values, dtype=torch.uint8))
    paint_surfaces(painted, [] if surface is None else [(1, surface, None)])
    found = painted.values.bool()
    return float(2 * (found & truth.values).count_nonzero() / (found.count_nonzero() + truth.values.count_nonzero()))


def by_fusion(truth, distance, options):
    """The default pipeline with the default model's directions, step length and working resolution."""
    network = ElasticBoundaryNet({"organ": 1})
    lattice = VoxelGrid.covering(truth.grid.corners_world(), network.locator.spacing_mm)
    start = distance_field(Field(distance.sample(lattice.points_world()) > 0, lattice.voxel_to_world), 8.0)
    oracle = TrueDistance(network.step_mm, network.lookahead)
    shells, steps_mm = ElasticBoundaryInferer().refine(oracle, distance, start, network.grid, 0, truth.grid)
    region = pool(truth.holding(truth.values.float()), network.settings["voxel_mm"]).grid
    (organ,) = TrimSurfaces()(FuseShells()([OrganShells("organ", 1, shells, steps_mm, region, start=start)]))
    return {"coarse": dice(start, truth), "fusion": dice(organ.surface, truth), "fusion_shells": len(shells)}


def by_paper(truth, distance, options):
    box = label_box(truth, 8.0)
    pivots = grid_pivots(box, 4.8, options.pivots)
    near = pivots[distance.sample(pivots) > -6.0]  # a sphere that does not touch the organ can only collapse
    spheres = Shells.spheres(near, 4.0, DirectionGrid(120, 120, equal_area=True))
    shells, steps_mm = ShellIteration(steps=10)(TrueDistance(1.6, 1), distance, spheres, 0, box)
    started = time.process_time()
    organs = KeepDensePoints()(KeepInnerShells()([OrganShells("organ", 1, shells, steps_mm, box)]))
    (organ,) = FillAlphaShape(thinning_mm=0.8)(organs)
    seconds = time.process_time() - started
    return {
        "paper": dice(organ.surface.holding(organ.surface.values - 1.6), truth),
        "paper_thin1": dice(organ.surface, truth),
        "paper_pivots": len(pivots),
        "paper_inner_shells": len(organ.shells),
        "paper_reconstruction_cpu_s": seconds,
    }


METHODS = {"fusion": by_fusion, "paper": by_paper}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, help="a folder of label maps")
    parser.add_argument("--value", type=int, default=1, help="the organ's value in them")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--pivots", type=int, default=1500, help="the most pivots for the paper's method")
    parser.add_argument("--output", type=Path, help="a CSV file for the rows")
    options = parser.parse_args()

    rows = []
    for case in find_cases(options.labels):
        label = read_label(case["image"])
        mask = Field(label.as_tensor()[0] == options.value, label.affine)
        box = label_box(mask, 16.0)
        if box is None:
            print(f"{case['case']}: no voxel has the value {options.value}")
            continue
        truth = mask[mask.grid.window(box.corners_world())]
        distance = distance_field(truth, 10.0)
        scores = {
            key: value for name in options.methods for key, value in METHODS[name](truth, distance, options).items()
        }
        print(case["case"], *(f"{key} {value:.4g}" for key, value in scores.items()), sep="  ", flush=True)
        rows.append({"case": case["case"], **scores})
    if not rows:
        parser.error(f"no label map holds the value {options.value}")
    print(f"\n{len(rows)} cases")
    for column in list(rows[0])[1:]:
        values = np.array([row[column] for row in rows])
        print(f"{column:28}mean {values.mean():<10.4g}min {values.min():<10.4g}max {values.max():.4g}")
    if options.output:
        write_files({options.output: rows})


if __name__ == "__main__":
    main()
