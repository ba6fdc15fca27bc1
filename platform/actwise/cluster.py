"""Joins the Ray cluster, or starts a private one on loopback for the length of a job."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from unittest import mock


@contextlib.contextmanager
def connected(cpus: int | None = None) -> Iterator[None]:
    """Re-entrant. `cpus` limits a private cluster, and has no effect on an existing one."""
    import ray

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
                stack.enter_context(_on_loopback())
            ray.init(address, **options)  # type: ignore[arg-type]
        else:
            stack.enter_context(_kept_private())
            cpus = cpus or _pinned_cpus()
            ray.init("local", num_cpus=cpus, include_dashboard=False, **options)  # type: ignore[arg-type]
        yield


def is_joined() -> bool:
    """Whether this process runs as a cluster's job, or has Ray running already."""
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "local") != "local" or bool(ray and ray.is_initialized())


def _pinned_cpus() -> int | None:
    """Ray overlooks `taskset` and Slurm's binding, and would put several threads on a core."""
    allowed = len(os.sched_getaffinity(0))
    return allowed if allowed != os.cpu_count() else None


def _cluster_address() -> str | None:
    from ray._private import services

    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    # `ray start` leaves its address behind when it is killed, so look for its processes too.
    if not (left := services.find_bootstrap_address(None)):
        return None
    port = left[left.rfind(":") :]
    return next((found for found in services.find_gcs_addresses() if found.endswith(port)), None)


def _on_loopback() -> contextlib.AbstractContextManager[object]:
    """Or Ray would put the machine's outward address in the place of 127.0.0.1."""
    return mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


@contextlib.contextmanager
def _kept_private() -> Iterator[None]:
    from ray._private import node, ray_constants

    added = {
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # Every Ray port on loopback.
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's 15, any busy program starves one thread of a step, and the others wait for it.
        "RAY_worker_niceness": "0",
        "RAY_enable_metrics_collection": "0",  # Nothing can scrape them, and they take CPU time.
    }
    # Ray would write a token into the home folder. It caches this one for the process's life.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with (
        mock.patch.dict(os.environ, added),
        _on_loopback(),
        # Without a dashboard, the API server's only work is to ask the cloud metadata addresses
        # where it is, even with usage statistics off. Ray has no switch for it.
        mock.patch.object(node.Node, "start_api_server"),
        # A private cluster never scales, and the autoscaler takes a second to start and to stop.
        mock.patch.object(node.Node, "start_monitor"),
    ):
        yield
