"""The training loop: step, validate, log, save. It needs a process group, but not Ray."""

import dataclasses
import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import torch
import torch.distributed as dist

from actwise.engine.checkpoints import MODEL, Checkpoint, Checkpoints
from actwise.engine.job import Job, Supervisor
from actwise.engine.saving import CheckpointWriter
from actwise.engine.trainer import Trainer
from actwise.errors import UserError
from actwise.evaluation.held_out import sample_replies
from actwise.evaluation.metrics import as_error
from actwise.inference.loading import load_model
from actwise.lease import check_owner
from actwise.model.hardware.devices import peak_memory_gb
from actwise.model.spec import SPEC, TOKENIZER, weight_files
from actwise.tracking.metrics import MetricsRow, MetricsWriter

MOST_SKIPS_IN_A_ROW = 5
_MOST_PARAMETERS_FOR_SAMPLES = 4e8
"""Sample replies are written by one rank's CPU, which must hold the whole model."""
_DIVERGED_RATIO, _DIVERGED_MARGIN = 1.25, 1.0


def train(job: Job, device: torch.device, supervisor: Supervisor) -> dict[str, Any] | None:
    """Take the run from its latest checkpoint to its end. Rank 0 returns what came of it,
    unless the run was stopped first."""
    checkpoints = Checkpoints(job.run)
    is_main_rank = dist.get_rank() == 0
    found = [checkpoints.latest_whole(supervisor.say) if is_main_rank else None]
    dist.broadcast_object_list(found)
    if is_main_rank and found[0]:
        supervisor.say(f"Resuming after step {found[0].step}.")
    trainer = Trainer(job, device, found[0], supervisor)
    with ExitStack() as exits:
        exits.callback(trainer.engine.close)
        loop = _Loop(trainer, found[0] or Checkpoint(step=0), supervisor, exits)
        finished = loop.run()
        loop.saver.wait()
    return _publish_best(trainer, checkpoints, supervisor) if finished and is_main_rank else None


class _Loop:
    def __init__(
        self, trainer: Trainer, start: Checkpoint, supervisor: Supervisor, exits: ExitStack
    ) -> None:
        self.trainer, self.job, self.supervisor = trainer, trainer.job, supervisor
        self.state = start
        self.checkpoints = Checkpoints(self.job.run)
        self.check_lease = functools.partial(check_owner, self.job.run, self.job.owner)
        thread = exits.enter_context(ThreadPoolExecutor(1))
        self.saver = CheckpointWriter(
            self.job, trainer.engine, supervisor, thread, self.check_lease
        )
        self.saved_step, self.saved_at = start.step, time.monotonic()
        self.writer: MetricsWriter | None = None
        self.least_error = math.inf
        if trainer.engine.rank == 0:
            self.check_lease()
            self.writer = exits.enter_context(closing(MetricsWriter(self.job.run, start.step)))
            if (best := self.checkpoints.best()) and best.error is not None:
                self.least_error = best.error

    def run(self) -> bool:
        settings, first = self.job.settings, self.state.step + 1
        assert settings.valid_every
        if self.state.initial_loss is None:
            self.state = dataclasses.replace(self.state, initial_loss=self.trainer.sample_loss())
        for row in self.trainer.steps(range(first, self.job.steps + 1)):
            step, last = row["step"], row["step"] == self.job.steps
            self._count(step, applied=math.isfinite(row["grad_norm"]))
            improved = (last or step % settings.valid_every == 0) and self._validate(row)
            if self.writer:
                row |= {"skipped_steps": self.state.skipped, "restarts": self.supervisor.restarts}
                self.writer.write(row | {"warming_up": int(step == first), "time": time.time()})
            self.saver.wait(only_if_done=True)
            overdue = time.monotonic() - self.saved_at > 60 * settings.checkpoint_minutes
            counted = (
                settings.checkpoint_every is not None and step % settings.checkpoint_every == 0
            )
            is_main_rank = self.writer is not None
            stop, due = self.trainer.engine.max_over_ranks(
                is_main_rank and self.supervisor.stop_requested(),
                is_main_rank and (improved or overdue),
            )
            if stop or due or counted or last:
                self._save(self.state)
            if stop and not last:
                return False
        return True

    def _count(self, step: int, applied: bool) -> None:
        in_a_row = 0 if applied else self.state.skipped_in_a_row + 1
        skipped, initial_loss = self.state.skipped + (not applied), self.state.initial_loss
        self.state = Checkpoint(step, skipped, in_a_row, initial_loss=initial_loss)
        if in_a_row >= MOST_SKIPS_IN_A_ROW:  # Skipped steps left the weights unchanged.
            good = Checkpoint(step - in_a_row, skipped - in_a_row, initial_loss=initial_loss)
            if good.step > self.saved_step:
                self._save(good)
                self.saver.wait()
            self.trainer.engine.barrier()  # No rank may end the job while rank 0 is still saving.
            raise UserError(
                f"The gradient was not finite in {in_a_row} steps in a row, so the run stopped as "
                f"it was after step {good.step}. Start a new run with a lower --lr."
            )

    def _validate(self, row: MetricsRow) -> bool:
        """Add validation to a step's metrics, and say whether this is the best model so far."""
        settings = self.job.settings
        self._check_divergence()
        metrics = self.trainer.validate(settings.valid_examples or 0)
        row |= {f"valid/{name}": value for name, value in metrics.items()}
        self.supervisor.validated(metrics)
        error = metrics.get(settings.best_by)
        if error is None or not math.isfinite(error):
            return False
        error = as_error(settings.best_by, error)
        self.state = dataclasses.replace(self.state, validation=metrics, error=error)
        improved, self.least_error = error < self.least_error, min(error, self.least_error)
        return bool(improved)

    def _check_divergence(self) -> None:
        initial, now = self.state.initial_loss, self.trainer.sample_loss()
        if initial is not None and now > _DIVERGED_RATIO * initial + _DIVERGED_MARGIN:
            self.saver.wait()
            self.trainer.engine.barrier()  # No rank may end the job while rank 0 is still saving.
            raise UserError(
                f"The run has diverged: its loss on training examples went from {initial:.3g} to "
                f"{now:.3g} by step {self.state.step}. Start a new run with an --lr below "
                f"{self.job.settings.lr:g}."
            )

    def _save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.step == checkpoint.skipped:  # Adam has no state yet.
            return
        if self.writer:
            self.writer.flush()  # So that no checkpoint is ever ahead of the metrics.
        if self.trainer.compute.device.type == "cuda":
            checkpoint = dataclasses.replace(checkpoint, kernels=vars(self.trainer.kernels))
        self.saver.save(checkpoint)
        self.saved_step, self.saved_at = checkpoint.step, time.monotonic()


def _publish_best(
    trainer: Trainer, checkpoints: Checkpoints, supervisor: Supervisor
) -> dict[str, Any]:
    job = trainer.job
    best = checkpoints.best_whole(supervisor.say)
    if best is None:
        raise UserError("No step had a finite gradient, so there is no model. Lower --lr.")
    check_owner(job.run, job.owner)
    folder = checkpoints.folder(best)
    # The spec comes last, since it makes the folder a model.
    for file in (*weight_files(folder), folder / TOKENIZER, folder / SPEC):
        supervisor.alive()
        file.copy_to(job.run / MODEL / file.name)
    peak_memory = peak_memory_gb(trainer.compute.device)
    is_small = trainer.workload.parameters <= _MOST_PARAMETERS_FOR_SAMPLES
    return {
        "best_step": best.step,
        **{f"valid/{name}": value for name, value in (best.validation or {}).items()},
        **({"gold": job.task.gold.on()} if job.task else {}),
        "workers": trainer.engine.ranks,
        "device": trainer.compute.device.type,
        "precision": trainer.compute.precision,
        "kernels": str(trainer.kernels),
        "peak_memory_gb": peak_memory,
        **dataclasses.asdict(trainer.strategy),
        "samples": sample_replies(load_model(job.run / MODEL), trainer.valid) if is_small else [],
    }
