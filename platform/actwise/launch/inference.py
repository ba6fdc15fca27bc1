"""Runs a model's share of some work in this process, or on each of a cluster's devices."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from actwise.errors import UserError
from actwise.inference.loading import load_model
from actwise.model.compute import choose_compute
from actwise.model.devices import best_device
from actwise.recipes.base import Recipe
from actwise.storage import Location

T = TypeVar("T")


def map_over_workers(
    work: Callable[[Recipe, int, int], T], folder: Location, workers: int, precision: str | None
) -> list[T]:
    """`work` gets the model, its rank and the number of ranks."""

    def share(rank: int, threads: int | None = None) -> T:
        torch.set_num_threads(threads or torch.get_num_threads())
        model = load_model(folder, best_device())
        with choose_compute(model, model.device, precision).autocast(), torch.no_grad():
            return work(model, rank, workers)

    if workers == 1:
        return [share(0)]
    import ray

    from actwise.cluster import connected
    from actwise.launch.placement import place
    from actwise.launch.settings import LaunchSettings

    with connected():
        placement = place(LaunchSettings(workers=workers))
        task: Any = ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.gpu))(share)
        try:
            return ray.get([task.remote(rank, placement.cpus) for rank in range(workers)])
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError | OSError):
                raise UserError(f"On a worker: {error.cause}") from None
            raise
