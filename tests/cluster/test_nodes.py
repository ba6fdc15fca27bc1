import pytest

from actwise.launch.placement import _check_node
from actwise.lease import lease
from actwise.storage import Location
from tests.cluster.node_loss import scenario


@pytest.mark.large
def test_a_submitted_job_survives_the_loss_of_a_node(tmp_path):
    assert scenario(tmp_path)["resumed_at"][-1] > 20


def test_a_node_that_sees_another_folder_at_the_same_path_is_found_out(tmp_path):
    run = Location.of(tmp_path)
    with lease(run) as owner:
        assert _check_node(run, owner, [], "node") is None
        assert "does not see" in _check_node(run, "the driver's lease", [], "node")
        assert "holds no finished shards" in _check_node(run, owner, [run / "shards"], "node")
