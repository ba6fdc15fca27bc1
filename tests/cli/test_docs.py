"""Every command that the README and the docs show is one that actwise accepts."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from actwise.cli.main import COMMANDS, _command, parse
from actwise.recipes.registry import built_in_flags

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
LINE = re.compile(r"^ *(?:actwise (\w+)|ray job submit .*jobs/(\w+)\.py)((?: .*)?)$", re.MULTILINE)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(page):
    blocks = re.findall(r"```bash\n(.*?)```", page.read_text(), re.DOTALL)
    return LINE.findall("".join(blocks).replace("\\\n", ""))


@every_page
def test_its_commands_parse(page, tmp_path, monkeypatch, example_installed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    for name, job, flags in commands(page):
        words = shlex.split(flags, comments=True)
        if best := next((word for word in words if word.endswith("best.yaml")), None):
            (file := tmp_path / best).parent.mkdir(parents=True, exist_ok=True)
            file.write_text("steps: 1")
        config, _ = parse(name or job, words)
        if (name or job) == "sweep":
            importlib.import_module("actwise.sweeps.space").Space(config)


@every_page
def test_its_flags_files_and_imports_exist(page):
    text = page.read_text()
    known = {name for command in COMMANDS for name, _ in _command(command).Config.leaves()}
    known |= {"config", "json", "help", "loss.NAME", "decode.NAME", *built_in_flags()}
    others = {"working-dir", "baseline", "formats", "utterances", "namespaces", "runtime-env"}
    others |= {"dialogs", "continuous-batching"}  # Of benchmarks and of other programs.
    assert {*re.findall(r"`--(?:no-)?([\w.-]+)", text)} - others <= known
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link
    for module in re.findall(r"python -m (tests[\w.]+)", text):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists(), module
    for module, names in re.findall(r"^from (actwise\S*) import (.*)", text, re.MULTILINE):
        assert all(hasattr(importlib.import_module(module), name) for name in names.split(", "))


def test_every_command_is_shown_and_has_a_figure():
    shown = {name for page in PAGES for name, _, _ in commands(page)}
    timed = set(
        re.findall(r"^\| `(?:actwise )?(\w+)", (ROOT / "docs/results.md").read_text(), re.M)
    )
    assert set(COMMANDS) <= shown & timed
