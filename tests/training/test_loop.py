import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import actwise
from actwise.engine import dry_run
from actwise.engine.checkpoints import Checkpoints
from actwise.engine.loop import train
from actwise.engine.process_group import join_process_group
from actwise.engine.trainer import Trainer
from actwise.errors import UserError
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.training import pretrain
from actwise.training import run as runs
from actwise.training.evaluate import evaluate
from actwise.training.run import RunRecord
from actwise.training.using import EvaluateConfig
from tests import jobs

LONGER = {"steps": 12, "checkpoint_every": 2, "valid_every": 100}


def saved_steps(run):
    return [int(folder.name[5:]) for folder in sorted((run / "checkpoints").iterdir())]


@pytest.fixture(scope="module")
def unbroken(toy_settings, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    jobs.train_here(run, toy_settings, LONGER)
    return run


@pytest.mark.parametrize("layout", ["turn", "dialog"])
def test_a_run_learns_and_evaluate_repeats_its_validation(tmp_path, toy_settings, corpus, layout):
    settings = {"steps": 220, "batch": 12, "lr": 6e-3, "layout": layout, "dropout": 0.02}
    outcome = jobs.train_here(tmp_path, toy_settings, settings)
    assert outcome["valid/act_f1"] > 0.9
    assert outcome["valid/token_nll"] < 1
    assert all(sample["acts"] and sample["reply"] for sample in outcome["samples"])
    for data in (toy_settings["data"], corpus):
        metrics = evaluate(EvaluateConfig(model=str(tmp_path), data=[data], precision="fp32"))
        for name in ("token_nll", "act_f1", "selection_accuracy"):
            assert metrics[name] == pytest.approx(outcome[f"valid/{name}"], rel=1e-5)


def test_the_best_model_is_chosen_on_validation_and_survives_pruning(
    tmp_path, toy_settings, monkeypatch
):
    errors, scores = iter([3.0, 1.0, 2.0, 2.5, 2.2, 2.1]), Galaxy.scores
    monkeypatch.setattr(Galaxy, "scores", lambda *a: scores(*a) | {"token_nll": next(errors)})
    outcome = jobs.train_here(
        tmp_path, toy_settings, LONGER, {"valid_every": 2, "best_by": "token_nll"}
    )
    assert (outcome["best_step"], saved_steps(tmp_path)) == (4, [4, 10, 12])
    best = tmp_path / "checkpoints/step-000000004/model.safetensors"
    assert (tmp_path / "model/model.safetensors").read_bytes() == best.read_bytes()


def test_checkpoints_also_come_by_the_clock(tmp_path, toy_settings):
    jobs.train_here(tmp_path, toy_settings, {"checkpoint_minutes": 1e-9, "keep_checkpoints": 9})
    assert saved_steps(tmp_path) == [1, 2, 3, 4, 5, 6]


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flip_a_bit),
        ("optimizer.safetensors", lambda file: file.unlink()),
        ("checkpoint.json", lambda file: file.write_text('{"step": ')),
        (
            "checkpoint.json",
            lambda file: file.write_text(file.read_text().replace('"step": 6', '"step": 7')),
        ),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    tmp_path, toy_settings, unbroken, name, damage
):
    jobs.train_here(tmp_path, toy_settings, LONGER, listener=jobs.Listener(stop_after=6))
    damage(tmp_path / "checkpoints/step-000000006" / name)
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 7, "lo')
    jobs.train_here(tmp_path, toy_settings, LONGER, listener=(listener := jobs.Listener()))
    assert "step-000000006 is damaged" in listener.said[0]
    assert listener.said[1] == "Resuming after step 4."
    assert_close(jobs.last_weights(tmp_path), jobs.last_weights(unbroken), atol=0, rtol=0)
    assert [row["loss"] for row in jobs.rows(tmp_path)] == [
        row["loss"] for row in jobs.rows(unbroken)
    ]


def test_a_run_killed_after_its_last_checkpoint_still_gets_its_model(
    tmp_path, toy_settings, unbroken
):
    shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    assert jobs.train_here(tmp_path / "run", toy_settings, LONGER)["best_step"] == 12
    assert jobs.rows(tmp_path / "run") == jobs.rows(unbroken)


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(tmp_path, unbroken):
    shutil.copytree(unbroken, tmp_path / "run")
    record = tmp_path / "run/checkpoints/step-000000012/checkpoint.json"
    record.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade actwise"):
        Checkpoints(Location.of(tmp_path / "run")).latest_whole(print)
    assert record.exists()


def test_non_finite_steps_in_a_row_stop_the_run_on_its_last_good_state(
    tmp_path, toy_settings, monkeypatch
):
    jobs.train_here(tmp_path / "good", toy_settings, {"steps": 12}, listener=jobs.Listener(3))
    listener, objective = jobs.Listener(), Galaxy.objective
    monkeypatch.setattr(
        Galaxy, "objective", lambda *a: objective(*a) * (1 if listener.steps < 3 else torch.nan)
    )
    with pytest.raises(UserError, match=r"5 steps in a row.*after step 3"):
        jobs.train_here(tmp_path / "bad", toy_settings, {"steps": 12}, listener=listener)
    assert saved_steps(tmp_path / "bad") == [3]
    good, bad = (jobs.last_weights(tmp_path / name) for name in ("good", "bad"))
    assert_close(good, bad, atol=0, rtol=0)
    assert [row["loss"] is None for row in jobs.rows(tmp_path / "bad")] == [False] * 3 + [True] * 4


def test_a_job_that_was_taken_for_dead_publishes_nothing(tmp_path, toy_settings):
    class Usurped(jobs.Listener):
        def stop_requested(self):
            Location.of(tmp_path / ".lease.json").write_json({"owner": "successor"})
            return False

    with pytest.raises(UserError, match="taken over"):
        jobs.train_here(tmp_path, toy_settings, listener=Usurped())
    assert not list(tmp_path.glob("checkpoints/*/checkpoint.json"))


def test_a_run_that_diverges_fails(tmp_path, toy_settings):
    with pytest.raises(UserError, match=r"has diverged.*--lr below 3"):
        jobs.train_here(tmp_path, toy_settings, {"lr": 3, "steps": 20})
    assert not (tmp_path / "model").exists()


def test_going_on_from_a_run_keeps_its_markers_and_its_loss(tmp_path, gpt2, corpus):
    settings = {"recipe": "single-input", "data": corpus, "batch": 8, "precision": "fp32"}
    settings |= {"transfer.marking": "both"}
    first = jobs.train_here(tmp_path / "a", settings, {"backbone": gpt2, "steps": 40, "lr": 1e-2})
    later = {"model": str(tmp_path / "a"), "steps": 1, "lr": 1e-9}
    second = jobs.train_here(tmp_path / "b", settings, later)
    assert second["valid/token_nll"] == pytest.approx(first["valid/token_nll"], rel=1e-4)


@pytest.fixture
def bob(bert, tmp_path):
    data = jobs.write_corpus(tmp_path / "dialogs.jsonl", 40, grounded=True)
    return {"recipe": "bob", "data": data, "backbone": bert, "batch": 2, "bob.warmup_share": 0.5}


def test_every_step_tells_the_watchdog_that_it_is_alive(tmp_path, bob):
    class Watchdog(jobs.Listener):
        def alive(self):
            heard.add(self.steps)

    heard = set()
    jobs.train_here(tmp_path / "run", bob, {"steps": 6}, listener=Watchdog())
    assert heard >= set(range(6))


def test_a_dry_run_times_every_stage(tmp_path, bob, monkeypatch):
    steps = Trainer.steps

    def priced(worker, numbers):
        """A step of the second stage is taken to cost an hour."""
        for row in steps(worker, numbers):
            yield row | {"seconds": 3600.0 * bool(row["loss/rewrite"]) + 1e-9}

    monkeypatch.setattr(Trainer, "steps", priced)
    monkeypatch.setattr(dry_run, "_ENOUGH_SECONDS", math.inf)
    with jobs.prepared(tmp_path / "run", bob, {"steps": 1000, "valid_every": 1000}) as job:
        hours = dry_run.dry_run(job, join_process_group(), jobs.Listener())["hours"]
    assert hours == pytest.approx(500, rel=0.1)


def test_a_run_records_remote_shards_with_their_endpoint_and_without_credentials(tmp_path):
    query = "?scheme=http&endpoint_override=127.0.0.1:9000&region=us-east-1"
    name = runs._name(Location.of(f"s3://me:hunter2@bucket/shards{query}"), Location.of(tmp_path))
    assert name == f"s3://bucket/shards{query}"
    assert RunRecord("", {}, [name], []).shard_folders(Location.of(tmp_path))[0].uri == name


def test_own_acts_carry_across_shard_sets_and_into_a_later_run(tmp_path, bert, corpus):
    def renamed(name, spellings):
        records = list(map(json.loads, Path(corpus).read_text().splitlines()))
        for message in (message for record in records for message in record["messages"]):
            message["acts"] = [
                spellings[act] for act in message.get("acts", ()) if act in spellings
            ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
        return str(tmp_path / name)

    logs, asks = renamed("logs.jsonl", {}), renamed("asks.jsonl", {"request": "Ask Day"})
    both = renamed("both.jsonl", {"request": "Ask Day", "bye": "Adieu"})
    short = {"steps": 1, "batch": 2, "precision": "fp32"}
    mixed = {"data": [logs, both], "weights": [1, 1], "backbone": bert}
    jobs.train_here(tmp_path / "first", short, mixed)
    assert list(actwise.load(tmp_path / "first").recipe.spec.acts) == ["Adieu", "Ask Day"]
    ingest([asks], tmp_path / "shards", IngestOptions(tokenizer=bert))
    later = {"data": str(tmp_path / "shards"), "model": str(tmp_path / "first")}
    assert "valid/act_f1/Ask Day" in jobs.train_here(tmp_path / "later", short, later)


def test_more_steps_extend_a_finished_run(tmp_path, toy_settings):
    def finish(steps, listener=None):
        with jobs.prepared(tmp_path, toy_settings, {"steps": steps}) as job:
            assert not pretrain.is_finished(job)
            if outcome := train(job, join_process_group(), listener or jobs.Listener()):
                (job.run / "summary.json").write_record(1, runs.pace(job.run) | outcome)

    finish(6)
    before = jobs.rows(tmp_path)
    finish(16, jobs.Listener(stop_after=4))
    with pytest.raises(UserError, match="--steps was 6 and is now 30"):
        finish(30)
    finish(16)
    rows = jobs.rows(tmp_path)
    assert rows[:6] == before and [row["step"] for row in rows] == list(range(1, 17))
    assert rows[6]["lr"] == before[0]["lr"] > rows[-1]["lr"] > 0
    assert rows[-1]["valid/loss"] < before[-1]["valid/loss"]


def test_a_model_that_never_saw_a_label_takes_new_acts(tmp_path, toy_settings, corpus):
    jobs.train_here(tmp_path / "logs", toy_settings, {"labeled_ratio": 0, "steps": 1})
    (own := tmp_path / "own.jsonl").write_text(Path(corpus).read_text().replace('"bye"', '"Adieu"'))
    later = {"data": str(own), "model": str(tmp_path / "logs"), "steps": 1, "batch": 2}
    assert "valid/act_f1/Adieu" in jobs.train_here(tmp_path / "later", later)
