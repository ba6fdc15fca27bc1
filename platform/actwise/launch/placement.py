"""Fits the workers to the cluster, and checks every node before any of them trains."""

import ray

from actwise.engine.job import SCRATCH
from actwise.errors import UserError
from actwise.launch.capacity import Say, capacity, is_managed, obtain
from actwise.launch.settings import Placement
from actwise.lease import LEASE
from actwise.shards.reading import Shards
from actwise.storage import Location


def place(
    device: str | None, workers: int | None, say: Say, fewest: int | None = None
) -> Placement:
    """Returns once the cluster has the nodes for `fewest` workers, or else for all."""
    gpu = device == "gpu" or (device is None and _can_have_gpus(say))
    obtain(fewest or workers or 1, "GPU" if gpu else "CPU", say)
    gpu = gpu or (
        device is None and capacity("GPU") > 0
    )  # The awaited nodes may have brought some.
    workers = workers or (capacity("GPU") if gpu else 1)
    if gpu:
        return Placement(workers, cpus=1, gpu=True)
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    fitting = (n for n in range(max(sizes), 0, -1) if sum(size // n for size in sizes) >= workers)
    return Placement(workers, cpus=next(fitting, 1), gpu=False)


def _can_have_gpus(say: Say) -> bool:
    if capacity("GPU") or not is_managed():
        return capacity("GPU") > 0
    if not (found := obtain(1, "GPU", say, is_optional=True)):
        say("This cluster has no GPU and cannot add one, so the job runs on CPUs.")
    return found


def check_nodes(run: Location, owner: str, shards: list[Location], placement: Placement) -> None:
    """Each node that may get a worker must see the run and the shards. Remote shards are copied
    now, once for each node."""
    here = ray.get_runtime_context().get_node_id()
    check = ray.remote(num_cpus=0)(_check_node)
    checks = {
        node["NodeManagerAddress"] + "/" + node["NodeID"][:8]: check.options(
            label_selector={"ray.io/node-id": node["NodeID"]}
        ).remote(run, owner, shards, node["NodeID"])
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get(placement.resource) and node["NodeID"] != here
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
