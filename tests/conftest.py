import contextlib
import os
import tomllib
from pathlib import Path

import pytest

from actwise.startup import collect_garbage_rarely

with contextlib.suppress(ImportError):  # The GPU tests run without it.
    from hypothesis import settings

    settings.register_profile(
        "quick", derandomize=True, deadline=None, max_examples=40, database=None
    )
    settings.load_profile("quick")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", MLFLOW_DISABLE_TELEMETRY="true")
os.environ["OMP_NUM_THREADS"] = "1"  # Toy models gain nothing from more, and tests share cores.
os.environ["RAY_ADDRESS"] = "local"  # Never a cluster that happens to run on this machine.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("ACTWISE_RUNS", None)
collect_garbage_rarely()

SLOWEST = ("cli/test_pretrain", "sweeps/test_sweep", "serving/test_server")
SLOWEST += ("recipes/test_every_recipe", "backbones/test_engine", "training/test_equivalence")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no process is left with one at the end."""
    items.sort(key=lambda item: not any(name in item.nodeid for name in SLOWEST))


@pytest.fixture(scope="session")
def cluster():
    from actwise.cluster import connected

    with connected(cpus=2):
        yield


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tests import jobs

    return jobs.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from tests import jobs

    return jobs.write_corpus(tmp_path_factory.mktemp("corpus") / "dialogs.jsonl")


@pytest.fixture(scope="session")
def toy_settings(cluster, bert, corpus, tmp_path_factory):
    """Settings for a run of a second or two, on shards of `corpus`."""
    from actwise.shards.ingest import ingest
    from actwise.shards.options import IngestOptions

    shards = tmp_path_factory.mktemp("toy") / "shards"
    ingest([corpus], str(shards), IngestOptions(tokenizer=bert))
    return {"data": str(shards), "backbone": bert, "batch": 8, "steps": 6, "precision": "fp32"}


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The settings that name a small domain of one's own."""
    from tests import shop

    return shop.write(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory, corpus, shop):
    from tests import jobs

    return jobs.write_gpt2(tmp_path_factory.mktemp("gpt2"), [corpus, shop["data"]])


@pytest.fixture(scope="session")
def llama(tmp_path_factory, corpus, shop):
    """Its weights are in several files."""
    from tests.backbones import families

    folder = tmp_path_factory.mktemp("llama")
    return families.write(folder, "llama", [corpus, shop["data"]], max_shard_size="100KB")


@pytest.fixture(scope="session")
def shop_run(tmp_path_factory, shop):
    """A run of the tiny preset that has learned the shop."""
    from tests import jobs

    run = tmp_path_factory.mktemp("shop-run")
    learning = {"steps": 150, "valid_every": 150, "batch": 16, "lr": 2e-3, "dropout": 0}
    jobs.train_here(run, shop, learning, {"precision": "fp32"})
    return run


@pytest.fixture
def example_installed(tmp_path, monkeypatch):
    """As `pip install docs/example` would leave it. Returns the folders to import from."""
    example = Path(__file__).parents[1] / "docs/example"
    groups = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "site/calm-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: calm\nVersion: 1\n")
    lines = [
        line
        for group, entries in groups.items()
        for line in (f"[{group}]", *(f"{name} = {where}" for name, where in entries.items()))
    ]
    (info / "entry_points.txt").write_text("\n".join(lines))
    for path in (info.parent, example):
        monkeypatch.syspath_prepend(path)
    return f"{info.parent}:{example}"
