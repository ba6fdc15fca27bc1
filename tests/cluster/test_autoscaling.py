import json

import pytest

from tests import jobs

pytestmark = pytest.mark.large


@pytest.fixture(scope="module")
def seen(toy_settings, tmp_path_factory):
    arguments = tmp_path_factory.mktemp("scaled"), toy_settings["data"], toy_settings["backbone"]
    with jobs.started("-m", "tests.cluster.autoscaling", *arguments, cwd=jobs.ROOT) as scenario:
        out, err = scenario.communicate(timeout=600)
    assert scenario.returncode == 0, err
    return json.loads(out.splitlines()[-1])


def test_a_cluster_whose_gpu_nodes_are_scaled_to_zero_gets_a_gpu_run(seen):
    placement, said = seen["from_zero"]
    assert (seen["gpus_at_first"], placement) == (0, "2 GPU workers")
    assert said.startswith("Waiting for 1 GPU: the cluster has 0.")


def test_more_workers_than_are_up_are_waited_for(seen):
    placement, said = seen["more_than_are_up"]
    assert placement == "3 GPU workers" and said.startswith("Waiting for 3 GPUs: the cluster has 2")


def test_a_request_past_the_autoscalers_limit_is_known_as_such(seen):
    assert seen["too_many"] is False


def test_cpus_are_given_on_request(seen):
    assert seen["on_request"] == "1 CPU worker"


def test_an_elastic_run_shrinks_and_grows_onto_a_late_node_with_a_card_for_each_rank(seen):
    cards = [set(map(tuple, seen[stage])) for stage in ("whole", "shrunk", "regrown")]
    assert list(map(len, cards)) == [3, 2, 3]
    assert len({node for node, _ in cards[2]} - {node for node, _ in cards[0]}) == 1
