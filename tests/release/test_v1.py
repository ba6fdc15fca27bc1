"""What release 1c6a9af stored still opens, evaluates and resumes. `make_v1.py` made the files."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import actwise
from actwise.cli.main import main
from actwise.recipes.registry import RECIPES
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.sweep import sweep
from actwise.training.config import PretrainConfig
from actwise.training.run import locate
from tests import jobs

ARCHIVE = Path(__file__).with_name("v1.tar.xz")
ADDED_SINCE = {"sft"}
DIALOG = ["i want a red chair", "which size ?", "a small one"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("v1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    for record in root.glob("runs/**/*.json"):  # Inputs outside a run are recorded by full path.
        record.write_text(
            re.sub(r'/tmp/actwise-v1(?=/(shards|bert)")', str(root), record.read_text())
        )
    return root


@pytest.fixture
def stored(unpacked, monkeypatch):
    """What the release gave for these files, with their folder as the current one."""
    monkeypatch.chdir(unpacked)
    return json.loads((unpacked / "expected.json").read_text())


def command(capfd, *words):
    status = main([*words, "--json"])
    out, err = capfd.readouterr()
    assert status == 0, err
    return json.loads(out)


def assert_resumes_as_the_release_would(run, expected, settings):
    assert len(jobs.rows(run)) == 3
    jobs.train_here(run, settings)
    for ours, theirs in zip(jobs.rows(run), expected, strict=True):
        names = [name for name in theirs if name.startswith(("loss", "lr", "valid/token_nll"))]
        assert {n: ours[n] for n in names} == pytest.approx({n: theirs[n] for n in names}, 2e-3)


def test_shards_open_and_the_same_ingest_finds_them_finished(stored, capfd):
    before = Path("shards/manifest.json").read_bytes()
    assert command(capfd, "inspect", "shards", "--verify")["examples"]
    command(capfd, "ingest", "dialogs.jsonl", "--out=shards", "--tokenizer=bert")
    assert Path("shards/manifest.json").read_bytes() == before


def test_a_new_run_trains_on_the_shards_and_from_the_model(stored, tmp_path):
    settings = {"data": "shards", "model": "runs/first", "steps": 2, "batch": 4}
    outcome = jobs.train_here(tmp_path, settings, {"precision": "fp32", "lr": 1e-9})
    before = stored["finished"]["runs/first"]["figures"]["token_nll"]
    assert outcome["valid/token_nll"] == pytest.approx(before, abs=0.5)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name not in ADDED_SINCE])
def test_an_unfinished_run_resumes_with_its_recorded_settings(stored, recipe):
    case = stored["unfinished"][f"runs/{recipe}"]
    required = {
        name: case["settings"][name] for name in ("task", "data", "db") if name in case["settings"]
    }
    assert_resumes_as_the_release_would(f"runs/{recipe}", case["rows"], required)


def test_the_same_command_finds_a_run_that_was_named_after_its_settings(stored):
    ((run, case),) = (item for item in stored["unfinished"].items() if "galaxy-" in item[0])
    assert str(locate(PretrainConfig.parse(case["settings"]))) == str(Path(run).resolve())
    assert_resumes_as_the_release_would(run, case["rows"], case["settings"])


@pytest.mark.parametrize(("run", "kind"), [("runs/first", "pretrain"), ("runs/shop", "finetune")])
def test_a_finished_run_evaluates_replies_and_trains_no_more(stored, capfd, run, kind):
    case = stored["finished"][run]
    metrics = command(capfd, "evaluate", f"--model={run}", "--split=valid")
    names = {"token_nll", "act_f1", "selection_accuracy", "combined"} & case["figures"].keys()
    assert {n: metrics[n] for n in names} == pytest.approx(
        {n: case["figures"][n] for n in names}, 1e-3
    )
    assert case["reply"].items() <= actwise.load(run).reply(DIALOG, max_tokens=12).items()
    assert command(capfd, kind, *jobs.flags(case["settings"]))["steps"] == 60
    assert command(capfd, kind, f"--config={run}/config.yaml", f"--out={run}")["steps"] == 60


def test_an_mlflow_model_loads(stored):
    import mlflow.pyfunc

    dialog = {"messages": [{"role": "user", "content": "i need a taxi"}]}
    (answer,) = mlflow.pyfunc.load_model("mlflow-model").predict([dialog])
    assert answer["content"]
    assert mlflow.pyfunc.load_model("mlflow-model").predict(dialog) == [answer]


def test_a_moved_sweep_keeps_its_trials_and_grows(stored, cluster, capfd):
    before = {run: jobs.rows(run) for run in Path("runs/sweep/trials").iterdir()}
    for run in before:
        assert command(capfd, "evaluate", f"--model={run}", "--replies=0")["token_nll"]
    grown = {"backbone": str(Path("bert").resolve()), "grid": ["loss.kl=0,1,2"]}
    summary = sweep(SweepConfig.parse(stored["sweep"], grown))
    assert summary["trials"]["finished"] == 3
    assert {run: jobs.rows(run) for run in before} == before
