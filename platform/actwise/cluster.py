"""Joins the Ray cluster, or starts a private one on loopback for the length of a job."""

import contextlib
import logging
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator

_PRIVATE_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Every Ray port on loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    # At Ray's 15, any busy program starves one thread of a step, and the others wait for it.
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",  # Nothing can scrape them, and they take CPU time.
}


_private = threading.Event()
"""Set while this process is the driver of a cluster that it started."""


@contextlib.contextmanager
def connected(cpus: int | None = None) -> Iterator[None]:
    """Re-entrant. `cpus` limits a private cluster, and has no effect on an existing one."""
    import ray

    from actwise import ray_internals

    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        options = {
            "logging_level": logging.WARNING,
            "log_to_driver": os.environ.get("RAY_LOG_TO_DRIVER") == "1",
        }
        if address := _cluster_address():
            if address.startswith("127.0.0.1:"):
                stack.enter_context(ray_internals.on_loopback())
            ray.init(address, **options)  # type: ignore[arg-type]
        else:
            stack.enter_context(kept_private())
            _private.set()
            stack.callback(_private.clear)
            cpus = cpus or _pinned_cpus()
            ray.init("local", num_cpus=cpus, include_dashboard=False, **options)  # type: ignore[arg-type]
        yield


@contextlib.contextmanager
def kept_private() -> Iterator[None]:
    """A cluster that starts within this has a token, and neither listens nor calls outside."""
    from actwise import ray_internals

    # Ray would write a token into the home folder. It caches this one for good.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with (
        ray_internals.environment(**_PRIVATE_CLUSTER),
        ray_internals.on_loopback(),
        ray_internals.without_cloud_services(),
    ):
        yield


def is_joined() -> bool:
    """Whether this process runs as a cluster's job, or has Ray running already."""
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "local") != "local" or bool(ray and ray.is_initialized())


def is_private() -> bool:
    """Whether the cluster is this job's own, which no node will ever join."""
    return _private.is_set()


def listen_on(address: str) -> socket.socket:
    """At a free port of this one address."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, 0), family=family)


def _pinned_cpus() -> int | None:
    """Ray overlooks `taskset` and Slurm's binding, and would put several threads on a core."""
    allowed = len(os.sched_getaffinity(0))
    return allowed if allowed != os.cpu_count() else None


def _cluster_address() -> str | None:
    from actwise.ray_internals import running_cluster

    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    return running_cluster()
