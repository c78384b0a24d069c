"""The manual's commands and code run as they are printed, and a wheel holds all that they need."""

import json
import re
import runpy
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from types import ModuleType

import pytest

import unspur
from unspur.methods.registry import METHODS, Method

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_the_quickstart(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = {}
    for line in "".join(blocks("quickstart.md", "sh")).splitlines():
        _, name, *arguments = shlex.split(line)
        status, printed[name], errors = command(name, *arguments)
        assert status == 0, errors
    for folder in ("demo/repaired", "repaired"):
        results = json.loads((tmp_path / folder / "results.json").read_bytes())
        before, after = (results[when]["worst_group"]["accuracy"] for when in ("before", "after"))
        assert 1 - after < (1 - before) / 2
    assert "Shortcut" in printed["audit"]
    assert "more than noise" in printed["repair"]
    for words in ("Worst group", "Plain average", "Train-weighted average", "Group-balanced average", f"{after:.1%}"):
        assert words in printed["evaluate"]
    assert "DFR" in printed["compare"]


def test_the_deployment_example(repaired, rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("repaired").symlink_to(repaired.out)
    Path("photo.jpg").symlink_to(rows[1]["path"])
    exec(blocks("deploying.md", "python")[0], names := {})
    assert capsys.readouterr().out.strip() == rows[1]["label"]
    assert names["logits"].argmax() == 1


def test_the_guide_adds_a_method_with_one_file_and_one_line(table, start, pretrained, tmp_path, monkeypatch):
    file, line = blocks("comparing.md", "python")
    monkeypatch.setitem(sys.modules, "focal", module := ModuleType("focal"))
    exec(file, vars(module))
    monkeypatch.setitem(METHODS, *eval(f"{{{line}}}", vars(module) | {"Method": Method}).popitem())
    settings = {"gamma": (0, 2), "passes": 1, "checks": 1, "learning_rate": 0.002}
    result = unspur.compare(
        table, start, tmp_path, methods=["focal"], seeds=1, settings=settings, pretrained=pretrained
    )
    assert [each["gamma"] for each in result.any_run.record["selection"]["network"]["tried"]] == [0, 2]
    assert result.any_run.measure("train_weighted") > 0.9


@pytest.mark.parametrize("page", [ROOT / "README.md", *(ROOT / "docs").glob("*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(*tmp_path.iterdir()) as wheel:
        assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= set(wheel.namelist())


def test_the_benchmarks_import(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for script in (ROOT / "benchmarks").glob("*.py"):
        assert runpy.run_path(str(script))["__doc__"]


def test_each_package_imports_only_those_above_it_in_the_architecture():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    package = ROOT / "src/unspur"
    assert sorted(order) == sorted(path.parent.name for path in package.glob("*/__init__.py"))
    for place, name in enumerate(order):
        for file in (package / name).rglob("*.py"):
            imported = re.findall(r"^from unspur\.(\w+)", file.read_text("utf-8"), re.MULTILINE)
            assert not set(imported) & set(order[place + 1 :]), file
