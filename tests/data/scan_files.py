"""A tiny scan and its label, and ways to store them, for the tests of reading and writing volumes."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from monai_ebp.errors import InputError

HU = np.random.default_rng(0).integers(-1024, 800, (24, 20, 12)).astype(np.int16)
LABEL = np.zeros(HU.shape, np.uint8)
LABEL[3:9, 5:12, 2:7], LABEL[14:20, 2:6, 5:11] = 1, 4
AFFINE = nib.affines.from_matvec(np.diag([-0.75, 1.25, 2.5]), [30, -20, 100])


def save(path, values=HU, affine=AFFINE, kind=nib.Nifti1Image, endianness="<", **fields):
    image = kind(values, affine, kind.header_class(endianness=endianness), dtype=fields.pop("dtype", values.dtype))
    for name, value in fields.items():
        image.header[name] = value
    content = image.to_bytes()
    path.write_bytes(gzip.compress(content, 1) if path.suffix.lower() == ".gz" else content)
    return path


def save_with_itk(path, values=HU, affine=AFFINE, compress=False):
    lps = np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = SimpleITK.GetImageFromArray(values.T)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    SimpleITK.WriteImage(image, path.with_suffix(path.suffix.lower()), compress)
    return path.with_suffix(path.suffix.lower()).rename(path)


def patch_header(path, **fields):
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def nrrd_in_metres(path):
    save_with_itk(path, affine=np.diag([1e-3] * 3 + [1]) @ AFFINE)
    path.write_bytes(path.read_bytes().replace(b"\nencoding:", b'\nspace units: "m" "m" "m"\nencoding:'))
    return path


def assert_scan(ct, values=HU, affine=AFFINE, atol=0):
    np.testing.assert_allclose(ct.numpy()[0], values, atol=atol)
    np.testing.assert_allclose(ct.affine, affine, atol=1e-4)


def refusal(read, source, **options):
    with pytest.raises(InputError) as caught:
        read(source, **options)
    assert "\n" not in str(caught.value)
    assert str(source) in str(caught.value)
    return str(caught.value).replace(str(source), "")


SAME_SCAN = {
    "nii": lambda folder: save(folder / "a.nii"),
    "awkward name": lambda folder: save(folder / "Señora Ü 1.2.v3 $x.NII.GZ"),
    "gzip without its extension": lambda folder: save(folder / "a.nii.gz").rename(folder / "a.nii"),
    "nifti-2": lambda folder: save(folder / "a.nii", kind=nib.Nifti2Image),
    "big-endian": lambda folder: save(folder / "a.nii", endianness=">"),
    "trailing axes": lambda folder: save(folder / "a.nii", HU[..., None, None]),
    "float64": lambda folder: save(folder / "a.nii", HU.astype(float)),
    "int64": lambda folder: save(folder / "a.nii", HU.astype(np.int64)),
    "intercept": lambda folder: patch_header(save(folder / "a.nii", (HU + 1024).astype("u2")), scl_inter=-1024),
    "slope": lambda folder: patch_header(save(folder / "a.nii", HU * 4), scl_slope=0.25),
    "slope of zero": lambda folder: patch_header(save(folder / "a.nii"), scl_slope=0),
    "metres": lambda folder: save(folder / "a.nii", affine=np.diag([1e-3] * 3 + [1]) @ AFFINE, xyzt_units=9),
    "qform only": lambda folder: patch_header(save(folder / "a.nii"), qform_code=1, sform_code=0, srow_x=0),
    "nrrd": lambda folder: save_with_itk(folder / "é b.nrrd", compress=True),
    "NRRD": lambda folder: save_with_itk(folder / "a.NRRD"),
    "nrrd in metres": lambda folder: nrrd_in_metres(folder / "a.nrrd"),
    "nhdr": lambda folder: save_with_itk(folder / "a.nhdr"),
    "mha": lambda folder: save_with_itk(folder / "é b.mha", compress=True),
    "MHA": lambda folder: save_with_itk(folder / "a.MHA", HU.astype(np.float32)),
    "mhd": lambda folder: save_with_itk(folder / "a.mhd"),
}
