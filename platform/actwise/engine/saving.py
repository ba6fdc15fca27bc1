"""Writes checkpoints in the background. A large model's files are shared out among the ranks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future

from actwise.engine.checkpoints import OPTIMIZER, Checkpoint, Checkpoints
from actwise.engine.job import Job, Supervisor
from actwise.engine.zero import Engine, Tensors
from actwise.model.files import checkpoint_groups, write_tensors
from actwise.model.spec import SPEC, TOKENIZER, WEIGHTS, shard_name
from actwise.shards.format import checksum
from actwise.storage import Location

Checksums = dict[str, str]


class CheckpointWriter:
    def __init__(
        self,
        job: Job,
        engine: Engine,
        supervisor: Supervisor,
        thread: Executor,
        check_lease: Callable[[], None],
    ) -> None:
        """`check_lease` raises if the run is no longer this job's."""
        self.job, self.engine, self.supervisor = job, engine, supervisor
        self._thread, self._check_lease = thread, check_lease
        self._checkpoints = Checkpoints(job.run)
        self._publishing: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Every rank calls this. None holds a copy of more than one file's tensors at a time."""
        engine, folder = self.engine, self._checkpoints.folder(checkpoint)
        self.wait()
        if engine.rank == 0:
            self._check_lease()
            folder.remove()
        engine.barrier()
        groups, writes = checkpoint_groups(engine.sizes), list[Future[Checksums]]()
        for number, names in enumerate(groups):
            if (is_mine := number % engine.ranks == engine.rank) and writes:
                writes[-1].result()
            self.supervisor.alive()
            state = engine.state(names, keep=is_mine)
            if is_mine:
                others = engine.other_state() if number == 0 else ({}, {})
                files = {
                    shard_name(name, number, len(groups)): tensors | more
                    for name, tensors, more in zip((WEIGHTS, OPTIMIZER), state, others)
                }
                writes.append(self._thread.submit(_write, folder, files))
        theirs = engine.gather([write.result() for write in writes] if engine.rank else [])
        if engine.rank == 0:
            self._publishing = self._thread.submit(
                self._publish, checkpoint, writes, [*itertools.chain(*theirs)]
            )

    def wait(self, only_if_done: bool = False) -> None:
        """Raises what writing the last checkpoint raised."""
        if self._publishing and (self._publishing.done() or not only_if_done):
            self._publishing.result()
            self._publishing = None

    def _publish(
        self, checkpoint: Checkpoint, own: Sequence[Future[Checksums]], theirs: Sequence[Checksums]
    ) -> None:
        parts = [*(write.result() for write in own), *theirs]
        checksums = {name: value for part in parts for name, value in part.items()}
        texts = {TOKENIZER: self.job.tokenizer.encode(), SPEC: self.job.spec.to_json()}
        for name, content in texts.items():
            (self._checkpoints.folder(checkpoint) / name).write(content)
            checksums[name] = checksum(content)
        self._check_lease()
        self._checkpoints.publish(checkpoint, checksums)
        self.supervisor.saved()
        self._checkpoints.prune(self.job.settings.keep_checkpoints)


def _write(folder: Location, files: Mapping[str, Tensors]) -> Checksums:
    return {name: write_tensors(tensors, folder / name) for name, tensors in files.items()}
