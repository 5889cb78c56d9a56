"""Serving every scan on a right-handed grid.

From 5.8 on, 3D Slicer reverses the slices of a left-handed volume as it loads it, and sends clicks in its own indices.
Other clients do not. No client changes a right-handed volume, so on one they all agree with the server.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from monai.data import MetaTensor

from monai_ebp.data.fingerprints import stamp
from monai_ebp.data.formats import open_volume
from monai_ebp.data.suffixes import case_stem
from monai_ebp.data.volumes import read_ct
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError

__all__ = ["right_handed", "served_path"]


def served_path(image: str, folder: Path) -> Path:
    """Return where in ``folder`` the copy of a left-handed volume belongs, and the path of anything else as it is."""
    try:
        with open_volume(image) as stored:
            if np.linalg.det(stored.voxel_to_world) > 0:
                return Path(image)
    except InputError:  # a film, or a file whose fault a request for it will name
        return Path(image)
    return folder / stamp([image]) / f"{case_stem(Path(image))}.nii.gz"


def right_handed(image: str, folder: Path) -> Path:
    """Return the `served_path`, after writing the scan there with its slices reversed if it is not there yet."""
    path = served_path(image, folder)
    if not path.exists():
        scan = read_ct(image)
        affine = scan.affine.clone()
        affine[:3, 3] += affine[:3, 2] * (scan.shape[-1] - 1)
        affine[:3, 2] *= -1
        write_files({path: MetaTensor(scan.as_tensor().flip(-1), affine=affine)})
    return path
