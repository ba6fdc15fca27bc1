"""Every use of a private API of Ray. Ray is pinned to a minor version, and tests cover each."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ray._private import node, ray_constants, services, utils
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv


@contextlib.contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def on_loopback() -> contextlib.AbstractContextManager[None]:
    """Or Ray would put the machine's outward address in the place of 127.0.0.1."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextlib.contextmanager
def without_cloud_services() -> Iterator[None]:
    """For a private cluster. Without a dashboard, the API server's only work is to ask the cloud
    metadata addresses where it is, and Ray has no switch for that. The autoscaler has nothing to
    scale, and takes a second to start and to stop."""
    with (
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        _replaced(node.Node, "start_monitor", lambda *_, **__: None),
    ):
        yield


def running_cluster() -> str | None:
    """`ray start` leaves its address behind when it is killed, so look for its processes too."""
    if not (left := services.find_bootstrap_address(None)):
        return None
    port = left[left.rfind(":") :]
    return next((found for found in services.find_gcs_addresses() if found.endswith(port)), None)


def autoscaler_view(request: Any) -> tuple[dict[str, int], bool]:
    """How many nodes of each type are starting, and whether the autoscaler has found a placement
    group impossible. The public status leaves the second out."""
    serialized = internal_kv.internal_kv_get_gcs_client().get_cluster_status()
    reply = autoscaler_pb2.GetClusterStatusReply.FromString(serialized)  # type: ignore[attr-defined]
    status, starting = reply.autoscaling_state, Counter[str]()
    for launch in status.pending_instance_requests:
        starting[launch.ray_node_type_name] += launch.count
    starting.update(instance.ray_node_type_name for instance in status.pending_instances)
    refused = status.infeasible_gang_resource_requests
    return starting, any(request.id.hex() in group.details for group in refused)


def trainer_class() -> Any:
    """Ray Train's trainer, without three helpers. The cleaner of placement groups cannot work
    without the dashboard. Those for datasets and for sharing nodes with them each start an actor,
    which takes seconds, though no dataset is passed."""
    from ray.train.v2._internal.callbacks import datasets, placement_group_callback
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class NoDatasets(WorkerGroupCallback):
        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    class FixedSize(FixedScalingPolicy):
        """Its placement group is all that an autoscaler needs."""

        def after_controller_start(self, *_: Any) -> None:
            pass

        def _maybe_send_resource_request(self) -> None:
            pass

    class Trainer(DataParallelTrainer):
        def _initialize_and_run_controller(self, **parts: Any) -> Any:
            if isinstance(parts["scaling_policy"], FixedScalingPolicy):
                parts["scaling_policy"] = FixedSize(parts["scaling_policy"].scaling_config)
            return super()._initialize_and_run_controller(**parts)

        def _create_default_callbacks(self) -> list[Any]:
            unwanted: tuple[type, ...] = (datasets.DatasetsCallback,)
            if not services.get_webui_url_from_internal_kv():
                unwanted += (placement_group_callback.PlacementGroupCleanerCallback,)
            callbacks = super()._create_default_callbacks()
            return [NoDatasets(), *(each for each in callbacks if not isinstance(each, unwanted))]

    return Trainer


def start_local_head(start: Callable[[], None], home: str) -> None:
    """Runs `ray start` on loopback, and so that it asks nothing of the outside."""
    from ray._private.authentication import authentication_token_setup

    start_api_server, write_ray_address = services.start_api_server, utils.write_ray_address

    def start_quiet_api_server(*arguments: Any, **options: Any) -> Any:
        """It asks the metadata addresses unless its home folder has a bootstrap file."""
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        token = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
        with environment(HOME=home, RAY_AUTH_TOKEN_PATH=token):
            return start_api_server(*arguments, **options)

    def write_address(address: str, *others: Any) -> None:
        """Clients would put the machine's outward address in the place of a plain 127.0.0.1."""
        write_ray_address(address.replace("127.0.0.1:", "[::ffff:127.0.0.1]:"), *others)

    authentication_token_setup.ensure_token_if_auth_enabled()  # For `ray job submit` to find.
    with (
        _replaced(services, "start_api_server", start_quiet_api_server),
        _replaced(utils, "write_ray_address", write_address),
    ):
        start()
