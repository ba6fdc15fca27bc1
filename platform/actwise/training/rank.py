"""The life of one Ray Train worker: join the others, train, and say what went wrong."""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from ray.util.placement_group import PlacementGroup

from actwise.errors import UserError
from actwise.storage import Location
from actwise.training.job import Job, Supervisor
from actwise.training.run import SCRATCH

if TYPE_CHECKING:
    import torch

_POLL_SECONDS = 0.5
_RESERVATION = "placement-group"


def run_rank(job: Job, mailbox: Any) -> dict[str, Any] | None:
    leads = ray.train.get_context().get_world_rank() == 0
    restarts = broadcast_from_rank_zero([ray.get(mailbox.starting.remote())] if leads else None)[0]
    if restarts is None:  # Ray Train restarts after any error. This is how a job declines.
        return None
    if leads and (group := ray.util.get_current_placement_group()):
        with contextlib.suppress(OSError):
            (job.run / SCRATCH / _RESERVATION).write(group.id.hex().encode())
    timeout = 60 * job.config.timeout_minutes
    try:
        with _RemoteSupervisor(mailbox, restarts, timeout, leads) as line:
            device = join_ranks(timeout)
            return load_trainer(job)(job, device, line)
    except Exception as error:
        if message := lasting_cause(error, job):
            ray.get(mailbox.fail.remote(message))
        else:
            ray.get(mailbox.note_error.remote(f"{error!r:.200}"))
        raise


def release_reservation(run: Location) -> None:
    """Free the resources of workers whose driver was killed within a job that goes on.

    Ray Train does so only on a cluster with a dashboard.
    """
    if (file := run / SCRATCH / _RESERVATION).exists():
        group = PlacementGroup(ray.PlacementGroupID.from_hex(file.read().decode()))
        if ray.util.placement_group_table(group):
            ray.util.remove_placement_group(group)


def load_trainer(job: Job) -> Callable[[Job, torch.device, Supervisor], dict[str, Any] | None]:
    # DeepSpeed imports MLflow if it can, which takes seconds. No worker talks to MLflow.
    sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
    from actwise.training.forecast import forecast
    from actwise.training.loop import train

    return forecast if job.config.dry_run else train


def lasting_cause(error: Exception, job: Job) -> str | None:
    """A message for an error that a restart would only repeat."""
    if isinstance(error, UserError):
        return str(error)
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk that holds {job.run} is full. Free some space, and run this command again."
        )
    texts = ("out of memory", "can't allocate memory")
    if isinstance(error, MemoryError) or any(text in str(error) for text in texts):
        return (
            "A worker ran out of memory. Run this command again with a lower --micro_tokens, such "
            "as 1024: it does not change the result. On several workers, a higher --zero helps."
        )
    return None


def join_ranks(timeout_seconds: float) -> torch.device:
    """Form the process group of a Ray Train run.

    Ray's own Torch backend would have its store listen on every interface, and would import
    torch in the driver and the controller too.
    """
    from actwise.training.group import join_group

    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    card = None
    if ray.get_gpu_ids():
        from ray.train.torch import get_device

        card = get_device().index
    address = ray.util.get_node_ip_address()
    return join_group(address, card, timeout_seconds, rank, ranks, broadcast_from_rank_zero)


class _RemoteSupervisor:
    def __init__(self, mailbox: Any, restarts: int, timeout_seconds: float, leads: bool) -> None:
        self.restarts = restarts
        self._mailbox, self._timeout_seconds = mailbox, timeout_seconds
        self._stop = False
        self._done = threading.Event()
        if leads:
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

    def saved(self) -> None:
        self._mailbox.saved.remote()

    def stop_requested(self) -> bool:
        return self._stop

    def _poll(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            while not self._done.wait(_POLL_SECONDS):
                self._stop = ray.get(self._mailbox.stop_requested.remote())
