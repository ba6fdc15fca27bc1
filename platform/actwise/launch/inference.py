"""Runs a model's share of some work in this process, or on each of a cluster's devices."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from actwise import cluster
from actwise.errors import UserError
from actwise.inference.loading import load_model
from actwise.launch.settings import Placement
from actwise.model.hardware.compute import choose_compute
from actwise.model.hardware.devices import best_device
from actwise.recipes.base import Recipe
from actwise.storage import Location

Where = Placement | torch.device


def map_over_workers[T](
    work: Callable[[Recipe, int, int], T], folder: Location, placement: Where, precision: str | None
) -> list[T]:
    """`work` gets the model, its rank and the number of ranks. A device means this process."""

    def share(device: torch.device, rank: int, ranks: int) -> T:
        model = load_model(folder, device)
        with choose_compute(model, device, precision).autocast(), torch.no_grad():
            return work(model, rank, ranks)

    if isinstance(placement, torch.device):
        return [share(placement, 0, 1)]
    import ray

    @ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.gpu))
    def on_worker(rank: int) -> T:
        torch.set_num_threads(placement.cpus)
        return share(best_device(placement.resource.lower()), rank, placement.workers)

    try:
        return ray.get([on_worker.remote(rank) for rank in range(placement.workers)])
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError | OSError):
            raise UserError(f"On a worker: {error.cause}") from None
        raise


@contextlib.contextmanager
def placed(device: str | None, workers: int, say: Callable[[str], None]) -> Iterator[Where]:
    """A lone worker is this process, unless the cluster has GPUs and this node has none."""
    if workers == 1 and (device == "cpu" or torch.cuda.is_available() or not cluster.is_joined()):
        yield best_device(device)
        return
    from actwise.launch.placement import place

    with cluster.connected():
        placement = place(device, workers, say)
        yield placement if placement.gpu or workers > 1 else torch.device("cpu")
