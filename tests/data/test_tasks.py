import json
from pathlib import Path

import pytest

from monai_ebp.data.tasks import task_cases, task_labels
from monai_ebp.errors import InputError

LABELS = {"0": "background", "1": "spleen", "2": "right kidney"}
ORGANS = {"spleen": 1, "right kidney": 2}


def entries(names, **extra):
    return [{"image": f"./imagesTr/{name}.nii.gz", "label": f"./labelsTr/{name}.nii.gz", **extra} for name in names]


def make(root, task, names="abcde", channel="", part="Tr", encoding="utf-8"):
    for folder, ending in ((f"images{part}", channel), (f"labels{part}", "")):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in (*names, f"._{names[0]}"):
            (root / folder / f"{name}{ending}.nii.gz").touch()
    (root / "dataset.json").write_text(task if isinstance(task, str) else json.dumps(task), encoding=encoding)
    return root


def names(*args, **options):
    return [case["case"] for case in task_cases(*args, **options)]


WINDOWS = [{key: path.replace("/", "\\") for key, path in entry.items()} for entry in entries("edcba")]
ELSEWHERE = {each["image"]: {"images": [each["image"]], "label": each["label"]} for each in entries("abcde")}
FORMS = {
    "msd": ({"labels": LABELS, "modality": {"0": "CT"}, "training": entries("abcde")}, {}),
    "windows": ({"labels": LABELS, "training": WINDOWS}, {"encoding": "utf-8-sig"}),
    "utf-16": ({"labels": LABELS}, {"encoding": "utf-16"}),
    "nnu-net v1": ({"labels": LABELS, "training": entries("abcde")}, {"channel": "_0000"}),
    "nnu-net v2": ({"labels": {"background": 0, **ORGANS}, "channel_names": {"0": "CT"}}, {"channel": "_0000"}),
    "pasted name": ({"labels": {**LABELS, "2": " right\u00a0kidney"}}, {}),
    "values as text": ({"labels": {"right kidney": "2", "spleen": [1], "background": "0"}}, {}),
    "nnu-net v2 file list": ({"labels": ORGANS, "dataset": ELSEWHERE}, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_task(tmp_path, form):
    task, options = FORMS[form]
    make(tmp_path, task, **options)
    assert list(task_labels(tmp_path).items()) == list(ORGANS.items())
    assert task_cases(tmp_path, fold=None) == [
        {
            "image": str(tmp_path / "imagesTr" / f"{name}{options.get('channel', '')}.nii.gz"),
            "label": str(tmp_path / "labelsTr" / f"{name}.nii.gz"),
            "case": name,
            "labels": ORGANS,
        }
        for name in "abcde"
    ]


@pytest.mark.parametrize("labels", [{"0": "background", "1": "007"}, {"background": 0, "007": 1}])
def test_a_name_that_looks_like_a_number_stays_text(tmp_path, labels):
    assert task_labels(make(tmp_path, {"labels": labels})) == {"007": 1}


def test_folds_validate_each_case_once_and_never_train_on_it(tmp_path):
    make(tmp_path, {"labels": LABELS})
    held_out = [names(tmp_path, "validation", fold, 3) for fold in range(3)]
    assert held_out == [["a", "d"], ["b", "e"], ["c"]]
    assert names(tmp_path, "training", 1, 3) == ["a", "c", "d"]
    assert names(tmp_path, "validation", None) == []
    with pytest.raises(InputError, match="fold 3 of 3"):
        task_cases(tmp_path, fold=3, folds=3)


def test_a_single_case_trains(tmp_path):
    assert names(make(tmp_path, {"labels": LABELS}, "a")) == ["a"]


def test_a_validation_list_replaces_the_rule(tmp_path):
    make(tmp_path, {"labels": LABELS, "training": entries("abcd"), "validation": entries("de")})
    assert (names(tmp_path), names(tmp_path, "validation")) == (["a", "b", "c"], ["d", "e"])


def test_evaluation_takes_the_test_cases_once_they_have_labels(tmp_path):
    make(tmp_path, {"labels": LABELS})
    assert (names(tmp_path, "test"), names(tmp_path, "evaluation")) == ([], ["a"])
    make(tmp_path, {"labels": LABELS}, "xy", part="Ts")
    (tmp_path / "labelsTs" / "y.nii.gz").unlink()
    assert [Path(case["label"]).exists() for case in task_cases(tmp_path, "evaluation")] == [True, False]


def test_roots_merge_by_organ_name_and_a_subject_stays_on_one_side(tmp_path):
    first = make(tmp_path / "first", {"labels": LABELS})
    listed = entries("ab", organs=["right_kidney"], weight="0.5")
    second = make(tmp_path / "second", {"labels": {"liver": 1, "Right_Kidney": 7}, "training": listed})
    assert task_labels([first, second]) == {**ORGANS, "liver": 3}
    assert names([first, second], "validation") == ["first_imagesTr_a", "second_imagesTr_a"]
    last = task_cases([first, second])[-1]
    assert (last["labels"], last["labelled"], last["weight"]) == (
        {"liver": 1, "right kidney": 7},
        ["right kidney"],
        0.5,
    )


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ('{"labels": {"1": "a",}}', "not valid JSON.*line 1"),
        ('{"labels": {"1": "a", "1": "b"}}', "'1' twice"),
        ([], "one JSON object"),
        ({}, 'needs "labels"'),
        ({"labels": {"0": "background"}}, "names no organ"),
        ({"labels": {"1": "background", "0": "spleen"}}, "the background is 0"),
        ({"labels": {"1": "spleen", "2": "Spleen"}}, "repeats"),
        ({"labels": {"whole": [1, 2]}}, "one whole value"),
        ({"labels": {**LABELS, "2": None}}, "label 2 needs a name"),
        ({"labels": LABELS, "training": entries("a", weight=float("nan"))}, "positive number"),
        ({"labels": {"spleen": 300}}, "one whole value"),
        ({"labels": {"spleen": 1, "ignore": 2}}, '"ignore" label'),
        ({"labels": LABELS, "channel_names": {"0": "CT", "1": "PET"}}, "2 image channels"),
        ({"labels": LABELS, "training": ["./imagesTr/a.nii.gz"]}, 'no "label"'),
        ({"labels": LABELS, "training": entries("aa")}, "2 times"),
        ({"labels": LABELS, "training": entries("a", organs=["splen"])}, "'splen'; the labels are spleen"),
        ({"labels": LABELS, "training": entries("a", weight=-1)}, "positive number"),
    ],
)
def test_an_ambiguous_dataset_json_is_refused(tmp_path, task, cause):
    with pytest.raises(InputError, match=rf"dataset\.json: .*{cause}"):
        task_cases(make(tmp_path, task))


def test_a_folder_without_dataset_json_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"dataset\.json: cannot be read"):
        task_labels(tmp_path)
