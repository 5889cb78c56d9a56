"""Run the examples that the manual marks with `<!-- tested -->`, page by page, and check its links."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from monai_ebp.cli import main
from monai_ebp.paths import BUNDLES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md"), *BUNDLES.glob("*/docs/*.md")])
EXAMPLE = re.compile(r"^<!-- tested -->\s*^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def run_commands(script, monkeypatch):
    """In this process, since starting Python with MONAI takes longer than the examples do."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["monai-ebp"]:
            assert main(words[1:]) == 0, line
        elif words:
            assert words[:2] == ["python", "-m"], line
            monkeypatch.setattr(sys, "argv", words[2:])
            runpy.run_module(words[2], run_name="__main__")


@pytest.mark.parametrize("page", [page for page in PAGES if "<!-- tested -->" in page.read_text("utf-8")], ids=page_id)
def test_the_examples_run(page, tmp_path, monkeypatch, sample_ct, sample_mask):
    shutil.copytree(BUNDLES, tmp_path / "bundles")
    (tmp_path / "scans").mkdir()
    shutil.copy(sample_ct, tmp_path / "scans" / "scan.nii.gz")
    shutil.copy(sample_ct, tmp_path / "scan.nii.gz")
    (tmp_path / "my_task").mkdir()
    task = {"labels": {"1": "spleen"}, "training": [{"image": str(sample_ct), "label": str(sample_mask)}]}
    (tmp_path / "my_task" / "dataset.json").write_text(json.dumps(task))
    monkeypatch.chdir(tmp_path)

    text, namespace = page.read_text("utf-8"), {}
    examples = EXAMPLE.findall(text)
    assert len(examples) == text.count("<!-- tested -->")
    for language, code in examples:
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            run_commands(code, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = [target for target in re.findall(r"\]\(([^)#\s]+)", prose) if "://" not in target]
    assert [target for target in targets if not (page.parent / target).exists()] == []
