import csv
import json
import os
import sys
from pathlib import Path

import pytest
import ray

from actwise.cli.main import main, parse
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.report import report_html
from actwise.sweeps.sweep import sweep
from actwise.tracking.mirror import open_client
from tests import jobs
from tests.sweeps.test_verdicts import outcomes

MARKUP = "<img src=x onerror=alert(1)>"
GRID = ["--grid=loss.kl=0,1", "--grid=labeled_ratio=0,0.5,1", "--labeled_share=0.5", "--seeds=1"]
SHORT = {"steps": 80, "valid_every": 20, "lr": 8e-3}


def table(folder):
    with Path(folder, "trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def swept(toy_settings, tmp_path_factory):
    """A sweep that was killed and run again. Its ratio of 0 cannot fill the labelled share."""
    folder = tmp_path_factory.mktemp("sweep")
    out = folder / MARKUP
    words = ["-m", "actwise", "sweep", *jobs.flags(toy_settings | SHORT), *GRID, f"--out={out}"]
    with jobs.started(*words, cwd=folder) as job:
        first, *_ = jobs.wait_until(lambda: list(out.glob("trials/*/summary.json")), process=job)
    before = jobs.rows(first.parent)
    with jobs.started(*words, "--json", cwd=folder) as job:
        stdout, stderr = job.communicate()
    assert job.returncode == 0, stderr
    assert jobs.rows(first.parent) == before
    return json.loads(stdout) | {"folder": folder, "screen": stderr}


def test_failed_trials_are_reported_and_the_others_finish(swept):
    rows = table(swept["run"])
    assert swept["trials"] == {"finished": 4, "stopped": 0, "failed": 2}
    assert {row["labeled_ratio"] for row in rows if row["status"] == "failed"} == {"0.0"}
    assert all("needs labelled" in row["error"] for row in rows if row["status"] == "failed")
    assert "needs labelled" in swept["screen"]
    best = max(rows, key=lambda row: float(row["valid/act_f1"] or 0))
    assert swept["valid/act_f1"] == float(best["valid/act_f1"])


def test_the_best_trial_equals_pretrain_on_best_yaml(swept, tmp_path):
    config, _ = parse("pretrain", ["--config", f"{swept['run']}/best.yaml"])
    assert {"loss.kl": config.loss.kl, "labeled_ratio": config.labeled_ratio} == swept["best"]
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
            assert steps[row["mlflow_run_id"]] == [*range(1, 81)]
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", swept["mlflow_uri"])
    version = mlflow.register_model(swept["mlflow_model"], "best").version
    model = mlflow.pyfunc.load_model(f"models:/best/{version}")
    sample = json.loads(Path(swept["model"]).with_name("summary.json").read_text())["samples"][0]
    (answer,) = model.predict([{"messages": [{"role": "user", "content": sample["prompt"]}]}])
    assert answer["content"] and isinstance(answer["acts"], list)


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=jobs.program("chromium"), args=quiet)
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()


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


def test_markup_in_a_dialog_or_a_chart_label_stays_text(page):
    (outcome,) = outcomes({(0, 1): [0.5]})
    link = '<a href="https://example.org">x</a>'
    outcome.summary["samples"] = [{"prompt": MARKUP, "reply": link, "acts": [], "true_reply": ""}]
    page.set_content(report_html("run", [outcome], "act_f1", {link: [0.5]}))
    page.wait_for_selector(".legendtext")
    assert page.locator("td", has_text=MARKUP).count() == 1
    assert page.locator("img, svg a, td a").count() == 0


def test_the_mlflow_ui_shows_the_parent_and_its_trials(swept, page):
    port = jobs.free_port()
    _, experiment = open_client(swept["mlflow_uri"], "actwise")
    with jobs.server(
        port, sys.executable, "-m", "actwise", "ui", f"--port={port}", cwd=swept["folder"]
    ):
        page.set_default_timeout(90_000)
        page.goto(
            f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs/{swept['mlflow_run_id']}"
        )
        page.get_by_text(MARKUP).first.wait_for()
        for row in table(swept["run"]):
            page.get_by_text(row["trial"]).first.wait_for(state="attached")
        if picture := os.environ.get("MLFLOW_SCREENSHOT"):
            page.screenshot(path=picture)


def test_a_sweep_with_other_settings_is_refused(swept, toy_settings, capfd):
    flags = [*jobs.flags(toy_settings | SHORT | {"batch": 9}), *GRID, f"--out={swept['run']}"]
    assert main(["sweep", *flags]) == 2
    assert "--batch was 8 and is now 9" in capfd.readouterr().err


def test_asha_stops_a_trial_of_two_workers_and_frees_them(toy_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"grid": ["lr=8e-3,1e-9"], "workers": 2, "asha": True, "best_by": "token_nll"}
    summary = sweep(SweepConfig.parse(toy_settings, SHORT, settings))
    assert [(row["lr"], row["status"]) for row in table(summary["run"])] == [
        ("0.008", "finished"),
        ("1e-09", "stopped"),
    ]
    jobs.wait_until(lambda: ray.available_resources().get("CPU") == 2, 60)


def test_an_optuna_search_resumes_with_the_settings_that_it_had_tried(
    toy_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = toy_settings | {"grid": ["lr=log:1e-4..1e-2"], "search": "optuna", "seeds": 2}
    first = table(sweep(SweepConfig.parse(settings, {"trials": 1, "out": "out"}))["run"])
    second = table(sweep(SweepConfig.parse(settings, {"trials": 2, "out": "out"}))["run"])
    assert len(first) == 2 and {row["mlflow_run_id"] for row in first} < {
        r["mlflow_run_id"] for r in second
    }
    assert len({(row["lr"], row["seed"]) for row in second}) == 4
    assert {row["seed"] for row in second} == {"0", "1"}
