"""One rank's model, data and engine, and the step that they take together."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from actwise.batches.hashing import mix
from actwise.batches.layouts import Excerpt
from actwise.batches.sampling import Sampler, Split
from actwise.model.devices import ceiling_flops, peak_memory_gb
from actwise.model.spec import WEIGHTS
from actwise.model.stack import Stack
from actwise.model.vocabulary import VocabularySampler
from actwise.recipes.base import Recipe
from actwise.recipes.fitting import fit_compute
from actwise.recipes.scoring import baselines, figures, held_out_batches
from actwise.recipes.step import Method, MicroBatch, Step
from actwise.recipes.stored import read_tensors
from actwise.recipes.supervised import Supervised
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import parse_tokenizer
from actwise.shards.turn import Ints
from actwise.tasks.corpus import Corpus
from actwise.tracking.metrics import Row
from actwise.training import task_scoring
from actwise.training.checkpoints import OPTIMIZER, Checkpoint, Checkpoints
from actwise.training.config import FinetuneConfig
from actwise.training.engine import Engine, Totals
from actwise.training.job import Job, Supervisor, mixture

_STEPS_WORTH_COMPILING = 2000
_SAMPLE_EXAMPLES = 32
_COUNTED_DIALOGS = 100_000


class Worker:
    def __init__(
        self, job: Job, device: torch.device, start: Checkpoint | None, supervisor: Supervisor
    ) -> None:
        self.job, config = job, job.config
        shards = Shards(job.shards, job.spec.acts)
        self.sampler = Sampler(shards, mixture(config))
        self.valid = Split(shards, "valid")
        tokenizer = parse_tokenizer(job.tokenizer)

        torch.manual_seed(config.seed)
        weights, dropout = config.loss.model_dump(), config.dropout or 0.0
        method = Method(weights, dropout, config.gate, config.pseudo_labels_after)
        model: Recipe = config.traits.load()(job.spec, method, tokenizer)
        self.model = model
        folder = start and Checkpoints(job.run).folder(start)
        if folder:
            model.load_state_dict(read_tensors(folder / WEIGHTS))
        else:
            model.start_from(read_tensors(job.backbone_weights))
            if job.spec.has_token_prior:
                model.set_token_prior(self._token_counts)
            model.to(device).prepare(self.sampler.split)
        self.vocabulary = self._vocabulary_sampler(device)
        for module in model.modules():
            if module is model or isinstance(module, Stack):
                module.register_forward_pre_hook(lambda *_: supervisor.alive())
        worth_it = device.type == "cuda" and job.steps >= _STEPS_WORTH_COMPILING and config.zero < 3
        if worth_it if config.compile is None else config.compile:
            model.stack.compile_layers()

        self.compute = fit_compute(model, device, config.precision, config.micro_tokens)
        self.peak_flops = 1e12 * (config.peak_tflops or 0) or ceiling_flops(
            device, self.compute.precision
        )
        self.engine = Engine(model, config, self.compute)
        if start and folder:
            moments = read_tensors(folder / OPTIMIZER)
            self.engine.restore(moments, start.step - start.skipped)

    def steps(self, numbers: Sequence[int]) -> Iterator[Row]:
        """Train, and yield each step's metrics. The next batch is packed during the step."""
        config, engine = self.job.config, self.engine
        with ThreadPoolExecutor(1, initializer=self._use_device) as loader:
            loads = (loader.submit(self._load, step) for step in numbers)
            upcoming = next(loads, None)
            for step in numbers:
                assert upcoming
                began = time.perf_counter()
                loaded = upcoming.result()
                waited = time.perf_counter() - began
                upcoming = next(loads, None)
                batches, found = (
                    self._explore(loaded, step) if self.model.explores else (loaded, {})
                )
                torch.manual_seed(int(mix(step, config.seed, engine.rank)[0]))
                lr = self.learning_rate(step)
                self._sample_vocabulary(step)
                (sums, counts), norms = engine.update(batches, lr)
                seconds = time.perf_counter() - began
                means = {
                    name: float(sums[name]) / counts[name] for name in sums if counts.get(name)
                }
                yield {
                    "step": step,
                    "loss": float(self.model.objective(sums, counts)),
                    **{f"loss/{name}": means.pop(name, 0.0) for name in self.model.losses},
                    **means,
                    **found,
                    **norms,
                    "lr": lr,
                    "examples": counts["examples"],
                    "seconds": seconds,
                    "examples_per_second": counts["examples"] / seconds,
                    "tokens_per_second": counts["tokens"] / seconds,
                    "utilization": counts["flops"] / seconds / self.peak_flops / engine.ranks,
                    "data_wait_seconds": waited,
                    "peak_memory_gb": peak_memory_gb(self.compute.device),
                }

    def learning_rate(self, step: int) -> float:
        """Linear up, then linear down. Neither the first step nor the last is wasted at 0."""
        config = self.job.config
        peak, step, steps = self.job.stage(step)
        warmup = max(1, math.ceil(config.warmup * steps))
        return peak * min(step / warmup, (steps + 1 - step) / (steps + 1 - warmup))

    def validate(self, examples: int) -> dict[str, Any]:
        engine = self.engine
        found = figures(self.model, *self._measure(self.valid, examples))
        found |= baselines(self.model, self.valid, examples)
        if isinstance(config := self.job.config, FinetuneConfig):
            assert isinstance(self.model, Supervised)
            ranks = engine.rank, engine.ranks, engine.gather
            with self.compute.autocast():
                found |= task_scoring.validate(self.model, self._task, examples, config, *ranks)
        return found

    def sample_loss(self) -> float:
        """The objective without dropout, on the same few training examples at every call."""
        examples = min(_SAMPLE_EXAMPLES, self.job.config.valid_examples or _SAMPLE_EXAMPLES)
        return float(self.model.objective(*self._measure(self.sampler.split, examples)))

    def _measure(self, split: Split, examples: int) -> Totals:
        engine = self.engine
        self.model.eval()
        batches = held_out_batches(
            self.model, split, examples, self.compute, engine.rank, engine.ranks
        )
        return engine.measure(list(batches))

    @functools.cached_property
    def _task(self) -> Corpus:
        return Corpus.stored(self.job.shards[0])

    @functools.cached_property
    def _token_counts(self) -> Ints:
        """In a sample of the training dialogs. Markers count as tokens of middling frequency."""
        train, size = self.sampler.split, self.job.spec.shape.vocabulary
        # A task's turns hold its states, which hidden labels must not give away.
        among = (
            train.among & (train.labeled_replies > 0) if self.job.config.is_task else train.among
        )
        counts = np.bincount(train.shards.token_sample(among, _COUNTED_DIALOGS), minlength=size)
        assert self.model.tokenizer
        markers = slice(self.model.tokenizer.get_vocab_size(with_added_tokens=False), None)
        total = counts.sum()
        counts[markers] = np.maximum(counts[markers], total // 1000 + 1)
        counts[self.model.layout.eos] += total // 20 + 1
        return counts

    def _vocabulary_sampler(self, device: torch.device) -> VocabularySampler | None:
        spec, is_sampled = self.job.spec, self.job.config.softmax == "sampled"
        if is_sampled and not spec.outputs and VocabularySampler.pays(spec.shape.vocabulary):
            return VocabularySampler(self._token_counts, device)
        return None

    def _sample_vocabulary(self, step: int) -> None:
        candidates = self.vocabulary.candidates(step) if self.vocabulary else None
        for stack in self.model.children():
            if isinstance(stack, Stack):
                stack.candidates = candidates

    def _load(self, step: int) -> list[Any]:
        """Micro-batches, or the excerpts alone where they must wait for the current weights."""
        split, engine = self.sampler.split, self.engine
        picks = self.sampler.picks(step)
        mine = split.share(picks, engine.rank, engine.ranks, self.sampler.mixture.whole_dialogs)
        excerpts = split.read(mine, step if self.model.views(training=True).selection else None)
        return excerpts if self.model.explores else self._packed(excerpts, step)

    def _explore(self, excerpts: list[Excerpt], step: int) -> tuple[list[MicroBatch], Row]:
        seed = int(mix(step, self.job.config.seed)[0] >> 32)
        with self.compute.autocast():
            excerpts, found = self.model.eval().explore(
                excerpts, Step(step, self.job.progress(step), seed, self.engine.gather)
            )
        return self._packed(excerpts, step), found

    def _packed(self, excerpts: list[Excerpt], step: int) -> list[MicroBatch]:
        return self.model.micro_batches(excerpts, self.compute, progress=self.job.progress(step))

    def _use_device(self) -> None:
        if self.compute.device.type == "cuda":  # Or pinning would open a context on card 0.
            torch.cuda.set_device(self.compute.device)
