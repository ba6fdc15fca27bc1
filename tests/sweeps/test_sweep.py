import contextlib
import csv
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import ray

from actwise.cli.main import main, parse
from actwise.sweeps.analysis.report import report_html
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.sweep import sweep
from actwise.tracking.mlflow_logger import open_client
from tests import jobs, shop
from tests.browser import chromium, overflow
from tests.sweeps.test_verdicts import outcomes

MARKUP = "<img src=x onerror=alert(1)>"
GRID = ["--grid=loss.kl=0,1", "--grid=labeled_ratio=0,0.5,1", "--labeled_share=0.5", "--seeds=1"]
SHORT = {"steps": 80, "valid_every": 20, "lr": 2.5e-2}


def table(folder):
    with Path(folder, "trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def swept(toy_settings, tmp_path_factory):
    """A sweep that was killed and run again. Its ratio of 0 cannot fill the labelled share."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "bert").symlink_to(toy_settings["backbone"])
    out = folder / MARKUP
    flags = [*jobs.flags(toy_settings | SHORT | {"backbone": "bert"}), *GRID, f"--out={out}"]
    with jobs.started("-m", "actwise", "sweep", *flags, "--concurrency=1", cwd=folder) as job:
        first, *_ = jobs.wait_until(lambda: list(out.glob("trials/*/summary.json")), process=job)
    before = jobs.rows(first.parent)
    with contextlib.chdir(folder):
        summary = sweep(parse("sweep", flags)[0])
    assert jobs.rows(first.parent) == before
    return summary | {"folder": folder, "flags": flags}


def command(capfd, *words):
    """The exit status, the JSON result and the screen."""
    # pytest's sys.stdout bypasses descriptor 1, which the command diverts to its log.
    with os.fdopen(1, "w", closefd=False) as stdout, contextlib.redirect_stdout(stdout):
        status = main([*words, "--json"])
    out, screen = capfd.readouterr()
    return status, json.loads(out or "null"), screen


def test_failed_trials_are_reported_and_the_others_finish(swept):
    rows = table(swept["run"])
    assert swept["trials"] == {"finished": 4, "stopped": 0, "failed": 2}
    assert {row["labeled_ratio"] for row in rows if row["status"] == "failed"} == {"0.0"}
    assert all("needs labelled" in row["error"] for row in rows if row["status"] == "failed")
    best = max(rows, key=lambda row: float(row["valid/act_f1"] or 0))
    assert swept["valid/act_f1"] == float(best["valid/act_f1"])
    assert swept["verdicts"][0].startswith("Best: ")


def test_the_best_trial_equals_pretrain_on_best_yaml(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(swept["folder"])
    config, _ = parse("pretrain", ["--config", f"{swept['run']}/best.yaml"])
    assert {"loss.kl": config.dotted()["loss.kl"], "labeled_ratio": config.labeled_ratio} == swept[
        "best"
    ]
    jobs.train_here(tmp_path, config.model_dump())
    plain, trial = (
        [r["loss"] for r in jobs.rows(run)] for run in (tmp_path, Path(swept["model"]).parent)
    )
    assert len(trial) == 80 and trial == pytest.approx(plain, rel=1e-4)


def test_mlflow_has_one_child_for_each_trial_and_a_model_to_load_and_register(swept, monkeypatch):
    client, experiment = open_client(swept["mlflow_uri"], "actwise")
    import mlflow

    runs = {run.info.run_id: run for run in client.search_runs([experiment])}
    parent = runs.pop(swept["mlflow_run_id"])
    assert [run.data.tags["mlflow.parentRunId"] for run in runs.values()] == [
        parent.info.run_id
    ] * 6
    assert sorted(run.info.status for run in runs.values()) == ["FAILED"] * 2 + ["FINISHED"] * 4
    steps = jobs.mlflow_steps(swept["mlflow_uri"])
    for row in table(swept["run"]):
        if row["status"] == "finished":
            child = runs[row["mlflow_run_id"]].data
            assert child.params["loss.kl"] == row["loss.kl"] and child.tags["corpus_fingerprint"]
            assert "valid/act_f1/request" in child.metrics
            assert child.metrics["valid/act_f1"] == float(row["valid/act_f1"])
            assert "Sample replies" in child.tags["mlflow.note.content"]
            assert not {"None", "[]"} & set(child.params.values()) and len(child.params) < 35
            run = client.get_run(row["mlflow_run_id"])
            assert run.inputs.dataset_inputs[0].dataset.name == "dialogs.jsonl"
            assert len(run.outputs.model_outputs) == 1
            assert steps[row["mlflow_run_id"]] == [*range(1, 81)]
    assert parent.data.metrics["valid/act_f1"] == swept["valid/act_f1"]
    assert parent.data.tags["grid.loss.kl"] == "[0.0, 1.0]" and "loss.kl" not in parent.data.params
    assert parent.data.tags["winner"] in swept["verdicts"][0]
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", swept["mlflow_uri"])
    version = mlflow.register_model(swept["mlflow_model"], "best").version
    model = mlflow.pyfunc.load_model(f"models:/best/{version}")
    sample = json.loads(Path(swept["model"]).with_name("summary.json").read_text())["samples"][0]
    (answer,) = model.predict([{"messages": [{"role": "user", "content": sample["prompt"]}]}])
    assert answer["content"] and isinstance(answer["acts"], list)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with contextlib.closing(browser.new_page(viewport={"width": 1400, "height": 900})) as page:
        yield page


def test_the_report_opens_without_network_or_errors_and_markup_stays_text(swept, page):
    problems, report = [], Path(swept["run"], "report.html").as_uri()
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda r: r.url == report or r.url.startswith("data:") or problems.append(r.url)
    )
    page.goto(report)
    page.wait_for_function("document.querySelectorAll('.gtitle').length == 5")
    assert problems == []
    assert page.locator("h1").inner_text() == MARKUP and page.locator("img").count() == 0
    assert swept["verdicts"][0] in page.locator("ul").first.inner_text()
    assert "Trained on dialogs.jsonl, from " in page.locator("p").inner_text()
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.reload()
        assert overflow(page, width) == 0
        plots = page.locator(".nsewdrag").all()
        assert min(plot.bounding_box()["width"] for plot in plots) > 180


def test_markup_in_a_dialog_or_a_chart_label_stays_text(page):
    (outcome,) = outcomes({(0, 1): [0.5]})
    link = '<a href="https://example.org">x</a>'
    outcome.summary["samples"] = [{"prompt": MARKUP, "reply": link, "acts": [], "true_reply": ""}]
    page.set_content(report_html("run", [outcome], "act_f1", {link: [0.5]}))
    page.wait_for_selector(".legendtext")
    assert page.locator("td", has_text=MARKUP).count() == 1
    assert page.locator("img, svg a, td a").count() == 0


@pytest.mark.large
def test_the_printed_url_shows_the_runs_of_a_moved_project_until_hang_up(swept, page, tmp_path):
    shutil.copytree(swept["folder"] / "runs", tmp_path / "runs")
    port = jobs.free_port()
    with jobs.started("-m", "actwise", "ui", f"--port={port}", cwd=tmp_path) as ui:
        url = ui.stderr.readline().split()[-1]
        page.set_default_timeout(90_000)
        page.goto(url)
        page.get_by_role("link", name=MARKUP).first.click()
        page.get_by_text("Sample replies").first.wait_for()
        page.get_by_text("kl=1 ratio=0.5 #0").first.wait_for(state="attached")
        overflow(page, 1280)
        ui.send_signal(signal.SIGHUP)
        ui.wait(60)
    assert not jobs.listens(port)
    client, _ = open_client(f"sqlite:///{tmp_path}/runs/mlflow.db", "actwise")
    assert client.get_run(swept["mlflow_run_id"]).info.artifact_uri.startswith(tmp_path.as_uri())


def test_a_sweep_with_other_settings_is_refused(swept, capfd):
    assert main(["sweep", *swept["flags"], "--batch=9"]) == 2
    assert "--batch was 8 and is now 9" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["log.txt", "report.html", "shards-old", ".work", "notes.md"])
def test_a_folder_with_a_users_file_is_refused_and_left_alone(name, tmp_path, capfd):
    (tmp_path / name).write_text("mine")
    assert main(["sweep", f"--out={tmp_path}"]) == 2
    assert f"holds {name}" in capfd.readouterr().err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.large
def test_asha_stops_a_trial_of_two_workers_and_frees_them(toy_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"grid": ["lr=8e-3,1e-9"], "workers": 2, "asha": True, "best_by": "token_nll"}
    summary = sweep(SweepConfig.parse(toy_settings, {"steps": 20, "valid_every": 5}, settings))
    assert [(row["lr"], row["status"]) for row in table(summary["run"])] == [
        ("0.008", "finished"),
        ("1e-09", "stopped"),
    ]
    jobs.wait_until(lambda: ray.available_resources().get("CPU") == 2, 60)


@pytest.mark.large
def test_a_task_sweep_on_relative_paths_is_corrected_moved_and_resumed(
    swept, tmp_path, monkeypatch, capfd
):
    project = tmp_path / "project"
    shutil.copytree(swept["model"], project / "pretrained")
    shop.write(project, shop.records(40))
    monkeypatch.chdir(project)
    settings = {"task": "own", "data": "dialogs.jsonl", "db": "chair.csv", "model": "pretrained"}
    settings |= {"grid": "lr=log:1e-6..1e-5", "search": "optuna", "seeds": 2, "concurrency": 1}
    settings |= {"steps": 2, "batch": 4, "precision": "fp32", "out": "out"}
    words = ["sweep", *jobs.flags(settings)]

    status, _, screen = command(capfd, *words, "--trials=1", "--labeled_ratio=0")
    assert status == 2 and "failed: Fine-tuning needs some dialogs with states" in screen

    status, summary, screen = command(capfd, *words, "--trials=1")
    assert status == 0 and summary["trials"]["finished"] == 2, screen
    assert summary["best"] is None and "learnt too little" in summary["verdicts"][0]
    assert Path("out/best.yaml").read_text().startswith("# No winner")
    first = table("out")

    monkeypatch.chdir(project.rename(tmp_path / "moved"))
    status, scores, screen = command(capfd, "evaluate", f"--model=out/trials/{first[0]['trial']}")
    assert status == 0 and "combined" in scores, screen
    status, summary, screen = command(capfd, *words, "--trials=2")
    assert status == 0 and summary["trials"]["finished"] == 4, screen
    second = table("out")
    assert {row["mlflow_run_id"] for row in first} < {row["mlflow_run_id"] for row in second}
    assert len({(row["lr"], row["seed"]) for row in second}) == 4
    assert {row["seed"] for row in second} == {"0", "1"}
