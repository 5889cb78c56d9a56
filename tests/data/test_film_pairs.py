import shutil
from pathlib import Path

import numpy as np
import pytest
from pydicom.dataset import Dataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid

from monai_ebp.data.film_pairs import find_xrays
from monai_ebp.data.pixel_sizes import PixelSizes
from monai_ebp.errors import InputError
from monai_ebp.transforms.film_loading import LoadFilmd


def write(path, study="1.2.1", **tags):
    header = Dataset()
    header.SOPClassUID, header.SOPInstanceUID = DigitalXRayImageStorageForPresentation, generate_uid()
    header.set_pixel_data(np.indices((40, 40)).sum(0).astype(np.uint16), "MONOCHROME2", 12)
    header.update({"Modality": "DX", "StudyInstanceUID": study, **tags})
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def coded(value, scheme, meaning):
    item = Dataset()
    item.update({"CodeValue": value, "CodingSchemeDesignator": scheme, "CodeMeaning": meaning})
    return [item]


@pytest.mark.parametrize("zipped", [False, True])
def test_dicom_files_pair_by_study_and_view(tmp_path, zipped):
    root = tmp_path / "cd"
    write(root / "one" / "pa", ViewPosition="PA")
    write(root / "two" / "retake", ViewPosition="LL", AcquisitionTime="1002")
    write(root / "two" / "spoilt", ViewPosition="LL", AcquisitionTime="1001")
    write(root / "unnamed", "1.2.2")
    write(root / "coded", "1.2.2", ViewCodeSequence=coded("R-10236", "SRT", "links seitlich"))
    write(root / "single", "1.2.3", ViewPosition="AP")
    write(root / "stray", "1.2.4", SeriesDescription="Chest LAT")
    cases = find_xrays(shutil.make_archive(root, "zip", root) if zipped else root)

    def name(source):
        return source and Path(source.members[0] if zipped else source).name

    pairs = {name(case["image"]): name(case.get("lateral")) for case in cases}
    assert pairs == {"pa": "retake", "unnamed": "coded", "single": None, "stray": None}
    assert ["spoilt" in line for line in cases.passed_over] == [True]
    by_name = {name(case["image"]): case for case in cases}
    assert LoadFilmd()(by_name["pa"])["image"].shape == (2, 256, 256)
    with pytest.raises(InputError, match="is a lateral view, not a frontal one"):
        LoadFilmd()(by_name["stray"])


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "B", "ViewPosition": "RL"}, "does not match.*PatientID"),
        ({"ViewPosition": "PA"}, "is a frontal view, not a lateral one"),
        ({"ViewPosition": "LLO"}, "oblique"),
        ({"ViewCodeSequence": coded("399135007", "SCT", "OAG")}, "oblique"),
    ],
)
def test_a_lateral_view_that_does_not_fit_is_refused(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        LoadFilmd(lateral=write(tmp_path / "b", **tags))({"image": write(tmp_path / "a", PatientID="A")})


def test_a_chosen_lateral_view_needs_one_frontal_one(tmp_path):
    lateral = write(tmp_path / "side")
    write(tmp_path / "a")
    assert [case["case"] for case in find_xrays(tmp_path, lateral=lateral)] == ["a"]
    write(tmp_path / "b")
    with pytest.raises(InputError, match="not with 2 frontal"):
        find_xrays(tmp_path, lateral=lateral)


@pytest.mark.parametrize(
    "content",
    [
        "file,pixel_mm\n007.png,0.14\nZoë.png,0.2\n".encode(),
        "Sizes;;\r\n\r\nFile name;Age;Pixel size (mm)\r\n7;61;0,14\r\n;;\r\nZoë;35;0,2 mm\r\n".encode("cp1252"),
        "pixel_mm\tfile\n0.14\tC:\\scans\\007.PNG\n2E-1\tZoe\u0308\n".encode("utf-16"),
        'sep=,\nfile, pixel_mm\n\'007, "0,14"\nold/Zoë.png,0.3\nscans/Zoë.png,0.2\n7.png,9'.encode("utf-8-sig"),
    ],
)
def test_pixel_sizes_are_read_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "sizes.csv").write_bytes(content)
    table = PixelSizes(tmp_path / "sizes.csv")
    sizes = [table.of(Path("scans", name)) for name in ("007.png", "Zoë.png", "other.png")]
    assert sizes == [(0.14, 0.14), (0.2, 0.2), None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,0.14\n", "columns file and pixel_mm"),
        ("file,pixel_mm\na,0,14\n", "line 2 has more cells"),
        ("file,pixel_mm\na,small\n", "line 2: 'small'"),
        ("file,pixel_mm\na,0.14\na,0.2\n", "lines 2 and 3"),
        ("file,pixel_mm\nb,0.14\n", "names none of the X-rays"),
        ("file,pixel_mm\na,n/a\n0a,0.14\n", "names none of the X-rays"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    (tmp_path / "sizes.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        find_xrays(write(tmp_path / "a.dcm"), pixel_sizes=tmp_path / "sizes.csv")


def test_the_lungs_of_a_lateral_view_are_half_a_chest_s_width_from_the_detector(tmp_path):
    tags = {"ImagerPixelSpacing": [10, 10], "DistanceSourceToDetector": 1000}
    frontal, lateral = (write(tmp_path / view, ViewPosition=view, **tags) for view in ("PA", "LL"))
    item = LoadFilmd()({"image": frontal, "lateral": lateral})
    assert [item[key].film.pixel_mm[0] for key in ("canvas", "lateral_canvas")] == pytest.approx([8.6, 8.15])
