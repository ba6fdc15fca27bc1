"""Runs a job on Ray Train, and relays its progress, messages and stop signals."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from actwise.errors import UserError
from actwise.training.job import Job
from actwise.training.mailbox import Mailbox
from actwise.training.placement import Placement
from actwise.training.rank import run_rank
from actwise.training.run import SCRATCH

T = TypeVar("T")
Launcher = Callable[
    [Job, Placement, Callable[[str], None], Callable[[], None]], dict[str, Any] | None
]

_TRAIN_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # Another process to start, and nothing asks it.
}
CPU_ENVIRONMENT = {
    # glibc would hand every large tensor back to the kernel, which must then zero its pages again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
    # Its caches of small blocks keep freed tensors from merging, so the heap would keep growing.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # A thread that spins while another process has its partner's core slows a step severalfold.
    "GOMP_SPINCOUNT": "10000",
}


def launch(
    job: Job, placement: Placement, say: Callable[[str], None], tick: Callable[[], None]
) -> dict[str, Any] | None:
    """Rank 0's result, or None if a signal stopped the job. `tick` is called while it runs."""
    # A worker that hangs ends itself. This is for one that is too frozen even for that.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(60 * job.config.timeout_minutes)
    for name, value in _TRAIN_DEFAULTS.items():
        os.environ.setdefault(name, value)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    mailbox: Any = (
        ray.remote(Mailbox).options(num_cpus=0, label_selector=here).remote(job.config.restarts)
    )
    fitting = in_background(trainer(lambda: run_rank(job, mailbox), job, placement).fit)
    with _stop_signal() as signalled:
        stopping = False
        try:
            while True:
                done = wait([fitting], timeout=0.5).done
                for message in ray.get(mailbox.collect.remote()):
                    say(message)
                tick()
                if done:
                    break
                if signalled.is_set() and not stopping:
                    stopping = True
                    if not ray.get(mailbox.stop.remote()):
                        return None
                    say("Saving a checkpoint first. Interrupt again to stop without it.")
        except BaseException as error:
            mailbox.stop.remote()  # The caller's Ray session may outlive this job.
            if isinstance(error, Exception):
                wait([fitting], timeout=60 * job.config.timeout_minutes)
            raise
    if failure := ray.get(mailbox.failure.remote()):
        raise UserError(failure)
    result: dict[str, Any] | None = fitting.result().return_value  # type: ignore[attr-defined]
    return result


def trainer(
    work: Callable[..., Any], job: Job, placement: Placement, restarts: int = -1
) -> DataParallelTrainer:
    """By default Ray restarts without limit, and the mailbox decides when to give up."""
    config, scratch = job.config, job.run / SCRATCH
    fewest = config.min_workers or placement.workers
    environment = {"OMP_NUM_THREADS": str(placement.cpus)} | (
        {} if placement.gpu else CPU_ENVIRONMENT
    )
    return _Trainer(
        work,
        backend_config=_SharedCards(),
        scaling_config=ScalingConfig(
            num_workers=fewest if fewest == placement.workers else (fewest, placement.workers),
            use_gpu=placement.gpu,
            resources_per_worker={"CPU": placement.cpus},
        ),
        run_config=RunConfig(  # type: ignore[arg-type]
            name=job.owner,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=FailureConfig(max_failures=restarts),
            worker_runtime_env={"env_vars": environment},
        ),
    )


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without the cleaner of placement groups where it cannot work: it needs the dashboard."""
        callbacks = super()._create_default_callbacks()
        if ray._private.services.get_webui_url_from_internal_kv():
            return callbacks
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _SharedCardsBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other cards to use NVLink.


class _SharedCards(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedCardsBackend


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not keep an interrupted process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM sets the event, and a second interrupts at once."""
    signalled = threading.Event()

    def handle(*_: object) -> None:
        if signalled.is_set():
            raise KeyboardInterrupt
        signalled.set()

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield signalled
