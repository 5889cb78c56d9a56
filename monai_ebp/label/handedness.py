"""Serving every scan on a right-handed grid.

From 5.8 on, 3D Slicer reverses the slices of a left-handed volume as it loads it, and sends clicks in its own indices.
Other clients do not. No client changes a right-handed volume, so on one they all agree with the server.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
from monai.data import MetaTensor

from monai_ebp.data.formats import open_volume
from monai_ebp.data.volumes import read_ct
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError
from monai_ebp.label.models import file_version

__all__ = ["right_handed"]


def right_handed(image: str, folder: Path) -> str:
    """Return the path of a left-handed CT's copy in ``folder`` with its slices reversed, and of anything else as it is."""
    try:
        copy = folder / hashlib.sha256(file_version(image).encode(errors="replace")).hexdigest()[:16] / f"{Path(image).name.split('.')[0]}.nii.gz"
        if not copy.exists():
            if np.linalg.det(open_volume(image).voxel_to_world) > 0:
                return image
            scan = read_ct(image)
            affine = scan.affine.clone()
            affine[:3, 3] += affine[:3, 2] * (scan.shape[-1] - 1)
            affine[:3, 2] *= -1
            write_files({copy: MetaTensor(scan.as_tensor().flip(-1), affine=affine)})
    except (InputError, OSError):  # a film, or a file whose fault a request for it will name
        return image
    return str(copy)
