"""Fits the workers to the cluster, and checks every node before any of them trains."""

from dataclasses import dataclass

import ray

from actwise.engine.job import SCRATCH
from actwise.errors import UserError
from actwise.launch.settings import LaunchSettings
from actwise.lease import LEASE
from actwise.ray_internals import autoscaler_limits
from actwise.shards.reading import Shards
from actwise.storage import Location


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    """For each worker."""
    gpu: bool

    @property
    def preset(self) -> str:
        """The default for this hardware."""
        return "large" if self.gpu else "tiny"

    def __str__(self) -> str:
        return f"{self.workers} {'GPU' if self.gpu else 'CPU'} worker{'s' * (self.workers > 1)}"


def capacity(resource: str) -> int:
    """The most that the cluster can ever hold, counting nodes that an autoscaler may add."""
    return int(max(ray.cluster_resources().get(resource, 0), autoscaler_limits().get(resource, 0)))


def place(settings: LaunchSettings) -> Placement:
    gpu = capacity("GPU") > 0
    kind = "GPU" if gpu else "CPU"
    workers = settings.workers or (max(1, int(ray.cluster_resources().get("GPU", 0))))
    if (fewest := settings.min_workers or workers) > capacity(kind):
        raise UserError(
            f"{fewest} workers need a {kind} each, and this cluster can hold {capacity(kind)}. "
            "Lower --workers, or add nodes."
        )
    if gpu:
        return Placement(workers, cpus=1, gpu=True)
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    fitting = (n for n in range(max(sizes), 0, -1) if sum(size // n for size in sizes) >= workers)
    return Placement(workers, cpus=next(fitting, 1), gpu=False)


def check_nodes(run: Location, owner: str, shards: list[Location], placement: Placement) -> None:
    """Each node that may get a worker must see the run and the shards. Remote shards are copied
    now, once for each node."""
    kind = "GPU" if placement.gpu else "CPU"
    here = ray.get_runtime_context().get_node_id()
    check = ray.remote(num_cpus=0)(_check_node)
    checks = {
        node["NodeManagerAddress"] + "/" + node["NodeID"][:8]: check.options(
            label_selector={"ray.io/node-id": node["NodeID"]}
        ).remote(run, owner, shards, node["NodeID"])
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get(kind) and node["NodeID"] != here
    }
    for name, outcome in checks.items():
        try:
            problem = ray.get(outcome)
        except ray.exceptions.RayError as error:
            problem = str(error).strip().splitlines()[-1]
        if problem:
            raise UserError(
                f"Node {name} cannot take part: {problem} Every node needs actwise, and --data "
                "and --out on a shared filesystem or at a URI such as s3://bucket/path."
            )


def _check_node(run: Location, owner: str, shards: list[Location], node: str) -> str | None:
    try:
        if not (run / LEASE).exists() or (run / LEASE).read_json()["owner"] != owner:
            return f"it does not see {run}."
        probe = run / SCRATCH / f"probe-{node}"
        probe.write(b"")
        probe.remove()
        if shards:
            Shards(shards)
    except (UserError, OSError) as error:
        return str(error)
    return None
