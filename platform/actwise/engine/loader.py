"""Makes each step's micro-batches ahead of the step."""

import copy
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from actwise.batches.layouts import Example
from actwise.batches.sampling import Sampler
from actwise.model.hardware.devices import to_device
from actwise.recipes.collator import Collator
from actwise.recipes.step import MicroBatch

_MOST_PROCESSES = 12


class Loaded(NamedTuple):
    batches: list[MicroBatch]
    examples: list[Example]
    """For a recipe that explores: its batches depend on weights that the last step is changing."""


@dataclass
class Loader(Dataset[Loaded]):
    sampler: Sampler
    collator: Collator
    progress: Callable[[int], float]
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, step: int) -> Loaded:
        """This rank's share of the step's batch, which depends on the seed and the step alone."""
        sampler, recipe = self.sampler, self.collator.recipe
        whole_dialogs, selects = sampler.mixture.whole_dialogs, recipe.views(True).selection
        mine = sampler.split.share(sampler.picks(step), self.rank, self.ranks, whole_dialogs)
        examples = sampler.split.read(mine, step if selects else None)
        if recipe.explores:
            return Loaded([], examples)
        return Loaded(self.collator.micro_batches(examples, progress=self.progress(step)), [])

    def ahead(self, steps: Sequence[int], processes: int | None = None) -> Generator[Loaded]:
        """A thread has the next step on the device while this one runs."""
        device = self.collator.compute.device
        loads = self._loads(steps, _spare_cores(device) if processes is None else processes)

        def fetch() -> Loaded:
            if device.type == "cuda":  # Or pinning memory would open a context on GPU 0.
                torch.cuda.set_device(device)
            batches, examples = next(loads)
            return Loaded([to_device(batch, device) for batch in batches], examples)

        with ThreadPoolExecutor(1) as thread:
            fetches = (thread.submit(fetch) for _ in steps)
            upcoming = next(fetches, None)
            while fetching := upcoming:
                upcoming = next(fetches, None)
                yield fetching.result()

    def _loads(self, steps: Sequence[int], processes: int) -> Iterator[Loaded]:
        if not processes:
            return map(self.__getitem__, steps)
        without_weights = replace(self, collator=copy.copy(self.collator))
        loader = DataLoader(
            without_weights,
            batch_size=None,
            sampler=steps,
            num_workers=min(processes, len(steps)),
            collate_fn=lambda loaded: loaded,
            multiprocessing_context="fork",  # The shards are mapped files.
            generator=torch.Generator(),  # It draws a seed, which must not move dropout's.
        )
        return iter(loader)


def _spare_cores(device: torch.device) -> int:
    """A GPU outruns one core's collation several times. A CPU needs its cores for the step."""
    if device.type == "cpu":
        return 0
    return min(len(os.sched_getaffinity(0)) // torch.cuda.device_count() - 1, _MOST_PROCESSES)
