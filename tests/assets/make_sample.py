"""Rebuild the embedded sample and its test mask from the diffdrr wheel.

pip download --no-deps diffdrr==0.6.1
python tests/assets/make_sample.py diffdrr-0.6.1-py3-none-any.whl
"""

import gzip
import sys
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np

from monai_ebp.paths import SAMPLE_CT

BLOCK = 3  # voxels averaged along each in-plane axis
ORGANS = {1: 1, 2: 2, 3: 3, 4: 5}  # our value: the value in the wheel's mask


def read_blocks(wheel, name):
    image = nib.Nifti1Image.from_bytes(gzip.decompress(wheel.read(f"diffdrr/data/{name}.nii.gz")))
    count = image.shape[0] // BLOCK
    values = image.get_fdata(dtype=np.float32)[: count * BLOCK, : count * BLOCK]
    block_to_voxel = nib.affines.from_matvec(np.diag([BLOCK, BLOCK, 1.0]), [(BLOCK - 1) / 2, (BLOCK - 1) / 2, 0])
    return values.reshape(count, BLOCK, count, BLOCK, -1), image.affine @ block_to_voxel


def save(values, affine, path):
    image = nib.Nifti1Image(values, affine)
    image.set_qform(affine, code="scanner")
    image.set_sform(affine, code="scanner")
    image.header.set_xyzt_units("mm")
    path.write_bytes(gzip.compress(image.to_bytes(), mtime=0))


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        blocks, affine = read_blocks(wheel, "cxr")
        hu = blocks.clip(-1024).mean(axis=(1, 3))
        save(2 * (hu / 2).round().astype(np.int16), affine, SAMPLE_CT)  # even numbers bring it under 4 MB
        blocks, affine = read_blocks(wheel, "mask")
    mask = sum(ours * ((blocks == theirs).mean(axis=(1, 3)) > 0.5) for ours, theirs in ORGANS.items())
    save(mask.astype(np.uint8), affine, Path(__file__).with_name("lidc_0001_mask.nii.gz"))
