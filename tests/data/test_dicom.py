import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from monai_ebp.data.volumes import empty_label, read_ct
from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError

HU = np.random.default_rng(0).integers(-1024, 800, (40, 36, 6)).astype(np.int16)
AFFINE = nib.affines.from_matvec(np.diag([-0.75, -1.25, 2.5]), [30, -20, 100])
CORONAL = nib.affines.from_matvec(Rotation.from_euler("x", 90, degrees=True).as_matrix()) @ AFFINE


def assert_scan(ct, values=HU, affine=AFFINE):
    np.testing.assert_array_equal(ct.numpy()[0], values)
    np.testing.assert_allclose(ct.affine, affine, atol=1e-4)


def edit(path, change, **options):
    header = pydicom.dcmread(path)
    change(header)
    header.save_as(path, **options)


def compress_with_itk(path, compressor):
    """Keep our header, and take the compressed pixels from ITK's encoder."""
    header = pydicom.dcmread(path)
    writer = SimpleITK.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetCompressor(compressor)
    writer.Execute(SimpleITK.GetImageFromArray(header.pixel_array), f"{path}.dcm", True, -1)
    encoded = pydicom.dcmread(f"{path}.dcm")
    path.with_name(f"{path.name}.dcm").unlink()
    assert encoded.file_meta.TransferSyntaxUID.is_compressed
    header.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    header["PixelData"] = encoded["PixelData"]
    header.save_as(path)


def with_syntax(syntax):
    return lambda path: edit(path, lambda header: header.file_meta.update({"TransferSyntaxUID": syntax}))


def without_preamble(path):
    header = Dataset(pydicom.dcmread(path))
    header.save_as(path, implicit_vr=True, little_endian=True)


ENCODINGS = {
    "plain": lambda path: None,
    "implicit": with_syntax(uid.ImplicitVRLittleEndian),
    "deflated": with_syntax(uid.DeflatedExplicitVRLittleEndian),
    "no preamble": without_preamble,
    "rle": lambda path: edit(path, lambda header: header.compress(uid.RLELossless)),
    "jpeg lossless": lambda path: compress_with_itk(path, "JPEG"),
    "jpeg 2000": lambda path: compress_with_itk(path, "JPEG2000"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_shuffled_files_without_extension_in_any_encoding(tmp_path, write_dicom, encoding):
    for path in write_dicom(tmp_path / "Série 1.2", HU, AFFINE):
        ENCODINGS[encoding](path)
    assert_scan(read_ct(tmp_path / "Série 1.2"))


def test_each_slice_has_its_own_slope_and_intercept(tmp_path, write_dicom):
    files = write_dicom(tmp_path / "a", HU, AFFINE)
    series = pydicom.dcmread(files[0]).SeriesInstanceUID
    others = write_dicom(tmp_path / "b", HU, AFFINE, slope=0.25, intercept=-500.5, SeriesInstanceUID=series)
    shutil.copy(others[3], files[3])
    assert_scan(read_ct(tmp_path / "a"))


def test_gantry_tilt_gives_a_sheared_affine(tmp_path, write_dicom):
    tilted = AFFINE.copy()
    tilted[:3, :2] = Rotation.from_euler("x", 15, degrees=True).as_matrix() @ AFFINE[:3, :2]
    write_dicom(tmp_path, HU, tilted)
    assert_scan(read_ct(tmp_path), affine=tilted)
    write_files({tmp_path / "seg.nii": empty_label(read_ct(tmp_path))})
    assert SimpleITK.ReadImage(tmp_path / "seg.nii").GetOrigin() == (-30, 20, 100)  # ITK refuses a lone sheared sform


def test_scouts_reports_copies_and_litter_are_passed_over(tmp_path, write_dicom):
    files = write_dicom(tmp_path, HU, AFFINE)
    series = pydicom.dcmread(files[0]).SeriesInstanceUID
    write_dicom(tmp_path, HU[:20, :, :2], CORONAL, number=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path, HU[:20, :, :1], CORONAL, number=3, SeriesInstanceUID=series)
    write_dicom(tmp_path, HU[..., :3], AFFINE, number=4, Modality="PT")
    (report,) = write_dicom(tmp_path, HU[..., :1], AFFINE, number=5, SOPClassUID=uid.XRayRadiationDoseSRStorage)
    edit(report, lambda header: header.pop("PixelData"))
    shutil.copy(files[2], tmp_path / "copy.dcm")
    (tmp_path / "._S2I0").write_bytes(files[0].read_bytes()[:200])
    (tmp_path / "notes.txt").write_text("portal phase")
    assert_scan(read_ct(tmp_path))


def test_enhanced_multi_frame_ct(tmp_path, write_enhanced):
    assert_scan(read_ct(write_enhanced(tmp_path / "enhanced.dcm", HU, AFFINE)))


def test_several_series_need_a_choice(tmp_path, write_dicom):
    write_dicom(tmp_path, HU, AFFINE, SeriesDescription="portal")
    write_dicom(tmp_path, HU[..., :4] + 1, AFFINE, number=7, SeriesInstanceUID="1.2.3")
    with pytest.raises(InputError, match=r"several series.*2 \(6 slices\), 7 \(4 slices\)"):
        read_ct(tmp_path)
    with pytest.raises(InputError, match="no series 9"):
        read_ct(tmp_path, series=9)
    assert_scan(read_ct(tmp_path, series=2))
    assert_scan(read_ct(tmp_path, series="portal"))
    assert_scan(read_ct(tmp_path, series="1.2.3"), HU[..., :4] + 1)


def test_a_missing_slice_is_refused(tmp_path, write_dicom):
    write_dicom(tmp_path, HU, AFFINE)[2].unlink()
    with pytest.raises(InputError, match=r"missing slices.*2\.5 mm apart, but 5 mm after slice 2"):
        read_ct(tmp_path)


def test_a_time_series_is_refused(tmp_path, write_dicom):
    for number in (1, 2):
        write_dicom(tmp_path, HU, AFFINE, number=number, SeriesInstanceUID="1.2.3")
    with pytest.raises(InputError, match="time series"):
        read_ct(tmp_path)


def test_one_slice_and_other_modalities_are_refused(tmp_path, write_dicom):
    files = write_dicom(tmp_path, HU, AFFINE, Modality="MR")
    with pytest.raises(InputError, match="2D image"):
        read_ct(files[0])
    with pytest.raises(InputError, match="is MR, not CT"):
        read_ct(tmp_path)


@pytest.mark.parametrize("encoding", ["plain", "deflated", "rle", "jpeg 2000"])
@pytest.mark.parametrize("keep", [0, 100, 140, 175, 400, -2000, -30])
def test_a_cut_short_last_slice_is_refused(tmp_path, write_dicom, capfd, encoding, keep):
    last = write_dicom(tmp_path, HU[..., :3], AFFINE)[-1]
    ENCODINGS[encoding](last)
    last.rename(tmp_path / "last.dcm").write_bytes((tmp_path / "last.dcm").read_bytes()[:keep])
    with pytest.raises(InputError, match=r"last\.dcm: .*cut short"):
        read_ct(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_undecodable_pixels_are_refused(tmp_path, write_dicom):
    path = write_dicom(tmp_path, HU, AFFINE)[1]
    ENCODINGS["jpeg 2000"](path)
    edit(path, lambda header: setattr(header, "PixelData", encapsulate([b"\x01" * 500])))
    with pytest.raises(InputError, match=f"{path.name}: .*damaged"):
        read_ct(tmp_path)


def test_a_series_that_claims_a_huge_size_is_refused(tmp_path, write_dicom):
    write_dicom(tmp_path, HU, AFFINE, Rows=60000, Columns=60000)
    with pytest.raises(InputError, match="size limit"):
        read_ct(tmp_path)


def test_no_patient_details_leave_the_reader(tmp_path, write_dicom):
    write_dicom(tmp_path, HU, AFFINE)
    meta = str(read_ct(tmp_path).meta).lower()
    assert "secret" not in meta
    assert "19510203" not in meta
