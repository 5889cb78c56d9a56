import shutil

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage
from PIL import Image, ImageDraw, ImageOps
from pydicom import dcmread
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian, HTJ2KLossless, generate_uid

from monai_ebp.data.films import film_cases, read_film, read_film_mask
from monai_ebp.errors import InputError
from monai_ebp.projection.film import Canvas

ROWS, COLUMNS = np.mgrid[:120, :160]
#: (rows, columns) in [0, 1], like itself under no flip.
GREY = 0.1 + 0.3 * ROWS / 120 + 0.2 * COLUMNS / 160 + 0.4 * np.exp(-((ROWS - 30) ** 2 + (COLUMNS - 110) ** 2) / 400)
BYTES, WORDS = np.rint(GREY * 255).astype(np.uint8), np.rint(GREY * 4095).astype(np.uint16)
CORONAL = np.array([[-2.0, 0, 0, 9], [0, 0, 1, 8], [0, -2, 0, 7], [0, 0, 0, 1]])


def picture(image, name="a.png", **options):
    def write(folder):
        image.save(folder / name, **options)
        return folder / name

    return write


def nifti(values, affine, units="mm", name="a.nii.gz"):
    def write(folder):
        image = nibabel.Nifti1Image(values, affine)
        image.header.set_xyzt_units(units)
        nibabel.save(image, folder / name)
        return folder / name

    return write


def nrrd(folder):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(WORDS), folder / "a.nrrd")
    return folder / "a.nrrd"


def dicom(pixels=WORDS, compressor=None, **tags):
    def write(folder):
        header = Dataset()
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.SOPClassUID, header.SOPInstanceUID = ComputedRadiographyImageStorage, generate_uid()
        header.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 12)
        header.update({"Modality": "CR", **tags})
        header.save_as(folder / "IM1", enforce_file_format=True)
        if compressor:
            writer = SimpleITK.ImageFileWriter()
            writer.SetCompressor(compressor)
            writer.Execute(SimpleITK.ReadImage(folder / "IM1"), str(folder / "packed.dcm"), True, -1)
        return folder / ("packed.dcm" if compressor else "IM1")

    return write


def distances(gap_mm):
    return {"DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 1000 - gap_mm}


def htj2k(folder):
    header = dcmread(dicom()(folder))
    header.PixelData = encapsulate([imagecodecs.htj2k_encode(WORDS, reversible=True)])
    header.file_meta.TransferSyntaxUID = HTJ2KLossless
    header.save_as(folder / "IM1")
    return folder / "IM1"


def zipped(folder):
    (folder / "cd").mkdir()
    return shutil.make_archive(folder / "a", "zip", dicom()(folder / "cd").parent)


def raw(content, name):
    def write(folder):
        (folder / name).write_bytes(content)
        return folder / name

    return write


def cut_short(writer):
    return lambda folder: raw((path := writer(folder)).read_bytes()[:900], path.name)(folder)


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(Image.fromarray(np.rot90(BYTES)), "a.jpg", exif=exif, quality=95)


def lettered():
    framed = ImageOps.expand(Image.fromarray(BYTES), 30, 255)
    for corner in [(2, 2), (150, 4), (0, 80), (60, 160)]:
        ImageDraw.Draw(framed).text(corner, "PA\n90 kV", fill=0)
    return framed


SAME_FILM = {
    "16 bits": picture(Image.fromarray(WORDS)),
    "RGB": picture(Image.fromarray(BYTES).convert("RGB"), "é 1.2.PNG"),
    "palette": picture(Image.fromarray(BYTES).convert("P")),
    "alpha": picture(Image.fromarray(BYTES).convert("LA")),
    "float TIFF": picture(Image.fromarray(GREY.astype(np.float32)), "a.tif"),
    "JPEG with EXIF rotation": turned_by_exif(),
    "larger": picture(Image.fromarray(BYTES).resize((800, 600), Image.BICUBIC)),
    "framed": picture(ImageOps.expand(ImageOps.expand(Image.fromarray(BYTES), (90, 3, 5, 40), 0), 7, 255)),
    "NIfTI": nifti(WORDS.T, np.eye(4), name="A.NII.GZ"),
    "NIfTI with NaN": nifti(np.where(ROWS * COLUMNS == 900, np.nan, GREY).T[..., None, None], np.eye(4)),
    "NIfTI from dcm2niix": nifti(WORDS[::-1].T[..., None], np.diag([-2.0, 2, 1, 1])),
    "coronal NIfTI in RAS": nifti(WORDS[::-1, ::-1].T[:, None], np.diag([2.0, 2, 2, 1])),
    "coronal NIfTI, transposed": nifti(WORDS[..., None], CORONAL[:, [1, 0, 2, 3]]),
    "NIfTI with a leading axis": nifti(WORDS.T[None], np.eye(4)),
    "NRRD": nrrd,
    "DICOM": dicom(),
    "MONOCHROME1": dicom(4095 - WORDS, PhotometricInterpretation="MONOCHROME1", WindowCenter=2048, WindowWidth=4096),
    "a narrow window": dicom(WindowCenter=3000, WindowWidth=500),
    "lossless JPEG with a window": dicom(compressor="JPEG", WindowCenter=3000, WindowWidth=500),
    "a lettered margin": picture(lettered()),
    "negative slope": dicom(4095 - WORDS, RescaleSlope=-2, RescaleIntercept=100),
    "stored on its side": dicom(np.rot90(WORDS), PatientOrientation=["F", "R"]),
    "oblong pixels": dicom(WORDS.repeat(2, axis=0), ImagerPixelSpacing=[1, 2]),
    "JPEG 2000": dicom(compressor="JPEG2000"),
    "lossless JPEG": dicom(compressor="JPEG"),
    "HTJ2K": htj2k,
    "zipped": zipped,
    "SimpleITK image": lambda folder: SimpleITK.GetImageFromArray(np.stack([BYTES] * 3, -1), isVector=True),
    "nibabel image": lambda folder: nibabel.Nifti1Image(WORDS.T, np.eye(4)),
    "tensor": lambda folder: MetaTensor(GREY.T[None]),
    "LoadImage of RGB": lambda folder: LoadImage()(picture(Image.fromarray(BYTES).convert("RGB"))(folder)),
}


@pytest.mark.parametrize("name", SAME_FILM)
def test_the_same_film_gives_the_same_canvas(name, tmp_path):
    canvas = Canvas(read_film(SAME_FILM[name](tmp_path)))
    expected = torch.zeros(256, 256)
    resized = np.array(Image.fromarray(GREY.astype(np.float32)).resize((256, 192), Image.BILINEAR)).T
    expected[:, 32:-32] = torch.from_numpy((resized - resized.min()) / np.ptp(resized))
    assert (canvas.image[0] - expected).abs().max() < 0.04

    bright = canvas.restore(canvas.image[0] - 0.8)  # back on the file's own grid
    assert bright.shape == canvas.film.stored.shape
    assert canvas.film.stored[bright].min() > canvas.film.stored.quantile(0.4)


@pytest.mark.parametrize(
    ("writer", "pixel_mm", "note"),
    [
        (picture(Image.fromarray(BYTES), dpi=(72, 72)), None, "picture file"),
        (nifti(WORDS.T, np.eye(4)), None, "placeholder"),
        (nifti(WORDS.T, np.diag([2.0, 2, 1, 1])), 2, "file's spacing"),
        (nifti(WORDS.T, np.diag([0.002, 0.002, 1, 1]), "meter"), 2, "file's spacing"),
        (nifti(WORDS.T, np.diag([0.002, 0.002, 1, 1])), None, "not plausible"),
        (dicom(PixelSpacing=[0, 0]), None, "missing or zero"),
        (lambda folder: LoadImage()(dicom(PixelSpacing=[0, 0])(folder)), None, "missing or zero"),
        (dicom(ImagerPixelSpacing=[2.2, 2.2], EstimatedRadiographicMagnificationFactor=1.1), 2, "stated"),
        (dicom(PixelSpacing=[2.5, 2.5], DistanceSourceToDetector=1000, DistanceSourceToPatient=800), 2, "stated"),
        (dicom(PixelSpacing=[2, 2], DistanceSourceToDetector=1400, DistanceSourceToPatient=1380), 1.8, "assumed"),
        (dicom(Modality="DX", PixelSpacing=[2, 2], **distances(69)), 1.622, "stated"),
        (dicom(Modality="DX", PixelSpacing=[2, 2], **distances(71)), 1.618, "stated"),
        (dicom(PixelSpacing=[2, 2], **distances(71)), 1.72, "assumed"),
        (dicom(ImagerPixelSpacing=[2.2, 2.2], PixelSpacing=[2, 2]), 2, "calibrated"),
    ],
)
def test_the_pixel_size_is_the_one_in_the_patient(writer, pixel_mm, note, tmp_path):
    source = writer(tmp_path)
    film = read_film(source)
    assert film.pixel_mm == (pixel_mm and pytest.approx((pixel_mm, pixel_mm)))
    assert note in film.scale_note
    assert read_film(source, 3).pixel_mm == (3, 3)


@pytest.mark.parametrize(
    ("writer", "cause"),
    [
        (lambda folder: folder / "gone.png", "no such file"),
        (raw(b"", "a.png"), "empty"),
        (raw(b"text", "a.png"), "not an image"),
        (cut_short(picture(Image.fromarray(WORDS))), "cut short"),
        (cut_short(nifti(WORDS.T, np.eye(4))), "cut short"),
        (cut_short(dicom()), "cut short"),
        (nifti(np.zeros((40, 40, 3), np.int16), np.eye(4)), "is a volume"),
        (dicom(Rows=60000, Columns=60000), "size limit"),
        (dicom(NumberOfFrames=2), "series"),
        (dicom(Modality="CT"), "CT slice"),
        (dicom(ViewPosition="LL"), "lateral"),
        (dicom(ViewPosition="RLO"), "oblique"),
        (picture(Image.new("L", (99, 99), 7)), "blank"),
        (picture(Image.fromarray(BYTES[:9])), "pixels across"),
    ],
)
def test_refusals_name_the_file_and_the_cause(writer, cause, tmp_path):
    path = writer(tmp_path)
    with pytest.raises(InputError, match=cause) as refusal:
        Canvas(read_film(path))
    assert str(refusal.value).startswith(str(path))


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("tags", [("MONOCHROME1", "IDENTITY"), ("MONOCHROME2", "INVERSE")])
def test_the_pixels_settle_a_polarity_on_which_the_header_is_split(tags, negative, tmp_path):
    chest = (20 * ROWS + COLUMNS).astype(np.uint16)
    split = dicom(4095 - chest if negative else chest, PhotometricInterpretation=tags[0], PresentationLUTShape=tags[1])
    found, plain = (Canvas(read_film(writer(tmp_path))).image for writer in (split, dicom(chest)))
    torch.testing.assert_close(found, plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize("pixel_mm", [0, -1, float("nan"), "2", [1, 2, 3], 140])
def test_an_impossible_pixel_size_is_refused(pixel_mm):
    with pytest.raises(InputError, match="pixel_mm"):
        read_film(MetaTensor(GREY.T), pixel_mm)


def test_films_are_paired_with_masks_of_the_same_name(tmp_path):
    for folder, image, name in [("images", BYTES, "a.jpg"), ("masks", (BYTES > 150).astype(np.uint8), "a.png")]:
        (tmp_path / folder).mkdir()
        Image.fromarray(image).save(tmp_path / folder / name)
    (case,) = film_cases(tmp_path)
    assert np.array_equal(read_film_mask(case["label"], read_film(case["image"])).T, BYTES > 150)
    Image.fromarray(BYTES).save(tmp_path / "images" / "b.png")
    with pytest.raises(InputError, match="no mask"):
        film_cases(tmp_path)
