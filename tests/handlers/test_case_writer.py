"""What a run keeps in its output folder, with a threshold in place of a model."""

import csv
import json
import os
import shutil
import stat
import threading
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import nibabel as nib
import nrrd
import numpy as np
import pytest
import torch
import trimesh
from monai.data import Dataset
from PIL import Image

from monai_ebp.data.cases import case_in_memory, find_cases
from monai_ebp.data.volumes import empty_label
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.errors import InputError
from monai_ebp.handlers.case_printer import CasePrinter
from monai_ebp.handlers.case_writer import CaseWriter
from monai_ebp.transforms.loading import LoadCTd

AFFINE = np.diag([10.0, 10, 10, 1])  # a voxel is a millilitre
FILES = {"seg.nii.gz": "pred", "report.json": "result", "preview.png": lambda item: Image.new("L", (4, 4))}
ORGANS = {"spleen": 1, "liver": 2}


def hu(length=3):
    values = np.full((12, 10, 8), -1000, np.int16)
    values[1 : 1 + length, 1:3, 1:3], values[1 : 1 + length, 1, 1:3] = 110, 130
    values[5:9, 5:8, 4:6] = 220
    return values


def scan(path, length=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(hu(length), AFFINE).to_filename(path)
    return path


class Threshold:
    """An organ's value is its HU in hundreds."""

    def __init__(self, organs=tuple(ORGANS), prompt=None, review=(), meanwhile=lambda: None):
        self.organs, self.prompt, self.review, self._meanwhile, self._calls = organs, prompt, review, meanwhile, 0

    def __call__(self, item):
        self._calls += 1
        self._meanwhile()
        mask, structures = empty_label(item["image"]), {}
        for name in self.organs:
            inside = item["image"].as_tensor() // 100 == ORGANS[name]
            mask.as_tensor()[inside] = ORGANS[name]
            figures = {"found": True, "volume_ml": float(inside.sum()), "confidence": 0.9, "cut_off": False}
            structures[name] = {"label": ORGANS[name], **figures, "prompt": self.prompt, "review": list(self.review)}
        return {**item, "pred": mask, "result": {"format_version": 1, "structures": structures, "notes": []}}


def engine(inputs, out, weight=0.0, overwrite=False, formats=None, **settings):
    network = torch.nn.Module()
    network.register_buffer("weight", torch.tensor(weight))
    cases = find_cases(inputs, output_dir=out) if isinstance(inputs, Path) else [case_in_memory(inputs)]
    handlers = [CaseWriter(out, FILES, formats, overwrite), CasePrinter(out)]
    return CaseEvaluator("cpu", Dataset(cases, LoadCTd()), network, lambda x, _: x, Threshold(**settings), handlers)


def run(inputs, out, **options):
    """Return how many cases were computed."""
    evaluator = engine(inputs, out, **options)
    try:
        evaluator.run()
    except InputError:
        assert evaluator.failures
    return evaluator.postprocessing._calls


def table(out):
    with open(out / "results.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def volumes(out, structure="spleen"):
    return {row["case"]: float(row["volume_ml"]) for row in table(out) if row["structure"] == structure}


def correct(mask):
    """Keep only the spleen's brighter half."""
    image = nib.load(mask)
    values = np.asarray(image.dataobj).copy()
    values[:, 2][values[:, 2] == 1] = 0
    nib.Nifti1Image(values, image.affine).to_filename(mask)
    return mask.read_bytes()


@pytest.fixture
def scans(tmp_path):
    return scan(tmp_path / "in" / "a.nii").parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_table_has_hu_and_failures_and_the_run_ends_with_a_count(scans, out, capsys):
    (scans / "bad.nii").write_text("x")
    (scans / "notes.txt").write_text("x")
    run(scans, out)
    spleen, liver, bad = table(out)
    assert [spleen[key] for key in ("case", "volume_ml", "mean_hu", "std_hu")] == ["a", "12.0", "120.0", "10.0"]
    assert [liver[key] for key in ("status", "volume_ml", "mean_hu", "std_hu")] == ["ok", "24.0", "220.0", "0.0"]
    assert (bad["status"], bad["case"], bad["error"][:21]) == ("failed", "bad", "bad.nii: is cut short")
    printed = capsys.readouterr().out
    assert "[1/2] a" in printed
    assert printed.endswith("1 done, 0 skipped, 1 passed over, 1 failed\n")

    scan(scans / "bad.nii", 4)
    run(scans, out)
    assert [row["case"] for row in table(out)] == ["a", "a", "bad", "bad"]
    assert capsys.readouterr().out.endswith("1 done, 1 skipped, 1 passed over, 0 failed\n")


def test_a_failure_leaves_the_table_with_its_file(scans, out):
    (scans / "bad.nii").write_text("x")
    run(scans, out)
    (scans / "bad.nii").unlink()
    run(scans, out)
    assert {row["case"] for row in table(out)} == {"a"}


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_is_skipped_and_a_new_case_is_added(scans, out, move):
    scan(scans / "copy.nii")
    scan(scans / "p" / "ct.nii", 2)
    (scans / "bad.nii").write_text("x")
    assert run(scans, out) == 3
    before, moved = table(out), Path(move(scans, scans.with_name("moved")))
    assert run(moved, out) == 0
    assert table(out) == before
    scan(moved / "q" / "ct.nii", 2)
    assert run(moved, out) == 1
    assert volumes(out) == {"a": 12, "copy": 12, "ct": 8, "q_ct": 8}
    assert run(moved, out, overwrite=True) == 4
    assert len(table(out)) == 9


def test_other_content_weights_or_settings_are_computed_in_place(scans, out):
    assert [run(scans, out, organs=["spleen"]), run(scans, out), run(scans, out, weight=1.0)] == [1, 1, 1]
    scan(scans / "a.nii", 4)
    assert [run(scans, out, weight=1.0), run(scans, out, weight=1.0)] == [1, 0]
    assert volumes(out) == {"a": 16}
    (out / "a_seg.nii.gz").unlink()
    assert run(scans, out, weight=1.0) == 1
    assert volumes(out) == {"a": 16}


def test_the_folder_is_rebuilt_from_its_reports(scans, out):
    run(scans, out)
    before = table(out)
    for name in (".results-1.sqlite", "results.csv"):
        (out / name).unlink()
    assert run(scans, out) == 0
    assert table(out) == before


def test_a_changed_mask_is_kept_and_measured(scans, out, tmp_path):
    run(scans, out)
    corrected = correct(out / "a_seg.nii.gz")
    run(scan(tmp_path / "b.nii"), out)
    assert volumes(out) == {"a": 6, "b": 12}
    assert run(scans, out) == 0
    row = table(out)[0]
    assert [row[key] for key in ("status", "volume_ml", "mean_hu", "confidence")] == ["changed", "6.0", "130.0", ""]
    returned = engine(scans, out).run_one()
    assert returned["result"]["structures"]["spleen"]["volume_ml"] == (returned["pred"] == 1).sum() == 6

    assert [run(scans, out, weight=1.0), run(scans, out, weight=1.0)] == [1, 0]
    assert volumes(out) == {"a": 6, "a_2": 12, "b": 12}
    assert (out / "a_seg.nii.gz").read_bytes() == corrected
    run(scans, out, overwrite=True)
    assert volumes(out)["a"] == 12


def test_one_organ_or_another_prompt_destroys_nothing(scans, out):
    run(scans, out)
    run(scans, out, organs=["spleen"], prompt="box")
    run(scans, out, organs=["spleen"], prompt="click")
    assert (list(volumes(out)), list(volumes(out, "liver"))) == (["a", "a_2", "a_3"], ["a"])
    assert run(scans, out) == run(scans, out, organs=["spleen"], prompt="box") == 0


def test_another_patient_in_the_same_dicom_folder_is_another_case(tmp_path, out, write_dicom):
    for length in (3, 4):
        shutil.rmtree(tmp_path / "cd", ignore_errors=True)
        write_dicom(tmp_path / "cd", hu(length), AFFINE)
        run(tmp_path / "cd", out)
    assert volumes(out) == {"cd": 12, "cd_2": 16}
    assert run((tmp_path / "cd").rename(tmp_path / "renamed"), out) == 0
    assert not any(b"secret" in path.read_bytes().lower() for path in out.iterdir())


def test_inputs_and_files_from_elsewhere_keep_their_names(scans):
    mask = scan(scans / "a_seg.nii.gz").read_bytes()
    (scans / "results.csv").write_text("mine")
    for _ in range(2):
        run(scans, scans)
    assert list(volumes(scans)) == ["a_2", "a_seg"]
    assert (scans / "a_seg.nii.gz").read_bytes() == mask
    assert (scans / "results_kept_1.csv").read_text() == "mine"


def test_results_of_the_first_release_are_listed_and_kept(scans, out):
    run(scans, out)
    report = json.loads((out / "a_report.json").read_bytes())
    del report["provenance"]
    (out / "a_report.json").write_text(json.dumps(report))
    corrected = correct(out / "a_seg.nii.gz")
    assert [run(scans, out), run(scans, out)] == [1, 0]
    assert volumes(out) == {"a": 6, "a_2": 12}
    assert (out / "a_seg.nii.gz").read_bytes() == corrected


def test_runs_at_once_keep_their_own_names_and_rows(tmp_path, out):
    together = threading.Barrier(3, timeout=20)
    inputs = [scan(tmp_path / folder / "ct.nii.gz", length) for folder, length in (("p", 2), ("q", 3), ("q", 3))]
    runs = [threading.Thread(target=engine(path, out, meanwhile=together.wait).run) for path in inputs]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, runs))
    assert sorted(volumes(out)) == ["ct", "ct_2"]
    assert sorted(volumes(out).values()) == [8, 12]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_change_of_a_file_gives_the_same_table(scans, tmp_path):
    (scans / "0.nii").write_text("x")
    run(scans, tmp_path / "old", organs=["spleen"])
    scan(scans / "b.nii", 4)
    run(scans, shutil.copytree(tmp_path / "old", tmp_path / "whole"))
    for step in range(100):
        out = shutil.copytree(tmp_path / "old", tmp_path / str(step))
        if not (child := os.fork()):
            left = iter(range(step))
            for name in ("replace", "unlink", "rmdir"):
                real = getattr(os, name)
                setattr(os, name, lambda *a, f=real, n=left, **k: os._exit(9) if next(n, None) is None else f(*a, **k))
            try:
                torch.set_num_threads(1)
                run(scans, out)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        run(scans, out)
        assert table(out) == table(tmp_path / "whole"), step
        assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "whole")), step
        if not killed:
            break
    assert 10 < step < 99


def test_names_stay_text_and_doubtful_cases_come_first(tmp_path, out):
    names = ["=1+1", "007", "3-4", "<b>Zoë #1 & 'x'", "12"]
    for name in names[:-1]:
        run(scan(tmp_path / f"{name}.nii"), out)
    run(scan(tmp_path / "12.nii"), out, review=["<i>doubtful"])
    assert set(volumes(out)) == {"'=1+1", "'007", "'3-4", *names[3:]}

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(unquote(value) for key, value in attributes if key == "src")

        def handle_data(self, text):
            texts.append(text)

    tags, links, texts = set(), [], []
    Page().feed((out / "index.html").read_text("utf-8"))
    assert not tags & {"b", "script", "link"}
    assert {*names, "<i>doubtful"} <= set(texts)
    assert links[0] == "12_preview.png"
    assert sorted(links) == sorted(path.name for path in out.glob("*.png"))


def test_a_name_outside_the_consoles_encoding(tmp_path, out, monkeypatch):
    with open(tmp_path / "log", "w", encoding="ascii") as console:
        monkeypatch.setattr("sys.stdout", console)
        engine(scan(tmp_path / "患者.nii"), out).run()
    assert volumes(out) == {"患者": 12}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_results_get_ordinary_permissions(scans, out):
    before = os.umask(0o002)
    try:
        run(scans, out)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o664}


def test_images_in_memory_are_told_apart_by_their_voxels(out):
    images = [nib.Nifti1Image(hu(length), AFFINE) for length in (3, 4, 3)]
    assert [engine(image, out).run_one()["case"] for image in images] == ["scan", "scan_2", "scan"]


def test_exports_follow_a_changed_mask_and_a_changed_export_is_kept(scans, out):
    run(scans, out)
    correct(out / "a_seg.nii.gz")
    assert run(scans, out, formats=["seg.nrrd", "stl"]) == 0
    values, header = nrrd.read(str(out / "a_seg.nrrd"))
    assert (values == 1).sum() == 6
    assert trimesh.load_mesh(out / "a_spleen.stl").volume == pytest.approx(6000, rel=0.01)

    values[1] = 0
    nrrd.write(str(out / "a_seg.nrrd"), values * 3, {**header, "Segment0_LabelValue": 3, "Segment1_LabelValue": 6})
    edited = (out / "a_seg.nrrd").read_bytes()
    assert run(scans, out, formats=["seg.nrrd", "stl"]) == 0
    assert volumes(out) == {"a": 4}
    assert trimesh.load_mesh(out / "a_spleen.stl").volume == pytest.approx(4000, rel=0.01)
    assert (out / "a_seg.nrrd").read_bytes() == edited


def test_only_the_dicom_formats_name_the_patient_and_results_are_no_inputs(tmp_path, write_dicom, capsys):
    write_dicom(tmp_path / "ct", hu(), AFFINE)
    assert [run(tmp_path, tmp_path, formats="dicom-seg,rtstruct,seg.nrrd,stl") for _ in range(2)] == [1, 0]
    assert capsys.readouterr().out.endswith("0 done, 1 skipped, 0 passed over, 0 failed\n")
    named = {path.name for path in tmp_path.iterdir() if path.is_file() and b"secret" in path.read_bytes().lower()}
    assert named == {"ct_seg.dcm", "ct_rtstruct.dcm"}


def test_a_changed_mask_gets_its_hu_from_a_run_with_other_weights_and_a_broken_one_is_listed(scans, out):
    run(scans, out)
    correct(out / "a_seg.nii.gz")
    run(scans, out, weight=1.0)
    assert [row["mean_hu"] for row in table(out)] == ["130.0", "220.0", "120.0", "220.0"]
    (out / "a_seg.nii.gz").write_text("x")
    assert run(scans, out) == 0
    assert table(out)[0]["error"].startswith("a_seg.nii.gz: is cut short")
    assert (out / "a_seg.nii.gz").read_text() == "x"
