"""Checks a machine or a cluster, before a job spends hours on it."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import ray

from actwise.cluster import connected
from actwise.launch.probes import Probe
from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking.client import open_client, tracking_uri

_PATIENCE_SECONDS = 40
_SLOW_SHARE = 0.7
"""Of the fastest node's speed. Every rank waits for the slowest at each step."""
_SPEEDS = {
    "tflops": ("matrix products", "TFLOP/s", "Look for other programs, or for throttling."),
    "all_reduce_gb_per_second": (
        "all-reduces",
        "GB/s",
        "Check its network, and with NCCL_DEBUG=INFO that NCCL does not fall back to sockets.",
    ),
}
Nodes = Mapping[str, dict[str, Any]]


class Failure(NamedTuple):
    check: str
    node: str | None
    problem: str
    remedy: str


def doctor(folder: Location) -> dict[str, Any]:
    """`folder` is where runs will go."""
    failures: list[Failure] = []
    token = folder / f".doctor-{uuid.uuid4().hex}"
    with connected():
        probes = _start_probes()
        failures += _check_mlflow()
        try:
            (token / "token").write(b"")
        except OSError as error:
            remedy = "Give --out, or ACTWISE_RUNS, a folder or URI that can be written."
            failures.append(Failure("storage", None, redact(str(error)), remedy))
        nodes = _ask(probes, "actwise", failures, lambda probe, _: probe.survey.remote(token))
        if token.exists():
            token.remove()
        else:
            for found in nodes.values():
                found["storage_problem"] = None
        failures += _node_faults(nodes, folder)
        _measure(probes, nodes, failures)
    failures += [*version_faults(nodes), *speed_faults(nodes)]
    return {"ok": not failures, "nodes": nodes, "failures": [f._asdict() for f in failures]}


def _start_probes() -> dict[str, Any]:
    """They reserve nothing, so that a busy cluster can be checked too."""
    actor: Any = ray.remote(Probe)
    probes = {}
    for node in filter(lambda node: node["Alive"], ray.nodes()):
        name = f"{node['NodeManagerHostname']}/{node['NodeID'][-6:]}"
        options = {"num_cpus": 0, "label_selector": {"ray.io/node-id": node["NodeID"]}}
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        probes[name] = actor.options(**options).remote(cpus, gpus)
    return probes


def _ask(
    probes: Mapping[str, Any], check: str, failures: list[Failure], call: Callable[[Any, int], Any]
) -> dict[str, Any]:
    """The answers of those that give one."""
    calls = {name: call(probe, rank) for rank, (name, probe) in enumerate(probes.items())}
    deadline, answers = time.monotonic() + _PATIENCE_SECONDS, {}
    remedy = "Open the ports between the nodes, and see that all run the same image."
    for name, outcome in calls.items():
        try:
            answers[name] = ray.get(outcome, timeout=max(0, deadline - time.monotonic()))
        except ray.exceptions.RayError as error:
            failures.append(Failure(check, name, str(error).strip().splitlines()[-1], remedy))
    return answers


def _check_mlflow() -> Iterator[Failure]:
    try:
        open_client(uri := tracking_uri(), None)
    except Exception as error:  # MLflow passes on those of its databases and of requests.
        remedy = "Start the server, or correct MLFLOW_TRACKING_URI and its credentials."
        yield Failure("mlflow", None, redact(f"{uri}: {error!s:.200}"), remedy)


def _node_faults(nodes: Nodes, folder: Location) -> Iterator[Failure]:
    for name, found in nodes.items():
        if problem := found["storage_problem"]:
            remedy = f"Mount {folder} on every node, or use a URI such as s3://bucket/runs."
            yield Failure("storage", name, redact(problem), remedy)
        if problem := found["gpu_problem"]:
            yield Failure("gpu", name, *problem)


def _measure(probes: Mapping[str, Any], nodes: Nodes, failures: list[Failure]) -> None:
    """On the nodes that would train: those with working GPUs, or else those with CPUs."""
    with_gpus = [name for name, n in nodes.items() if n["gpus"] and not n["gpu_problem"]]
    names = with_gpus or [name for name, found in nodes.items() if found["cpus"]]
    workers, gpu = {name: probes[name] for name in names}, bool(with_gpus)
    if not workers:
        return
    meeting = workers[names[0]].listen.remote()

    def call(probe: Any, rank: int) -> Any:
        return probe.measure.remote(gpu, meeting, rank, len(names), _PATIENCE_SECONDS)

    for name, speeds in _ask(workers, "network", failures, call).items():
        nodes[name].update(speeds)


def version_faults(nodes: Nodes) -> Iterator[Failure]:
    for library in next(iter(nodes.values()), {}).get("versions", ()):
        versions = {name: found["versions"][library] for name, found in nodes.items()}
        ((usual, _),) = Counter(versions.values()).most_common(1)
        for name, version in versions.items():
            if version != usual:
                problem = f"{library} is {version} here, and {usual} on other nodes."
                yield Failure("versions", name, problem, "Run the same image on every node.")


def speed_faults(nodes: Nodes) -> Iterator[Failure]:
    for key, (what, unit, remedy) in _SPEEDS.items():
        speeds = {name: found[key] for name, found in nodes.items() if found.get(key)}
        for name, speed in speeds.items():
            if speed < _SLOW_SHARE * (best := max(speeds.values())):
                problem = f"Its {what} run at {speed:.3g} {unit}, and the best at {best:.3g}."
                yield Failure("speed", name, problem, remedy)
