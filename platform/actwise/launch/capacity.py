"""What a cluster has, and waiting for it to have more."""

import time
from collections.abc import Callable

import ray

from actwise import cluster
from actwise.errors import UserError
from actwise.ray_internals import autoscaler_view

Say = Callable[[str], None]
_POLL_SECONDS = 0.5
_REMINDER_SECONDS = 300


def capacity(resource: str) -> int:
    """Of the nodes that are up."""
    return int(ray.cluster_resources().get(resource, 0))


def is_managed() -> bool:
    """KubeRay and Ray's launcher, which can add nodes, tell each node its group."""
    return any("ray.io/node-group" in node["Labels"] for node in ray.nodes())


def obtain(count: int, resource: str, say: Say, is_optional: bool = False) -> bool:
    """Ask for nodes until the cluster has so many CPUs or GPUs.

    An optional request ends with False once the autoscaler finds that it cannot be met.
    """
    if capacity(resource) >= count:
        return True
    if cluster.is_private():
        wanted = (
            f"{count} workers need a {resource} each" if count > 1 else f"A {resource} is needed"
        )
        way_out = "Lower --workers" if capacity(resource) else "Leave --device out"
        raise UserError(f"{wanted}, and this machine has {capacity(resource)}. {way_out}.")
    request = ray.util.placement_group([{resource: 1.0}] * count)
    said, said_at = "", 0.0
    try:
        while (found := capacity(resource)) < count:
            starting, is_impossible = autoscaler_view(request)
            if is_optional and is_impossible:
                return False
            text = f"Waiting for {count} {resource}{'s' * (count > 1)}: the cluster has {found}."
            if starting:
                text += f" Starting: {', '.join(f'{n} of {kind}' for kind, n in starting.items())}."
            elif is_impossible:
                text += " No autoscaler can add enough. Add nodes, or change --workers or --device."
            if text != said or time.monotonic() > said_at + _REMINDER_SECONDS:
                say(said := text)
                said_at = time.monotonic()
            time.sleep(_POLL_SECONDS)
    finally:
        ray.util.remove_placement_group(request)
    return True


def say_if_busy(count: int, resource: str, say: Say) -> None:
    free = int(ray.available_resources().get(resource, 0))
    if free < count and not cluster.is_private():
        say(f"Waiting for {count} free {resource}s: {free} of {capacity(resource)} are free.")
