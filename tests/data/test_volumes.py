import gzip
import itertools
import tracemalloc

import itk
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import LoadImage
from PIL import Image
from scipy.spatial.transform import Rotation

from monai_ebp.data.itk_files import write_itk_file
from monai_ebp.data.volumes import check_ct, empty_label, read_ct, read_label
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError

HU = np.random.default_rng(0).integers(-1024, 800, (24, 20, 12)).astype(np.int16)
LABEL = np.zeros(HU.shape, np.uint8)
LABEL[3:9, 5:12, 2:7], LABEL[14:20, 2:6, 5:11] = 1, 4
AFFINE = nib.affines.from_matvec(np.diag([-0.75, 1.25, 2.5]), [30, -20, 100])
ORIENTATIONS = [
    np.column_stack([order, flips])
    for order in itertools.permutations(range(3))
    for flips in itertools.product([1, -1], repeat=3)
]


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


@pytest.mark.parametrize("form", SAME_SCAN)
def test_the_same_scan_stored_another_way(tmp_path, form):
    assert_scan(read_ct(SAME_SCAN[form](tmp_path)))


@pytest.mark.parametrize("form", ["nii", "trailing axes", "metres", "intercept"])
@pytest.mark.parametrize("channel_first", [True, False])
def test_a_tensor_from_monai_reads_as_its_file(tmp_path, form, channel_first):
    assert_scan(read_ct(LoadImage(ensure_channel_first=channel_first)(SAME_SCAN[form](tmp_path))))


def test_a_tensor_in_lps_or_in_a_batch():
    lps = np.diag([-1.0, -1.0, 1.0, 1.0]) @ AFFINE
    assert_scan(read_ct(MetaTensor(HU[None], affine=torch.tensor(lps), meta={"space": "LPS"})))
    assert_scan(read_ct(MetaTensor(HU[None, None], affine=torch.tensor(AFFINE)[None])))


def test_a_clean_tensor_is_shared_and_no_tensor_is_changed():
    clean = MetaTensor(HU.copy(), affine=torch.tensor(AFFINE))
    assert read_ct(clean).data_ptr() == clean.data_ptr()
    clean[0] = -3024
    assert read_ct(clean).min() == -1024
    assert clean.min() == -3024


def test_an_array_without_an_affine_is_refused():
    with pytest.raises(InputError, match="path or a MetaTensor"):
        read_ct(torch.tensor(HU))


def test_every_orientation_keeps_its_grid_and_takes_a_label_from_any_other(tmp_path):
    label = save(tmp_path / "label.nii", LABEL.astype(np.float32))
    for orientation in ORIENTATIONS:
        turned = nib.Nifti1Image(HU, AFFINE).as_reoriented(orientation)
        ct = read_ct(save(tmp_path / "a.nii", np.asarray(turned.dataobj), turned.affine))
        assert_scan(ct, turned.dataobj, turned.affine)
        assert_scan(read_label(label, ct), nib.apply_orientation(LABEL, orientation), turned.affine)


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-0.4, 0.4), st.sampled_from(["a.nii", "a.nrrd", "a.mha"]))
def test_oblique_and_sheared_grids_survive_reading_and_writing(tmp_path, turn, shear, name):
    axes = Rotation.from_rotvec(turn).as_matrix() @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]]
    affine = nib.affines.from_matvec(axes) @ AFFINE
    ct = read_ct((save if name == "a.nii" else save_with_itk)(tmp_path / name, affine=affine))
    assert_scan(ct, affine=affine)
    write_files({tmp_path / "seg.nii.gz": empty_label(ct)})
    np.testing.assert_allclose(nib.load(tmp_path / "seg.nii.gz").affine, affine, atol=1e-4)


@pytest.mark.parametrize("padding", [-2048, -3024, -32768, np.nan, -np.inf])
def test_padding_becomes_air(tmp_path, padding):
    padded, expected = HU.astype(np.int16 if isinstance(padding, int) else np.float32), HU.copy()
    padded[:5], expected[:6] = padding, -1024
    padded[5] = -1024
    assert_scan(read_ct(save(tmp_path / "a.nii", padded)), expected, atol=0.01)


def test_a_nan_voxel_takes_the_value_round_it(tmp_path):
    holed = HU.astype(np.float32)
    holed[4:9, 4:9] = 60
    expected = holed.copy()
    holed[6, 6, 3], holed[6, 7, 3], holed[6, 6, 8] = np.nan, np.nan, np.inf
    assert_scan(read_ct(save(tmp_path / "a.nii", holed)), expected, atol=0.01)


@pytest.mark.parametrize("sform_code", [1, 2])
@pytest.mark.parametrize("unit", ["mm", "meter"])
def test_in_a_conflict_the_sform_rules_and_the_result_lies_on_the_input_everywhere(tmp_path, sform_code, unit):
    scale = np.diag([1e-3 if unit == "meter" else 1] * 3 + [1])
    image = nib.Nifti1Image(HU, None)
    image.set_qform(scale @ nib.affines.from_matvec(np.diag([0.75, 1.25, 2.5]), [5, 6, 7]), code=1)
    image.set_sform(scale @ AFFINE, code=sform_code)
    image.header.set_xyzt_units(unit)
    image.header["descrip"] = b"Secret^Sam"
    image.to_filename(tmp_path / "a.nii")
    ct = read_ct(tmp_path / "a.nii")
    assert_scan(ct)

    write_files({tmp_path / "seg.nii": empty_label(read_ct(ct))})
    np.testing.assert_array_equal(nib.load(tmp_path / "seg.nii").affine, nib.load(tmp_path / "a.nii").affine)
    given, written = (SimpleITK.ReadImage(tmp_path / name) for name in ("a.nii", "seg.nii"))
    assert written.IsSameImageGeometryAs(given)
    assert b"Secret" not in (tmp_path / "seg.nii").read_bytes()


@pytest.mark.parametrize("window", [(-125, 275), (-57, 164), (-1000, -1000)])
def test_clipped_ct_and_a_scan_of_air_are_in_hu(tmp_path, window):
    assert_scan(read_ct(save(tmp_path / "a.nii", HU.clip(*window))), HU.clip(*window))


@pytest.mark.parametrize(
    "scale",
    [
        lambda hu: (hu + 1024) / 4095,
        lambda hu: ((hu.clip(-160, 240) + 160) * (255 / 400)).astype(np.uint8),
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: hu + 1024,
        lambda hu: np.where(hu < -1010, -2000, hu + 1024).astype(np.int16),
    ],
    ids=["0-1", "0-255", "z-scores", "no intercept", "no intercept, padded"],
)
def test_scaled_ct_is_refused(tmp_path, sample_ct, scale):
    hu = np.asarray(nib.load(sample_ct).dataobj)[::4, ::4, ::4]
    assert "Hounsfield" in refusal(read_ct, save(tmp_path / "a.nii", scale(hu)))


def picture(path):
    Image.new("L", (8, 8)).save(path)
    return path


def text(path, content):
    path.write_text(content)
    return path


HUGE = "30000 30000 30000"
NRRD = "NRRD0004\ntype: int8\ndimension: 3\nsizes: {}\nencoding: raw\n\n"
SCANNER_SPACE = "2 2 2\nspace: scanner-xyz\nspace directions: (1,0,0) (0,1,0) (0,0,1)"
MHA = "NDims = 3\nDimSize = 2 2 2\nElementType = MET_CHAR\nElementDataFile = LOCAL\n"
REFUSED = [
    ("No such file", lambda folder: folder / "a.nii"),
    ("empty file", lambda folder: text(folder / "a.nii.gz", "")),
    ("no DICOM files", lambda folder: folder),
    ("not a NIfTI", lambda folder: text(folder / "a.nii.gz", "<html>Not found</html>" * 40)),
    ("header is damaged", lambda folder: text(folder / "a.nrrd", "<html>Not found</html>")),
    ("name ends in none", lambda folder: text(folder / "a.txt", "notes")),
    ("time series", lambda folder: save(folder / "a.nii", np.stack([HU, HU], -1))),
    ("2D image", lambda folder: save(folder / "a.nii", HU[..., 0])),
    ("2D image", lambda folder: save(folder / "a.nii", HU[..., :1])),
    ("2D image", lambda folder: save_with_itk(folder / "a.mha", HU[..., :1])),
    ("2D image", lambda folder: picture(folder / "a.png")),
    ("every voxel is NaN", lambda folder: save(folder / "a.nii", HU * np.nan)),
    ("complex", lambda folder: save(folder / "a.nii", HU * 1j)),
    ("neither qform nor sform", lambda folder: save(folder / "a.nii", affine=None)),
    ("names no space", lambda folder: text(folder / "a.nrrd", NRRD.format("2 2 2") + "12345678")),
    ("not anatomical", lambda folder: text(folder / "a.nrrd", NRRD.format(SCANNER_SPACE) + "12345678")),
    ("no TransformMatrix", lambda folder: text(folder / "a.mha", MHA + "12345678")),
    ("degenerate", lambda folder: patch_header(save(folder / "a.nii"), srow_z=0)),
    ("damaged NIfTI header", lambda folder: patch_header(save(folder / "a.nii"), datatype=77)),
    ("spatial unit", lambda folder: save(folder / "a.nii", xyzt_units=1)),
    ("spatial unit", lambda folder: save(folder / "a.nii", affine=np.diag([1e-3] * 3 + [1]))),
    ("size limit", lambda folder: patch_header(save(folder / "a.nii"), dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])),
    ("size limit", lambda folder: text(folder / "a.nrrd", NRRD.format(HUGE))),
    (
        "size limit",
        lambda folder: text(
            folder / "a.mha", f"NDims = 3\nDimSize = {HUGE}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        ),
    ),
]


@pytest.mark.parametrize(("cause", "make"), REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, capfd, cause, make):
    path = make(tmp_path)
    capfd.readouterr()
    assert cause in refusal(read_ct, path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["nii", "awkward name", "nrrd", "NRRD", "mha", "MHA"])
@pytest.mark.parametrize("keep", [60, 5000, -20])
def test_a_cut_short_file_is_refused(tmp_path, capfd, form, keep):
    path = SAME_SCAN[form](tmp_path)
    path.write_bytes(path.read_bytes()[:keep])
    assert "cut short" in refusal(read_ct, path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["awkward name", "nrrd", "mha"])
def test_damage_inside_a_compressed_file_is_refused(tmp_path, form):
    path = SAME_SCAN[form](tmp_path)
    content = bytearray(path.read_bytes())
    content[4000] ^= 0x10
    path.write_bytes(content)
    assert "damaged" in refusal(read_ct, path)


def test_reading_holds_one_copy_of_the_voxels(sample_ct):
    tracemalloc.start()
    ct = read_ct(sample_ct)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ct.dtype == torch.int16
    assert ct.nbytes < peak < 1.3 * ct.nbytes


@pytest.fixture
def ct(tmp_path):
    return read_ct(save(tmp_path / "ct.nii"))


def shifted(voxels):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), voxels)


SAME_LABEL = {
    "scaled integers": lambda path: save(path, LABEL.astype(float), dtype=np.int16),
    "rounded header": lambda path: save(path, LABEL, shifted([0.01, 0, -0.02])),
    "cropped": lambda path: save(path, LABEL[2:21, 1:13, 1:11], shifted([2, 1, 1])),
    "finer": lambda path: save(path, LABEL.repeat(3, 2), shifted([0, 0, -1 / 3]) @ np.diag([1, 1, 1 / 3, 1])),
    "nrrd": lambda path: save_with_itk(path.with_suffix(".seg.nrrd"), LABEL),
}


@pytest.mark.parametrize("form", SAME_LABEL)
def test_the_same_label_stored_another_way(tmp_path, ct, form):
    label = read_label(SAME_LABEL[form](tmp_path / "label.nii"), ct)
    assert label.dtype == torch.uint8
    assert_scan(label, LABEL)


@pytest.mark.parametrize(
    ("cause", "values", "affine"),
    [
        ("does not overlap", LABEL, shifted([0, 0, 40])),
        ("does not overlap", LABEL[1:] * 0, shifted([0, -40, 0])),
        ("one of the two headers is wrong", LABEL, shifted([0, 0, 3])),
        ("most of what it labels", LABEL[1:], shifted([0, 0, 9])),
        ("not 0.5", LABEL / 2, AFFINE),
        ("not 256", LABEL.astype(np.int16) * 256, AFFINE),
        ("not -1", -LABEL.astype(np.int8), AFFINE),
        ("not nan", np.where(LABEL, LABEL, np.nan), AFFINE),
    ],
)
def test_a_label_that_cannot_belong_to_its_image_is_refused(tmp_path, ct, cause, values, affine):
    assert cause in refusal(read_label, save(tmp_path / "label.nii", values, affine), like=ct)


def test_the_intercept_applied_twice_and_a_tenfold_voxel_size_are_refused(tmp_path, sample_ct):
    ct = read_ct(sample_ct)
    check_ct(ct)
    check_ct(ct[None])
    assert "applied twice" in refusal(read_ct, save(tmp_path / "a.nii", ct.numpy()[0, ::3, ::3, ::3] - 1024))
    with pytest.raises(InputError, match="applied twice"):
        check_ct((ct - 1024).clamp(min=-1024))
    ct.affine = ct.affine @ torch.diag(torch.tensor([10.0, 10, 10, 1], dtype=torch.float64))
    for check in (check_ct, read_ct):
        with pytest.raises(InputError, match=r"field of view .* over the limit of 1,200 x 1,200 x 2,600 mm"):
            check(ct)


def test_images_of_itk_simpleitk_and_nibabel(tmp_path):
    affine = nib.affines.from_matvec(Rotation.from_rotvec([0.3, 0.5, -1]).as_matrix()) @ AFFINE
    path = save(tmp_path / "a.nii", affine=affine, endianness=">")
    for image in (itk.imread(path, itk.SS), SimpleITK.ReadImage(path), nib.load(path), nib.Nifti1Image(HU, affine)):
        assert_scan(read_ct(image), affine=affine)
    with pytest.raises(InputError, match="neither qform nor sform"):
        read_ct(nib.Nifti1Image(HU, None))


@pytest.mark.parametrize("sform_code", [1, 2])
def test_a_nrrd_lies_where_itk_puts_the_nifti_it_came_from(tmp_path, sform_code):
    image = nib.Nifti1Image(HU, None)
    image.set_qform(nib.affines.from_matvec(np.diag([0.75, 1.25, 2.5]), [5, 6, 7]), code=1)
    image.set_sform(AFFINE, code=sform_code)
    image.to_filename(tmp_path / "a.nii")
    write_itk_file(empty_label(read_ct(tmp_path / "a.nii")), tmp_path / "b.nrrd")
    assert SimpleITK.ReadImage(tmp_path / "b.nrrd").IsSameImageGeometryAs(SimpleITK.ReadImage(tmp_path / "a.nii"))
