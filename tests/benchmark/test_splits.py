import json

import pytest

from monai_ebp.benchmark.splits import make_folds
from monai_ebp.data.tasks import task_cases
from monai_ebp.errors import InputError

MSD_SPLEEN = [2, 3, 6, 8, 9, 10, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 24, 25, 26, 27, 28, 29, 31, 32, 33, 38, 40]
MSD_SPLEEN += [41, 44, 45, 46, 47, 49, 52, 53, 56, 59, 60, 61, 62, 63]
CASES = [{"case": f"spleen_{number}", "image": f"spleen_{number}.nii.gz"} for number in reversed(MSD_SPLEEN)]


def numbers(cases):
    return sorted(int(case["case"].split("_")[1]) for case in cases)


@pytest.mark.parametrize("split, scored", [("paper", MSD_SPLEEN[:20]), ("zoo", [6, 8, 9, 56, 59, 60, 61, 62, 63])])
def test_published_splits(split, scored):
    (fold,) = make_folds(CASES, split)
    assert numbers(fold.scored) == scored
    assert numbers(fold.training + fold.scored) == MSD_SPLEEN


def test_folds_score_each_case_once_and_never_train_on_it():
    folds = make_folds(CASES, "folds")
    assert [len(fold.scored) for fold in folds] == [9, 8, 8, 8, 8]
    assert numbers([case for fold in folds for case in fold.scored]) == MSD_SPLEEN
    assert all(numbers(fold.training + fold.scored) == MSD_SPLEEN for fold in folds)


def test_folds_are_the_ones_that_training_validates_on_and_that_old_training_states_hold(tmp_path):
    entries = [{"image": case["image"], "label": f"labels/{case['image']}"} for case in CASES]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": "spleen"}, "training": entries}))
    folds = make_folds(task_cases(tmp_path, fold=None), "folds")
    assert numbers(folds[0].scored) == [9, 10, 17, 21, 27, 32, 44, 52, 60]
    for index, fold in enumerate(folds):
        assert numbers(fold.scored) == numbers(task_cases(tmp_path, "validation", index))


def test_the_test_split_trains_on_every_training_case():
    (fold,) = make_folds(CASES[:30], "test", test_cases=CASES[30:])
    assert (numbers(fold.training), numbers(fold.scored)) == (MSD_SPLEEN[11:], MSD_SPLEEN[:11])


def test_smaller_training_sets_are_nested_and_score_the_same_cases():
    (fold,) = make_folds(CASES, "paper")
    few, more = fold.reduced(2, seed=0), fold.reduced(8, seed=0)
    assert len(few.training) == 2 and few.scored == fold.scored
    assert set(numbers(few.training)) < set(numbers(more.training)) < set(numbers(fold.training))
    with pytest.raises(InputError, match="this split has 21"):
        fold.reduced(22, seed=0)


@pytest.mark.parametrize("count, split", [(1, "paper"), (1, "zoo"), (4, "folds"), (41, "random")])
def test_impossible_splits_are_refused(count, split):
    with pytest.raises(InputError):
        make_folds(CASES[:count], split)
