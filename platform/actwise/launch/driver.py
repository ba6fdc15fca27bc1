"""Runs a job on Ray Train, and relays its progress, messages and stop signals."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

from actwise.engine.job import SCRATCH, Job
from actwise.errors import UserError
from actwise.launch.capacity import say_if_busy
from actwise.launch.coordinator import Coordinator
from actwise.launch.environment import worker_environment
from actwise.launch.settings import LaunchSettings, Placement
from actwise.launch.worker import run_rank
from actwise.ray_internals import trainer_class

Launcher = Callable[
    [Job, Placement, LaunchSettings, Callable[[str], None], Callable[[], None]],
    dict[str, Any] | None,
]

_SECONDS_BEFORE_GROWING = 60
_TRAIN_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # Another process to start, and nothing asks it.
}


def launch(
    job: Job,
    placement: Placement,
    settings: LaunchSettings,
    say: Callable[[str], None],
    tick: Callable[[], None],
) -> dict[str, Any] | None:
    """Rank 0's result, or None if a signal stopped the job. `tick` is called while it runs."""
    # A worker that hangs ends itself. This is for one that is too frozen even for that.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(60 * settings.timeout_minutes)
    for name, value in _TRAIN_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if settings.min_workers:  # A restart still counts a lost node, and waits so long for it.
        os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "10")
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    coordinator: Any = (
        ray.remote(Coordinator).options(num_cpus=0, label_selector=here).remote(settings.restarts)
    )
    say_if_busy(settings.min_workers or placement.workers, placement.resource, say)
    fitting = in_background(
        ray_trainer(
            lambda: run_rank(job, settings, coordinator), job, placement, settings.min_workers
        ).fit
    )
    with _stop_signal() as signalled:
        stopping = False
        try:
            while True:
                done = wait([fitting], timeout=0.5).done
                for message in ray.get(coordinator.collect.remote()):
                    say(message)
                tick()
                if done:
                    break
                if signalled.is_set() and not stopping:
                    stopping = True
                    if not ray.get(coordinator.stop.remote()):
                        return None
                    say("Saving a checkpoint first. Interrupt again to stop without it.")
        except BaseException as error:
            coordinator.stop.remote()  # The caller's Ray session may outlive this job.
            if isinstance(error, Exception):
                wait([fitting], timeout=60 * settings.timeout_minutes)
            raise
    if failure := ray.get(coordinator.failure.remote()):
        raise UserError(failure)
    result: dict[str, Any] | None = fitting.result().return_value
    return result


def ray_trainer(
    work: Callable[..., Any],
    job: Job,
    placement: Placement,
    min_workers: int | None = None,
    restarts: int = -1,
) -> Any:
    """By default Ray restarts without limit, and the coordinator decides when to give up.

    It is no TorchTrainer: that one's store listens on every interface, so ranks join by themselves.
    """
    scratch, fewest = job.run / SCRATCH, min_workers or placement.workers
    environment = worker_environment(placement.cpus, placement.gpu, job.spec.config.hidden_size)
    return trainer_class()(
        work,
        backend_config=_SharedGpus(),
        scaling_config=ScalingConfig(
            num_workers=fewest if fewest == placement.workers else (fewest, placement.workers),
            use_gpu=placement.gpu,
            resources_per_worker={"CPU": placement.cpus},
            elastic_resize_monitor_interval_s=_SECONDS_BEFORE_GROWING,
        ),
        run_config=RunConfig(
            name=job.owner,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=FailureConfig(max_failures=restarts),
            worker_runtime_env={"env_vars": environment},
        ),
    )


class _SharedGpusBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs to use NVLink.


class _SharedGpus(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpusBackend


def in_background[T](work: Callable[[], T]) -> Future[T]:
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
