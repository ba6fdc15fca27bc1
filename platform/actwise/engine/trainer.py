"""One rank's model and data. `Trainer.step` is the whole of a training step."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from actwise.batches.hashing import mix
from actwise.batches.sampling import Sampler, Split
from actwise.engine.checkpoints import OPTIMIZER, Checkpoint, Checkpoints
from actwise.engine.job import Job, Supervisor
from actwise.engine.kernels import choose_kernels
from actwise.engine.loader import Loaded, Loader
from actwise.engine.settings import TrainerSettings
from actwise.engine.zero import Engine, Totals
from actwise.evaluation.held_out import baselines, held_out_batches, pass_metrics, sum_dicts
from actwise.evaluation.tasks import validate_task
from actwise.inference.loading import read_tensors, read_weights
from actwise.model.hardware.compute import Compute
from actwise.model.hardware.devices import (
    best_precision,
    ceiling_flops,
    memory_bytes,
    peak_memory_gb,
    seed_draws,
)
from actwise.model.hardware.kernels import PLAIN, Kernels
from actwise.model.hardware.memory import Strategy, Workload
from actwise.model.lm_head import VocabularySampler
from actwise.recipes.base import Recipe
from actwise.recipes.collator import Collator
from actwise.recipes.registry import recipe_class
from actwise.recipes.step import Method, MicroBatch, Step
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import parse_tokenizer
from actwise.shards.turn import Ints
from actwise.tasks.corpus import TaskCorpus
from actwise.tracking.metrics import MetricsRow

_SECONDS_WORTH_COMPILING = 240
_SAMPLE_REPLIES = 32
_COUNTED_DIALOGS = 100_000


class Trainer:
    def __init__(
        self, job: Job, device: torch.device, start: Checkpoint | None, supervisor: Supervisor
    ) -> None:
        self.job, settings = job, job.settings
        shards = Shards(job.shards, job.spec.acts)
        self.sampler, self.valid = Sampler(shards, job.mixture), Split(shards, "valid")

        torch.manual_seed(settings.seed)
        method = Method(job.loss_weights, settings.dropout or 0.0)
        model = recipe_class(job.spec.recipe)(job.spec, method, parse_tokenizer(job.tokenizer))
        self.model, folder = model, start and Checkpoints(job.run).folder(start)
        precision = "bf16" if settings.bf16_weights else settings.precision
        self.workload = _workload(model, precision or best_precision(device), device)
        planned = _plan(self.workload, settings, model.settings.max_zero, device)
        micro_tokens = max(1, planned.micro_tokens >> supervisor.halvings)
        self.strategy = dataclasses.replace(planned, micro_tokens=micro_tokens)
        if folder:
            model.load_weights(read_weights(folder))
        else:
            model.start_from(read_tensors(job.backbone_folder.children()))
            if job.spec.has_token_prior:
                model.set_token_prior(self._token_counts)
            (model if self.strategy.zero == 3 else model.to(device)).prepare(self.sampler.split)
        for backbone in model.backbones().values():
            backbone.tokens.register_forward_pre_hook(lambda *_: supervisor.alive())
            backbone.drops_attention = bool(settings.attention_dropout)

        self.vocabulary = self._vocabulary_sampler(device)
        self.compute = Compute(device, self.workload.precision, self.strategy.micro_tokens)
        self.collator = Collator(model, self.compute)
        stated_flops = 1e12 * (settings.peak_tflops or 0)
        self.peak_flops = stated_flops or ceiling_flops(device, self.compute.precision)
        self.engine = engine = Engine(self.collator, settings, self.strategy)
        self.loader = Loader(self.sampler, self.collator, job.progress, engine.rank, engine.ranks)
        self.kernels = self._kernels(start, supervisor)
        model.use_kernels(self.kernels)
        engine.start()
        if start and folder:
            state = read_weights(folder), read_weights(folder, OPTIMIZER)
            self.engine.restore(*state, start.step - start.skipped)

    def steps(self, numbers: Sequence[int]) -> Iterator[MetricsRow]:
        """Train, and yield each step's metrics. The next batch is loaded during the step."""
        with contextlib.closing(self.loader.ahead(numbers)) as loads:
            for step in numbers:
                yield self.step(step, loads)

    def step(self, step: int, loads: Iterator[Loaded]) -> MetricsRow:
        job, model, engine = self.job, self.model, self.engine
        began = time.perf_counter()
        batches, examples = next(loads)
        waited, explored = time.perf_counter() - began, dict[str, float]()

        if model.explores:
            seed = int(mix(step, job.settings.seed)[0] >> 32)
            with engine.whole_model(), self.compute.autocast():
                now = Step(step, job.progress(step), seed, engine.gather)
                examples, explored = model.eval().explore(examples, now)
            batches = self.collator.micro_batches(examples, progress=job.progress(step))

        seed_draws(self.compute.device, int(mix(step, job.settings.seed, engine.rank)[0]))
        self._sample_vocabulary(step)
        for batch in batches:
            batch.counts["flops"] = self._flops(batch)

        # Each loss is divided by its count over all ranks, so the cut of the batch does not matter.
        counts, batches = engine.start_step(batches, job.progress(step))
        parts = []
        for batch in batches:
            sums = engine.forward(batch)
            engine.backward(model.objective(sums, counts))
            parts.append({name: value.detach() for name, value in sums.items()})
        norms = engine.optimizer_step(lr := job.learning_rate(step))

        totals = engine.sum_over_ranks(sum_dicts(parts))  # The step's only wait for the device.
        seconds = time.perf_counter() - began
        means = {name: float(totals[name]) / counts[name] for name in totals if counts.get(name)}
        return {
            "step": step,
            "loss": float(model.objective(totals, counts)),
            **{f"loss/{name}": means.pop(name, 0.0) for name in model.losses},
            **means,
            **explored,
            **{name: float(norm) for name, norm in norms.items()},
            "lr": lr,
            "examples": counts["examples"],
            "seconds": seconds,
            "examples_per_second": counts["examples"] / seconds,
            "tokens_per_second": counts["tokens"] / seconds,
            "utilization": counts["flops"] / seconds / self.peak_flops / engine.ranks,
            "data_wait_seconds": waited,
            "peak_memory_gb": peak_memory_gb(self.compute.device),
        }

    def validate(self, num_replies: int) -> dict[str, Any]:
        model, engine = self.model, self.engine
        metrics = pass_metrics(model, *self._measure(self.valid, num_replies))
        metrics |= model.split_scores(self.valid) | baselines(model, self.valid, num_replies)
        if task := self.job.task:
            ranks = engine.rank, engine.ranks, engine.gather
            with engine.whole_model(), self.compute.autocast():
                metrics |= validate_task(model, self._task_corpus, num_replies, task, *ranks)
        return metrics

    def sample_loss(self) -> float:
        """The objective without dropout, on the same few training replies at every call."""
        num_replies = min(_SAMPLE_REPLIES, self.job.settings.valid_examples or _SAMPLE_REPLIES)
        return float(self.model.objective(*self._measure(self.sampler.split, num_replies)))

    def _measure(self, split: Split, num_replies: int) -> Totals:
        model, rank, ranks = self.model.eval(), self.engine.rank, self.engine.ranks
        with self.engine.whole_model() if model.explores else contextlib.nullcontext():
            batches = list(held_out_batches(model, split, num_replies, self.compute, rank, ranks))
        return self.engine.measure(batches)

    def _kernels(self, start: Checkpoint | None, supervisor: Supervisor) -> Kernels:
        """A resumed run keeps its choice, since each kernel rounds in its own way."""
        model, engine, compiles = self.model, self.engine, self.job.settings.compile
        if compiles is False or self.strategy.zero == 3:
            return PLAIN
        if self.compute.device.type == "cpu":
            return Kernels(compiled_layers=bool(compiles))
        if start and start.kernels and (not compiles or start.kernels["compiled_layers"]):
            return Kernels(**start.kernels)
        batches, examples = self.loader[1]
        batches = batches or self.collator.micro_batches(examples, training=False)
        passes = len(batches) * (self.job.steps - (start.step if start else 0))
        self._sample_vocabulary(1)
        return choose_kernels(
            model,
            batches[0] if batches else self.collator.idle_batch(),
            self.compute,
            lambda seconds: compiles or passes * seconds > _SECONDS_WORTH_COMPILING,
            engine.gather,
            supervisor.say if engine.rank == 0 else lambda _: None,
        )

    def _sample_vocabulary(self, step: int) -> None:
        candidates = self.vocabulary.candidates(step) if self.vocabulary else None
        for backbone in self.model.backbones().values():
            backbone.candidates = candidates

    def _flops(self, batch: MicroBatch) -> int:
        """Exact for the main backbone, and scaled by their tokens for any others."""
        predicted = sum(batch.pack.output_counts.get(name, 0) for name in ("reply", "state"))
        flops = self.model.stack.flops(batch.pack, predicted)
        return flops * batch.counts["tokens"] // len(batch.pack.tokens)

    @functools.cached_property
    def _task_corpus(self) -> TaskCorpus:
        return TaskCorpus.stored(self.job.shards[0])

    @functools.cached_property
    def _token_counts(self) -> Ints:
        """In a sample of the training dialogs. Markers count as tokens of middling frequency."""
        train, size = self.sampler.split, self.job.spec.config.vocab_size
        # A task's turns hold its states, which hidden labels must not give away.
        among = train.among & (train.labeled_replies > 0) if self.job.task else train.among
        counts = np.bincount(train.shards.token_sample(among, _COUNTED_DIALOGS), minlength=size)
        assert self.model.tokenizer
        markers = slice(self.model.tokenizer.get_vocab_size(with_added_tokens=False), None)
        total = counts.sum()
        counts[markers] = np.maximum(counts[markers], total // 1000 + 1)
        counts[self.model.layout.eos] += total // 20 + 1
        return counts

    def _vocabulary_sampler(self, device: torch.device) -> VocabularySampler | None:
        spec, is_sampled = self.job.spec, self.job.settings.softmax == "sampled"
        if is_sampled and not spec.outputs and VocabularySampler.pays(spec.config.vocab_size):
            return VocabularySampler(self._token_counts, device)
        return None


def _workload(model: Recipe, precision: str, device: torch.device) -> Workload:
    parameters = sum(weight.numel() for weight in model.parameters())
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    workers, on_gpu = dist.get_world_size(), device.type == "cuda"
    return Workload(model.spec.config, parameters, trained, precision, workers, on_gpu)


def _plan(
    workload: Workload, settings: TrainerSettings, max_zero: int, device: torch.device
) -> Strategy:
    """For the smallest device, so that all ranks choose alike. CPU workers may share a node."""
    sizes = [
        memory_bytes(device) // (1 if workload.on_gpu else workload.workers)
    ] * workload.workers
    if workload.workers > 1:
        dist.all_gather_object(sizes, sizes[0])
    names = {field.name for field in dataclasses.fields(Strategy)}
    stated = settings.model_dump(include=names, exclude_none=True)
    return workload.plan(
        min(sizes), stated | {"max_zero": min(max_zero, 2 if settings.compile else 3)}
    )
