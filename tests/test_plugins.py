"""The examples of docs/extending.md: a recipe, a task and a reader from another package."""

import json
import os
import subprocess
import sys

import pytest

import actwise
from actwise.cli.main import main, parse
from actwise.errors import UserError
from actwise.training.unused import refuse_unused
from tests import jobs, shop


def test_a_recipe_without_settings_is_weighed_by_loss_own(
    example_installed, toy_settings, tmp_path
):
    for name, weight in (("plain", 0), ("run", 3)):
        own = {"recipe": "calm", "loss.own": weight, "steps": 30}
        jobs.train_here(tmp_path / name, toy_settings, own)
    plain, last = (jobs.rows(tmp_path / name)[-1] for name in ("plain", "run"))
    assert last["loss"] == pytest.approx(last["loss/generation"] + 3 * last["loss/repetition"])
    assert last["loss/repetition"] < plain["loss/repetition"]
    assert actwise.load(tmp_path / "run").reply("i need a taxi")["content"]


def test_a_recipe_has_flags_and_defaults_of_its_own(
    example_installed, toy_settings, tmp_path, capsys
):
    with pytest.raises(SystemExit):
        main(["pretrain", "--recipe", "smooth", "--help"])
    shown = capsys.readouterr().out
    assert "--smooth.floor" in shown and "--loss.confidence" in shown and "--loss.kl" not in shown
    assert shown.index("--preset") < shown.index("--smooth.floor") < shown.index("--encoding")
    with pytest.raises(UserError, match=r"--smooth\.floor cannot be '-1'"):
        parse("pretrain", ["--recipe=smooth", "--smooth.floor=-1"])
    with pytest.raises(UserError, match=r"--loss\.kl does nothing with --recipe smooth"):
        refuse_unused([parse("pretrain", ["--recipe=smooth", "--loss.kl=2"])[0]])

    jobs.train_here(tmp_path / "run", toy_settings, {"recipe": "smooth", "smooth.floor": 9})
    assert jobs.rows(tmp_path / "run")[0]["loss/confidence"] > 4
    assert actwise.load(tmp_path / "run").recipe.settings.floor == 9
    assert "dropout: 0.0" in (tmp_path / "run/config.yaml").read_text()


def test_a_task_is_trained_and_scored(example_installed, bert, tmp_path):
    orders = [
        [f"{opening} {colour} chair", "which size ?", {"colour": colour}]
        for opening in shop.OPENINGS
        for colour in shop.COLOURS
    ]
    (tmp_path / "orders.json").write_text(json.dumps(orders))
    task = {"task": "orders", "data": tmp_path / "orders.json", "backbone": bert}
    jobs.train_here(tmp_path / "run", task, {"steps": 60, "batch": 14, "lr": 1e-2, "dropout": 0})
    report = actwise.evaluate(model=tmp_path / "run")
    assert (report["task"], report["joint_goal_accuracy"]) == ("orders", 100)


def test_a_reader_is_found_by_ingest(example_installed, bert, tmp_path):
    records = ({"question": f"i need a {thing}", "answer": "goodbye"} for thing in jobs.THINGS)
    (tmp_path / "faq.jsonl").write_text("\n".join(map(json.dumps, records)))
    words = ["ingest", tmp_path / "faq.jsonl", "--out", tmp_path / "shards", "--tokenizer", bert]
    environment = os.environ | {"PYTHONPATH": example_installed}
    printed = subprocess.check_output(
        [sys.executable, "-m", "actwise", *words, "--json"], env=environment
    )
    assert json.loads(printed)["formats"] == {"faq": 1}
