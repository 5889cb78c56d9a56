import csv
import json
import weakref

import pytest
import torch
from monai.data import Dataset
from monai.engines import IterationEvents
from monai.inferers import SimpleInferer
from monai.transforms import Compose
from torch import nn

from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.handlers.file_writer import FileWriter
from monai_ebp.handlers.score_writer import ScoreWriter
from monai_ebp.metrics.overlap import score_masks

MASKS = {"$full": ([1, 1], [1, 1]), "half": ([1, 0], [1, 1]), "missed": ([0, 0], [1, 1]), "@extra": ([1, 0], [0, 0])}


def load(item):
    if item["case"] in ("bad", "half_seg"):
        raise InputError("bad.nii: the file is cut short")
    pred, truth = MASKS[item["case"]]
    return {**item, "image": torch.tensor([[pred]]), "label": torch.tensor([[truth]])}


def score(item):
    scores = score_masks(item["pred"], item["label"], (1, 1))
    return {**item, "result": {"case": item["case"]}, "scores": [{"structure": "$organ", **scores}]}


def evaluator(names, handlers, folder=".", loading=load):
    dataset = Dataset([{"case": name, "image": f"{folder}/{name}.json"} for name in names], Compose([loading]))
    return CaseEvaluator("cpu", dataset, nn.Identity(), SimpleInferer(), Compose([score]), handlers)


def test_empty_masks_count_in_the_means_and_are_shown(tmp_path, capsys):
    engine = evaluator(MASKS, [ScoreWriter(tmp_path)])
    engine.run()
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    organ = summary["structures"]["$organ"]
    assert summary["mean_dice"] == engine.state.metrics["mean_dice"] == pytest.approx((1 + 2 / 3) / 4)
    assert (organ["cases"], organ["empty_label"], organ["empty_prediction"]) == (4, 1, 1)
    assert (organ["dice"]["min"], organ["dice"]["max"], organ["dice"]["undefined"]) == (0, 1, 0)
    assert (organ["volume_ratio"]["mean"], organ["volume_ratio"]["undefined"]) == (0.5, 1)
    with open(tmp_path / "cases.csv", encoding="utf-8-sig") as file:
        assert [row["case"].lstrip("'") for row in csv.DictReader(file)] == sorted(MASKS)
    assert "empty_label 1, empty_prediction 1" in capsys.readouterr().out


def test_scores_go_to_the_home_folder_that_a_tilde_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    evaluator(["half"], [ScoreWriter("~/scores")]).run()
    assert list(tmp_path.rglob("cases.csv")) == [tmp_path / "home" / "scores" / "cases.csv"]


def test_bad_cases_do_not_stop_the_rest_and_are_listed(tmp_path):
    handlers = [FileWriter(tmp_path, {"report.json": "result", "none.png": lambda item: None}), ScoreWriter(tmp_path)]
    with pytest.raises(InputError) as caught:
        evaluator(["bad", "half", "odd", "missed"], handlers).run()
    failures = ["bad.nii: the file is cut short", "odd: KeyError: 'odd'"]
    assert str(caught.value).split("\n  ") == ["2 of 4 cases failed:", *failures]
    assert json.loads((tmp_path / "summary.json").read_text())["failures"] == failures
    assert {path.name for path in tmp_path.glob("*_*")} == {"half_report.json", "missed_report.json"}


def test_a_lone_bad_case_is_one_line_and_no_output(tmp_path):
    with pytest.raises(InputError, match=r"^bad.nii: the file is cut short$"):
        evaluator(["bad"], [FileWriter(tmp_path / "out", {"a.json": "result"}), ScoreWriter(tmp_path / "out")]).run()
    assert not (tmp_path / "out").exists()


def test_a_fault_that_breaks_every_case_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="applying transform"):
        evaluator(["odd", "odder"], []).run()


@pytest.mark.parametrize("too_much", [lambda: torch.empty(1 << 60, dtype=torch.uint8), lambda: bytearray(1 << 60)])
def test_running_out_of_memory_is_one_line_for_that_case(too_much):
    def greedy(item):
        return too_much() if item["case"] == "half" else load(item)

    for names in (["half"], ["half", "missed"]):
        engine = evaluator(names, [], loading=greedy)
        with pytest.raises(InputError, match="half: ran out of memory on cpu"):
            engine.run()
        assert len(engine.failures) == 1


def test_only_one_case_is_in_memory_however_many_there_are():
    alive, counts = weakref.WeakSet(), []

    def watched_load(item):
        counts.append(len(alive))
        item = load(item)
        alive.add(item["image"])
        return item

    writer = ScoreWriter()
    engine = evaluator(["half"] * 20, [writer], loading=watched_load)
    engine.run()
    assert counts == [0] * 20
    engine.run(2)
    assert len(writer.rows) == 20


def test_reading_ahead_reads_each_case_once_and_keeps_a_failure_with_its_case(tmp_path):
    names, reads = ["half", "bad", "missed", "$full"], []
    engine = evaluator(names, [ScoreWriter(tmp_path)], loading=lambda item: load(reads.append(item["case"]) or item))
    engine.read_ahead, seen = True, []
    engine.add_event_handler(
        IterationEvents.MODEL_COMPLETED, lambda: seen.append((engine.state.output["case"], len(reads)))
    )
    with pytest.raises(InputError, match="1 of 4 cases failed:\n  bad"):
        engine.run()
    assert reads == names and seen == [("half", 2), ("missed", 4), ("$full", 4)]
