"""The command as users run it: a process of its own, with its own Ray."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close

from actwise.cli.main import main
from actwise.outputs import CLAIM
from tests import jobs

STEPS = 400  # Enough that two interruptions, each taking a second to arrive, come before the end.
PRETRAIN = ("-m", "actwise", "pretrain")


@pytest.fixture(scope="module")
def flags(toy_settings):
    return jobs.flags(toy_settings | {"steps": STEPS, "checkpoint_every": 10, "dropout": 0.2})


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    """A whole run with an empty home folder, and what could be seen of it from outside."""
    folder, home = tmp_path_factory.mktemp("unbroken"), tmp_path_factory.mktemp("home")
    secret = {"AWS_SECRET_ACCESS_KEY": "very-secret-value"}
    words = (*PRETRAIN, *flags, "--json", "--experiment=actwise")
    with jobs.started(*words, cwd=folder, HOME=str(home), **secret) as job:
        jobs.wait_until(lambda: list(folder.glob("runs/*/metrics.jsonl")), process=job)
        members = [psutil.Process(job.pid), *jobs.descendants(job)]
        sockets = jobs.sockets(members)
        commands = " ".join(map(jobs.command_line, members))
        out, err = job.communicate()
    assert job.returncode == 0, err
    seen = {"members": members, "sockets": sockets, "commands": commands, "home": home}
    return json.loads(out) | seen | {"folder": folder, "screen": err}


def test_a_run_writes_its_files_and_one_mlflow_run(unbroken):
    run = Path(unbroken["run"])
    assert (
        json.loads((run / "summary.json").read_text())["mlflow_run_id"] == unbroken["mlflow_run_id"]
    )
    for key in ("loss/kl", "gate", "grad_norm", "lr", "tokens_per_second", "data_wait_seconds"):
        assert any(key in row for row in jobs.rows(run))
    steps = jobs.mlflow_steps(unbroken["mlflow_uri"])
    assert steps == {unbroken["mlflow_run_id"]: [*range(1, STEPS + 1)]}
    assert 0 < unbroken["utilization"] < 1
    messages = [line for line in unbroken["screen"].splitlines() if not line.startswith("step ")]
    assert len(messages) == 2, messages
    assert "Starting 1 CPU worker" in (run / "log.txt").read_text()


def test_a_run_stays_on_loopback_leaves_home_alone_and_cleans_up(unbroken):
    assert sum(found.status == "LISTEN" for found in unbroken["sockets"]) > 3
    assert jobs.off_loopback(unbroken["sockets"]) == []
    assert "dashboard.py" not in unbroken["commands"]  # It is what asks for cloud metadata.
    assert [file for file in unbroken["home"].rglob("*") if file.is_file()] == []
    assert psutil.wait_procs(unbroken["members"], timeout=20)[1] == []


def test_a_finished_run_trains_nothing_and_a_changed_one_is_refused(
    unbroken, flags, corpus, bert, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(unbroken["folder"])
    before, out = jobs.rows(unbroken["run"]), f"--out={unbroken['run']}"
    assert main(["pretrain", *flags, "--zero=2"]) == 0
    assert "already finished" in capfd.readouterr().err
    assert main(["pretrain", f"--config={unbroken['run']}/config.yaml", out]) == 0
    assert main(["pretrain", *flags, out, "--loss.kl=3"]) == 2
    assert "--loss.kl was 1.0 and is now 3.0" in capfd.readouterr().err

    other = jobs.write_corpus(tmp_path / "other.jsonl", 100)
    assert main(["ingest", other, f"--out={tmp_path}/shards", f"--tokenizer={bert}"]) == 0
    assert main(["pretrain", f"--data={tmp_path}/shards", *flags[1:], out]) == 2
    assert "was started on other data" in capfd.readouterr().err
    assert jobs.rows(unbroken["run"]) == before

    assert main(["evaluate", f"--model={unbroken['run']}", "--json"]) == 0
    metrics = json.loads(capfd.readouterr().out)
    assert metrics["token_nll"] == pytest.approx(unbroken["valid/token_nll"], rel=1e-5)


@pytest.mark.large
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_and_then_a_hung_worker_leave_the_run_bit_identical(
    unbroken, flags, tmp_path, stop
):
    run = tmp_path / "run"
    words = (*PRETRAIN, *flags, f"--out={run}", "--timeout_minutes=0.5", "--json")

    def advance(job):
        jobs.wait_until(lambda: jobs.train_workers(jobs.descendants(job)), process=job)
        target = len(jobs.rows(run)) + 5
        jobs.wait_until(lambda: len(jobs.rows(run)) >= target, process=job)

    with jobs.started(*words, "--checkpoint_every=1000", cwd=tmp_path) as job:
        advance(job)
        members = jobs.descendants(job)
        (os.killpg if stop == signal.SIGINT else os.kill)(job.pid, stop)  # Ctrl-C reaches them all.
        _, err = job.communicate()
    if stop != signal.SIGKILL:
        assert (job.returncode, "Traceback" in err) == (130, False), err
        assert (run / f"checkpoints/step-{len(jobs.rows(run)):09d}/checkpoint.json").exists()
        assert psutil.wait_procs(members, timeout=20)[1] == []

    with jobs.started(*words, cwd=tmp_path) as job:
        advance(job)
        (worker,) = jobs.train_workers(jobs.descendants(job))
        worker.suspend()
        out, err = job.communicate()
    assert job.returncode == 0 and "Restarting the workers" in err, err
    assert_close(jobs.last_weights(run), jobs.last_weights(unbroken["run"]), atol=0, rtol=0)
    summary, steps = json.loads(out), [*range(1, STEPS + 1)]
    assert [row["step"] for row in jobs.rows(run)] == steps
    assert jobs.mlflow_steps(summary["mlflow_uri"]) == {summary["mlflow_run_id"]: steps}


def test_a_dry_run_forecasts_and_starts_no_run(flags, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["pretrain", *flags, "--dry_run", "--json", "--out=run"]) == 0
    forecast = json.loads(capfd.readouterr().out)
    assert forecast["hours"] > STEPS * 8 / forecast["examples_per_second"] / 3600
    assert forecast["peak_memory_gb"] > 0.1
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == {"log.txt", CLAIM}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--data=missing.jsonl", "missing.jsonl"),
        ("--data=broken.jsonl", "line 2"),
        ("--labeled_ration=1", "Did you mean '--labeled_ratio'"),
        ("--labeled_ratio=2", "--labeled_ratio cannot be '2'"),
        ("--config=typo.yaml", "Did you mean 'loss.kl'"),
        ("--config=absent.yaml", "absent.yaml"),
        ("--backbone=google/bert_uncased_L-2_H-128_A-2", "Ingest it again with `--tokenizer"),
        ("--workers=64", "64 workers need a CPU each, and this machine has 2"),
        ("--out=.", "is not a run"),
    ],
)
def test_a_mistake_gets_one_message(flags, corpus, tmp_path, monkeypatch, capfd, extra, message):
    monkeypatch.chdir(tmp_path)
    Path("broken.jsonl").write_text(Path(corpus).read_text().replace("\n", '\n{"messages": [\n', 1))
    Path("typo.yaml").write_text("loss:\n  kll: 1\n")
    assert main(["pretrain", *flags, extra]) == 2
    out, err = capfd.readouterr()
    assert out == "" and len(err.splitlines()) == 1 and message in err, err


def test_help_loads_no_heavy_library():
    script = "import sys; from actwise.cli.main import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pretrain" in loaded
    assert not {"torch", "ray", "mlflow", "transformers", "pyarrow"} & set(loaded)
