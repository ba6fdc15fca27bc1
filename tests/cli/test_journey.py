"""From a CSV of support logs, few of them labelled, to an exported model, by installed commands."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from tests import jobs
from tests import shop as toy_shop

ROOT = Path(__file__).parents[2]


def install_wheel(folder):
    source = folder / "source"
    shutil.copytree(ROOT / "platform/actwise", source / "platform/actwise")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
    ]
    subprocess.run([*pip, "--no-index", "--target", folder / "site", source], check=True)
    return folder / "site"


def write_logs(folder):
    with (folder / "support.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["Ticket ID", "Sender", "Message", "Acts", "State"])
        for number, record in enumerate(toy_shop.records(150)):
            for message in record["messages"]:
                labels = ["", ""]
                if "state" in message and number % 5 == 0:
                    labels = [*message["acts"], json.dumps(message["state"])]
                speaker = "Customer" if message["role"] == "user" else "Agent"
                rows.writerow([number, speaker, message["content"], *labels])


def test_the_wheel_has_every_file_of_the_package(tmp_path):
    installed, source = (
        {file.relative_to(root) for file in root.rglob("*.*") if file.suffix != ".pyc"}
        for root in (install_wheel(tmp_path) / "actwise", ROOT / "platform/actwise")
    )
    assert installed == source


@pytest.mark.large
def test_the_journey(tmp_path):
    site, work = install_wheel(tmp_path), tmp_path / "work"
    work.mkdir()
    write_logs(work)
    toy_shop.write(work)

    def actwise(line, typed=""):
        done = subprocess.run(
            [sys.executable, site / "bin/actwise", *line.split(), "--json"],
            cwd=work,
            env=os.environ | {"PYTHONPATH": str(site)},
            input=typed,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr and len(done.stderr.splitlines()) < 15, done.stderr
        return json.loads(done.stdout)

    actwise("ingest support.csv --out shards")
    counts = actwise("inspect shards")
    assert 0 < counts["splits"]["valid"]["labeled_replies"] < counts["labeled_replies"]
    settings = "--data shards --preset tiny --batch 8 --steps 20"
    swept = actwise(f"sweep {settings} --grid loss.kl=0,1 --out sweep")
    assert swept["trials"]["finished"] == 2 and (work / "sweep/report.html").exists()
    pretrained = actwise("pretrain --config sweep/best.yaml --out first")
    assert pretrained["valid/act_f1"] == swept["valid/act_f1"]
    task = "--task own --data support.csv --db chair.csv --steps 200 --batch 16 --precision fp32"
    tuned = actwise(f"finetune {task} --model first --valid_every 200 --out shop")
    assert len(jobs.mlflow_steps(tuned["mlflow_uri"])) == 5
    (dialog,) = actwise("chat --model shop", "i want a red chair\na small one\n")["dialogs"]
    assert dialog["messages"][-1]["content"] == "we have the ash"
    actwise("export --model shop --out exported")
    assert transformers.AutoModel.from_pretrained(work / "exported", trust_remote_code=False)
