from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from torch.testing import assert_close

import actwise
from actwise.launch import driver
from actwise.launch.placement import _check_node
from actwise.lease import lease
from actwise.shards.format import Manifest
from actwise.shards.reading import _copy_to_node
from actwise.storage import Location
from tests import jobs
from tests.cluster.node_loss import scenario


@pytest.mark.large
def test_a_submitted_job_survives_the_loss_of_a_node(tmp_path):
    assert scenario(tmp_path)["resumed_at"][-1] > 20


@pytest.mark.large
def test_a_run_that_is_out_of_memory_goes_on_in_halves(toy_settings, tmp_path, monkeypatch):
    def with_little_memory(*arguments):
        from actwise.engine.zero import Engine
        from actwise.launch.worker import run_rank

        def forward(engine, batch, plain=Engine.forward):
            if engine.compute.micro_tokens > 128:
                raise MemoryError
            return plain(engine, batch)

        Engine.forward = forward
        return run_rank(*arguments)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "run_rank", with_little_memory)
    settings = toy_settings | {"micro_tokens": 512, "dropout": 0}
    assert actwise.pretrain(**settings, out="halved")["micro_tokens"] == 128
    jobs.train_here("whole", settings)
    assert_close(jobs.last_weights("halved"), jobs.last_weights("whole"), atol=1e-4, rtol=0)


def test_a_nodes_ranks_copy_each_shard_once(toy_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTWISE_CACHE", str(tmp_path))
    folder = Location.of(toy_settings["data"])
    file = Manifest.read(folder).files[0]
    source = mock.Mock(wraps=folder / file.name)
    with ThreadPoolExecutor(8) as ranks:
        (copy,) = set(ranks.map(lambda _: _copy_to_node(source, file), range(8)))
    assert source.read.call_count == 1 and copy.read() == source.read()


def test_a_node_that_sees_another_folder_at_the_same_path_is_found_out(tmp_path):
    run = Location.of(tmp_path)
    with lease(run) as owner:
        assert _check_node(run, owner, [], "node") is None
        assert "does not see" in _check_node(run, "the driver's lease", [], "node")
        assert "holds no finished shards" in _check_node(run, owner, [run / "shards"], "node")
