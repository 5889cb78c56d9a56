"""Folders and archives as a PACS exports them."""

import shutil
import tempfile
import zipfile

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_ebp.data import archives
from monai_ebp.data.cases import find_cases
from monai_ebp.data.volumes import read_ct
from monai_ebp.errors import InputError

HU = np.random.default_rng(0).integers(-1024, 800, (12, 10, 6)).astype(np.int16)
AFFINE = nib.affines.from_matvec(np.diag([-0.75, -1.25, 2.5]), [30, -20, 100])
ONE = {"SeriesInstanceUID": "1.2.3"}


def raised(slices):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0, slices])


def edit(files, **tags):
    """Each tag's value is a function of the slice's index."""
    for index, path in enumerate(files):
        header = pydicom.dcmread(path)
        header.update({key: value(index) for key, value in tags.items()})
        header.save_as(path)


def assert_cases(folder, expected, passed_over=0, **options):
    cases = find_cases(folder, **options)
    assert [case["case"] for case in cases] == list(expected)
    assert len(cases.passed_over) == passed_over
    for case in cases:
        np.testing.assert_array_equal(read_ct(case["image"], options.get("series")).numpy()[0], expected[case["case"]])


def zipped(folder, path):
    shutil.make_archive(path.with_suffix(""), "zip", folder)
    shutil.rmtree(folder)
    return path


def test_scouts_maps_and_pet_beside_a_ct_are_passed_over_and_counted(tmp_path, write_dicom, write_enhanced):
    write_dicom(tmp_path / "ct", HU, AFFINE)
    write_enhanced(tmp_path / "ct" / "pet.dcm", HU, AFFINE, Modality="PT", SOPClassUID=uid.EnhancedPETImageStorage)
    write_dicom(tmp_path / "scout", HU[..., :1], AFFINE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path / "iodine", HU, AFFINE, RescaleType="MGML")
    write_dicom(tmp_path / "z", HU, AFFINE, ImageType=["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"])
    (tmp_path / "autorun.inf").touch()
    assert_cases(tmp_path, {"ct": HU}, passed_over=5)
    (case,) = find_cases(tmp_path / "iodine")
    with pytest.raises(InputError, match=r"MGML.*not CT in Hounsfield units"):
        read_ct(case["image"])


@pytest.mark.parametrize("offset", [0, 0.5])
@pytest.mark.parametrize("numbering", ["by phase", "by slice", "by time"])
def test_each_acquisition_is_a_case(tmp_path, write_dicom, offset, numbering):
    for phase in (0, 1):
        files = write_dicom(tmp_path / "ct", HU + phase, raised(offset * phase), number=phase + 5, **ONE)
        tags = {
            "by phase": {"AcquisitionNumber": lambda index, phase=phase: phase + 1},
            "by slice": {"AcquisitionNumber": lambda index, phase=phase: 1 + 6 * phase + index},
            "by time": {"AcquisitionTime": lambda index, phase=phase: f"100{phase}0{index}"},
        }
        edit(files, SeriesNumber=lambda index: 4, **tags[numbering])
    second = 7 if numbering == "by slice" else 2
    assert_cases(tmp_path, {"ct_acquisition1": HU, f"ct_acquisition{second}": HU + 1})
    with pytest.raises(InputError, match=rf"4:1 \(6 slices\), 4:{second} \(6 slices\)"):
        read_ct(tmp_path / "ct")
    assert_cases(tmp_path, {f"ct_acquisition{second}": HU + 1}, passed_over=1, series=f"4:{second}")


def test_an_acquisition_number_for_each_table_position_is_one_scan(tmp_path, write_dicom):
    edit(write_dicom(tmp_path / "ct", HU, AFFINE), AcquisitionNumber=lambda index: 9 - index // 2)
    assert_cases(tmp_path, {"ct": HU})


def test_each_series_of_a_folder_is_a_case(tmp_path, write_dicom):
    for number in (2, 10):
        write_dicom(tmp_path / "ct", HU + number, AFFINE, number=number)
    assert_cases(tmp_path, {"ct_series2": HU + 2, "ct_series10": HU + 10})
    assert_cases(tmp_path, {"ct_series10": HU + 10}, passed_over=1, series=10)


@pytest.mark.parametrize("folders", ["111112", "121212", "123456"])
def test_a_series_spread_over_folders_is_one_case(tmp_path, write_dicom, folders):
    for path, folder in zip(write_dicom(tmp_path / "p", HU, AFFINE), folders, strict=True):
        (path.parent / folder).mkdir(exist_ok=True)
        path.rename(path.parent / folder / path.name)
    assert_cases(tmp_path, {"p": HU})
    np.testing.assert_array_equal(read_ct(tmp_path / "p").numpy()[0], HU)
    assert_cases(zipped(tmp_path / "p", tmp_path / "q.zip"), {"q": HU})


def test_copies_and_patients_with_one_uid_stay_apart(tmp_path, write_dicom):
    write_dicom(tmp_path / "a", HU, AFFINE, **ONE)
    write_dicom(tmp_path / "b", HU + 1, raised(2), **ONE)
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    assert_cases(tmp_path, {"a": HU, "b": HU + 1, "c": HU})


def test_a_series_uid_for_each_slice(tmp_path, write_dicom):
    edit(write_dicom(tmp_path / "ct", HU, AFFINE), SeriesInstanceUID=lambda index: uid.generate_uid())
    assert_cases(tmp_path, {"ct": HU})


@pytest.mark.parametrize(("step_mm", "decimals"), [(0.625, 1), (0.45, 1), (2.5, 0)])
def test_rounded_positions_are_read_but_do_not_hide_a_missing_slice(tmp_path, write_dicom, step_mm, decimals):
    files = write_dicom(tmp_path, HU.repeat(4, 2), AFFINE)
    edit(files, ImagePositionPatient=lambda index: [0, 0, round(step_mm * index + 0.02, decimals)])
    assert read_ct(tmp_path).affine[2, 2] == pytest.approx(step_mm, rel=0.01)
    files[1].unlink()
    with pytest.raises(InputError, match="missing slices"):
        read_ct(tmp_path)


@pytest.mark.parametrize(("hu", "tag"), [(30000, 31024), (0, 1024), (-3024, 63536)])
def test_padding_is_air_and_tissue_of_its_value_is_not(tmp_path, write_dicom, hu, tag):
    padded, expected = HU.copy(), HU.copy()
    padded[:2], expected[:2], padded[2], expected[2] = hu, -1024, 50, 50
    padded[6, 5] = expected[6, 5] = 0
    for path in write_dicom(tmp_path, padded, AFFINE):
        header = pydicom.dcmread(path)
        header.add_new("PixelPaddingValue", "US", tag)
        header.save_as(path)
    np.testing.assert_array_equal(read_ct(tmp_path).numpy()[0], expected)


CODECS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels.view("u2"), lossless=True, bitspersample=16),
    uid.JPEGLSLossless: lambda pixels: imagecodecs.jpegls_encode(pixels.view("u2")),
    uid.HTJ2KLossless: lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True),
}


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
def test_signed_pixels_in_each_codec_whole_and_damaged(tmp_path, write_dicom, capfd, syntax):
    for path in write_dicom(tmp_path, HU, AFFINE, intercept=0):
        header = pydicom.dcmread(path)
        frame = bytes(CODECS[syntax](header.pixel_array))
        header.file_meta.TransferSyntaxUID, header.PixelData = syntax, encapsulate([frame])
        header.save_as(path)
    np.testing.assert_array_equal(read_ct(tmp_path).numpy()[0], HU)
    for damaged in [frame[:-60]] + [frame[:-60] + b"\xff\xd9"] * (syntax != uid.HTJ2KLossless):
        header.PixelData = encapsulate([damaged])
        header.save_as(path)
        with pytest.raises(InputError, match="damaged"):
            read_ct(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_a_pair_of_hdr_and_img_is_one_case(tmp_path):
    nib.Nifti1Pair(HU, AFFINE).to_filename(tmp_path / "a.hdr")
    nib.Nifti2Pair(HU, AFFINE).to_filename(tmp_path / "b.hdr.gz")
    assert_cases(tmp_path, {"a": HU, "b": HU})
    nib.AnalyzeImage(HU, AFFINE).to_filename(tmp_path / "a.hdr")
    with pytest.raises(InputError, match="left and right are unknown"):
        read_ct(tmp_path / "a.hdr")


def test_a_zip_of_many_cases(tmp_path, write_dicom):
    write_dicom(tmp_path / "all" / "export" / "p" / "ct", HU, AFFINE)
    nib.Nifti1Pair(HU + 1, AFFINE).to_filename(tmp_path / "all" / "export" / "q.hdr")
    (tmp_path / "all" / "inner.zip").touch()
    zipped(tmp_path / "all", tmp_path / "a.zip")
    assert_cases(tmp_path, {"a_p_ct": HU, "a_q": HU + 1}, passed_over=1)


def test_a_zip_writes_nothing_outside_its_temporary_folder(tmp_path, monkeypatch):
    scratch = tmp_path / "deep" / "tmp"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../ct.nii", nib.Nifti1Image(HU, AFFINE).to_bytes())
        archive.writestr(str(tmp_path / "absolute.txt"), "x")
    assert_cases(tmp_path / "a.zip", {"a": HU}, passed_over=1)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "deep", "tmp"]

    monkeypatch.setattr(archives, "MAX_ZIP_BYTES", 1000)
    (case,) = find_cases(tmp_path / "a.zip")
    with pytest.raises(InputError, match=r"a\.zip: .*over the size limit"):
        read_ct(case["image"])
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:500])
    with pytest.raises(InputError, match=r"a\.zip: is cut short"):
        read_ct(case["image"])


def test_an_output_folder_spares_reading_the_headers_again(tmp_path, write_dicom, monkeypatch):
    write_dicom(tmp_path / "in" / "a", HU, AFFINE)
    first = find_cases(tmp_path / "in", output_dir=tmp_path / "out")
    monkeypatch.setattr("monai_ebp.data.search.survey_files", pytest.fail)
    assert find_cases(tmp_path / "in", output_dir=tmp_path / "out") == first
