"""Runs jobs on Ray Data. A job that finished in an earlier attempt is not run again."""

import contextlib
import gc
import importlib
import json
from collections.abc import Callable, Generator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from actwise.cluster import connected
from actwise.errors import UserError
from actwise.redaction import redact
from actwise.storage import Location

Result = dict[str, Any]
Job = Callable[[Location], Result]
"""Takes a folder of its own, and returns JSON."""
OnProgress = Callable[[str, int, int], None]
_DONE = "done.json"


class Runner(contextlib.ExitStack):
    """Turns to Ray at the first stage with several jobs: a lone job ends before Ray is up."""

    def __init__(self, work: Location, on_progress: OnProgress | None) -> None:
        super().__init__()
        self.work, self.on_progress = work, on_progress or (lambda stage, done, total: None)
        self.has_work_to_keep = False
        """Whether a stage had several jobs, whose results would spare a rerun its time."""
        self.uses_ray = True
        self.workers: int | None = None
        """The most jobs at a time. By default, one for each CPU or GPU."""

    def folder(self, stage: str, job: int) -> Location:
        return self.work / stage / str(job)

    def run(
        self, stage: str, jobs: Sequence[Job], ray_is_next: bool = False, gpus: int = 0
    ) -> Generator[Result]:
        """Results in the jobs' order, so that the first error is the same at any parallelism."""
        folders = [self.folder(stage, number) for number in range(len(jobs))]
        is_done = [(folder / _DONE).exists() for folder in folders]
        waiting = [(job, folder) for job, folder, done in zip(jobs, folders, is_done) if not done]
        self.has_work_to_keep |= len(jobs) > 1 or (ray_is_next and bool(jobs))
        if (len(waiting) > 1 and self.uses_ray) or (waiting and gpus):
            errors = self._on_ray(waiting, gpus)
        else:
            attempt = self._while_ray_starts if ray_is_next and self.uses_ray else _attempt
            errors = (attempt(*lone) for lone in waiting)
        self.callback(errors.close)
        for number, folder in enumerate(folders):
            self.on_progress(stage, number, len(jobs))
            if not is_done[number] and (error := next(errors)):
                raise UserError(error)
            yield (folder / _DONE).read_json()
        list(errors)
        if jobs:
            self.on_progress(stage, len(jobs), len(jobs))

    def connect(self) -> None:
        self.enter_context(connected())
        importlib.import_module("ray.data")

    def _while_ray_starts(self, job: Job, folder: Location) -> str:
        with ThreadPool(1) as pool:  # Its thread is a daemon, so Ctrl-C does not wait for it.
            error = pool.apply_async(_attempt, (job, folder))
            self.connect()
            return error.get()

    def _on_ray(self, jobs: Sequence[tuple[Job, Location]], gpus: int) -> Generator[str]:
        self.connect()
        import ray.data

        stored, work = [ray.put(job) for job in jobs], self.work
        unshared = (
            f"A worker cannot see {work}. On a cluster, the sources and --out must be URIs, or "
            "folders that every node shares."
        )

        def attempt(batch: dict[str, Any]) -> dict[str, list[str]]:
            if not work.exists():
                return {"error": [unshared]}
            return {"error": [_attempt(*ray.get(stored[number])) for number in batch["id"]]}

        class Attempts:
            """As an actor, because Ray ends the process of a GPU task, and its model with it."""

            def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
                return attempt(batch)

        how: dict[str, Any] = {"fn": attempt, "compute": ray.data.TaskPoolStrategy(self.workers)}
        if gpus:
            pool = ray.data.ActorPoolStrategy(min_size=1, max_size=gpus)
            how = {"fn": Attempts, "compute": pool, "num_gpus": 1}
        dataset = ray.data.range(len(jobs), override_num_blocks=len(jobs))
        dataset = dataset.map_batches(**how, batch_size=None, udf_modifying_row_count=False)
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(str, batch["error"])


def _attempt(job: Job, folder: Location) -> str:
    """A user's mistake comes back as text, since Ray would wrap it in a traceback."""
    gc.disable()  # Parsing makes millions of small objects without cycles, for it to scan in vain.
    try:
        (folder / _DONE).write(json.dumps(job(folder)).encode())
    except (UserError, OSError) as error:
        return redact(str(error))
    finally:
        gc.enable()
    return ""
