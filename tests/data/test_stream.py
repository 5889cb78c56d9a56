import weakref
from collections import Counter
from itertools import islice

import pytest
import torch
from monai.data import Dataset

from monai_ebp.data.stream import CaseStream
from monai_ebp.errors import InputError


def drawn(stream, steps):
    return [case["case"] for cases in islice(stream, steps) for case in cases]


def test_cases_are_prepared_once_and_drawn_by_weight():
    prepared = []
    items = [{"case": "a", "weight": 3}, {"case": "b"}]
    stream = CaseStream(Dataset(items, lambda item: prepared.append(item["case"]) or item), cases_per_step=4)
    assert Counter(drawn(stream, 500))["a"] == pytest.approx(1500, abs=80)
    assert sorted(prepared) == ["a", "b"]


def test_400_scans_all_get_a_turn_and_few_are_in_memory():
    alive, counts = weakref.WeakSet(), []

    def prepare(item):
        image = torch.zeros(2**18)  # 1 MB
        alive.add(image)
        counts.append(len(alive))
        return {**item, "image": image}

    dataset = Dataset([{"case": index} for index in range(400)], prepare)
    stream = CaseStream(dataset, cases_per_step=40, cache_mb=4, steps_per_swap=1, workers=1)
    assert set(drawn(stream, 410)) == set(range(400))
    assert max(counts) <= 4 + 1 + 2  # the cache, the one being prepared, and those in the caller's hands


def test_draws_depend_on_the_seed_and_not_on_the_threads():
    dataset = Dataset([{"case": index, "image": torch.zeros(2**18)} for index in range(12)])
    runs = [
        drawn(CaseStream(dataset, cache_mb=3, seed=seed, steps_per_swap=2, workers=workers), 40)
        for seed, workers in [(0, 1), (0, 4), (1, 4)]
    ]
    assert runs[0] == runs[1] != runs[2]


def test_a_case_larger_than_the_cache_is_still_served():
    dataset = Dataset([{"case": name, "image": torch.zeros(100)} for name in "ab"])
    assert set(drawn(CaseStream(dataset, cache_mb=0, steps_per_swap=1), 4)) == {"a", "b"}


def test_no_cases():
    with pytest.raises(InputError, match="no training cases"):
        CaseStream(Dataset([]))
