"""The life of one Ray Train worker: join the others, train, and say what went wrong."""

import contextlib
import dataclasses
import errno
import faulthandler
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from ray.util.placement_group import PlacementGroup

from actwise.engine.job import SCRATCH, Job, Supervisor
from actwise.errors import UserError
from actwise.launch.settings import LaunchSettings
from actwise.startup import long_lived_imports
from actwise.storage import Location

if TYPE_CHECKING:
    import torch

_POLL_SECONDS = 0.5
_CHECKPOINT_MINUTES_WHILE_SHRUNK = 2
"""Ray Train grows a run by ending its workers without notice."""
_RESERVATION = "placement-group"


def run_rank(job: Job, settings: LaunchSettings, coordinator: Any) -> dict[str, Any] | None:
    is_main_rank = ray.train.get_context().get_world_rank() == 0
    restarts = broadcast_from_rank_zero(
        [ray.get(coordinator.starting.remote())] if is_main_rank else None
    )[0]
    if restarts is None:  # Ray Train restarts after any error. This is how a job declines.
        return None
    if is_main_rank and (group := ray.util.get_current_placement_group()):
        with contextlib.suppress(OSError):
            (job.run / SCRATCH / _RESERVATION).write(group.id.hex().encode())
    if ray.train.get_context().get_world_size() < (settings.workers or 0):
        minutes = min(job.settings.checkpoint_minutes, _CHECKPOINT_MINUTES_WHILE_SHRUNK)
        often = job.settings.model_copy(update={"checkpoint_minutes": minutes})
        job = dataclasses.replace(job, settings=often)
    timeout = 60 * settings.timeout_minutes
    supervisor = _RemoteSupervisor(coordinator, restarts, timeout, is_main_rank)
    try:
        with supervisor:
            train = load_trainer(settings, on_gpu=bool(ray.get_gpu_ids()))
            return train(job, join_ranks(timeout), supervisor)
    except Exception as error:
        if is_out_of_memory(error):
            ray.get(coordinator.ran_out_of_memory.remote(supervisor.halvings))
        elif message := fatal_cause(error, job):
            ray.get(coordinator.fail.remote(message))
        else:
            ray.get(coordinator.note_error.remote(f"{error!r:.200}"))
        raise


def release_reservation(run: Location) -> None:
    """Free the resources of workers whose driver was killed within a job that goes on.

    Ray Train does so only on a cluster with a dashboard.
    """
    if (file := run / SCRATCH / _RESERVATION).exists():
        group = PlacementGroup(ray.PlacementGroupID.from_hex(file.read().decode()))
        if ray.util.placement_group_table(group):
            ray.util.remove_placement_group(group)


def load_trainer(
    settings: LaunchSettings, on_gpu: bool
) -> Callable[[Job, torch.device, Supervisor], dict[str, Any] | None]:
    # DeepSpeed imports MLflow if it can, which takes seconds. No worker talks to MLflow.
    sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
    with long_lived_imports():
        from actwise.model.hardware.devices import check_gpu

        if on_gpu:  # Before DeepSpeed, which would fail on such a card with a traceback.
            check_gpu(card_index())
        os.environ["DS_ACCELERATOR"] = "cuda" if on_gpu else "cpu"
        import torch._dynamo  # noqa: F401  The optimiser imports it.

        from actwise.engine.dry_run import dry_run
        from actwise.engine.loop import train

    return dry_run if settings.dry_run else train


def fatal_cause(error: Exception, job: Job) -> str | None:
    """A message for an error that a restart would only repeat."""
    if isinstance(error, UserError):
        return str(error)
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk that holds {job.run} is full. Free some space, and run this command again."
        )
    return None


def is_out_of_memory(error: Exception) -> bool:
    texts = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(text in str(error) for text in texts)


def card_index() -> int:
    """This worker's own GPU among those that it sees, which are those of all its node's ranks."""
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(str(ray.get_gpu_ids()[0]))


def join_ranks(timeout_seconds: float) -> torch.device:
    """Form the process group of a Ray Train run.

    Ray's own Torch backend would have its store listen on every interface, and would import
    torch in the driver and the controller too.
    """
    from actwise.engine.process_group import join_process_group

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    device_index = card_index() if ray.get_gpu_ids() else None
    address = ray.util.get_node_ip_address()
    return join_process_group(
        address, device_index, timeout_seconds, rank, ranks, broadcast_from_rank_zero
    )


class _RemoteSupervisor(Supervisor):
    def __init__(
        self, coordinator: Any, restarts: int, timeout_seconds: float, is_main_rank: bool
    ) -> None:
        self.restarts, self.halvings = restarts, ray.get(coordinator.halvings.remote())
        self._mailbox, self._timeout_seconds = coordinator, timeout_seconds
        self._stop = False
        self._done = threading.Event()
        if is_main_rank:
            threading.Thread(target=self._poll, daemon=True).start()

    def __enter__(self) -> _RemoteSupervisor:
        self.alive()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        faulthandler.cancel_dump_traceback_later()

    def alive(self) -> None:
        """If this is not called again in time, log every stack and exit, so that Ray restarts."""
        faulthandler.dump_traceback_later(
            self._timeout_seconds, file=sys.__stderr__ or 2, exit=True
        )

    def say(self, text: str) -> None:
        self._mailbox.say.remote(text)

    def validated(self, metrics: Mapping[str, Any]) -> None:
        ray.train.report(dict(metrics))

    def saved(self) -> None:
        self._mailbox.saved.remote()

    def stop_requested(self) -> bool:
        return self._stop

    def _poll(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            while not self._done.wait(_POLL_SECONDS):
                self._stop = ray.get(self._mailbox.stop_requested.remote())
