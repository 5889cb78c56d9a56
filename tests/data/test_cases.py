from pathlib import Path

import pytest

from monai_ebp.data.cases import find_cases
from monai_ebp.errors import InputError

DICOM = bytes(128) + b"DICM"


def make(root, *names, content=b"x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def listed(root, *args, **options):
    return {
        case["case"]: Path(case["image"]).relative_to(root).as_posix() for case in find_cases(root, *args, **options)
    }


def test_names_keep_spaces_dots_and_accents_and_hidden_files_are_passed_over(tmp_path):
    make(tmp_path, "Zoë 1.2.NII.GZ", "007.nrrd", "deep/er/b.mha", "notes.txt", "film.png")
    make(tmp_path, "._007.nrrd", ".cache/c.nii", "__MACOSX/d.nii")
    assert listed(tmp_path) == {"Zoë 1.2": "Zoë 1.2.NII.GZ", "007": "007.nrrd", "b": "deep/er/b.mha"}


def test_inputs_with_one_stem_get_different_names(tmp_path):
    make(tmp_path, "a.nii", "a.nii.gz", "A.mha", "a_nii.nrrd", "p/ct.nii", "q/ct.nii", "only.nii")
    names = listed(tmp_path)
    assert len({name.lower() for name in names}) == 7
    assert {"a_nii_gz", "A_mha", "p_ct", "q_ct", "only"} < set(names)


def test_a_dicom_folder_is_one_ct_but_many_films(tmp_path):
    make(tmp_path, "DICOMDIR", "1.2.840/IM1", "1.2.840/IM2", content=DICOM)
    make(tmp_path, "film.PNG")
    assert listed(tmp_path) == {"1.2.840": "1.2.840"}
    assert find_cases(tmp_path / "DICOMDIR") == find_cases(tmp_path)
    assert listed(tmp_path / "1.2.840") == {"1.2.840": "."}
    assert listed(tmp_path, "xray") == {"IM1": "1.2.840/IM1", "IM2": "1.2.840/IM2", "film": "film.PNG"}


def test_a_task_root_gives_its_test_images_or_else_its_training_images(tmp_path):
    make(tmp_path, "imagesTr/a_0000.nii.gz", "labelsTr/a.nii.gz", "imagesTr/b_0000.nii", "labelsTr/b_0000.nii")
    assert listed(tmp_path) == {"a": "imagesTr/a_0000.nii.gz", "b_0000": "imagesTr/b_0000.nii"}
    make(tmp_path, "imagesTs/c.nii.gz")
    assert listed(tmp_path) == {"c": "imagesTs/c.nii.gz"}


def test_earlier_results_are_not_inputs(tmp_path):
    make(tmp_path, "a.png", "out/a_seg.nii.gz", "out/a_preview.png", "out/a_report.json")
    assert listed(tmp_path, "xray", output_dir=tmp_path / "out") == {"a": "a.png"}


def test_a_link_back_to_the_folder_lists_nothing_twice(tmp_path):
    make(tmp_path, "a.nii")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert listed(tmp_path) == {"a": "a.nii"}


def test_a_folder_named_by_a_number(tmp_path, monkeypatch):
    make(tmp_path, "2024/a.nii")
    monkeypatch.chdir(tmp_path)
    assert find_cases(2024) == [{"image": str(Path("2024/a.nii")), "case": "a"}]


def test_nothing_to_do_is_an_error(tmp_path):
    with pytest.raises(InputError, match="missing: no such file"):
        find_cases(tmp_path / "missing")
    with pytest.raises(InputError, match="holds no DICOM files"):
        find_cases(tmp_path)
