"""Tries the fast kernels on a real micro-batch, before a run relies on them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.model.hardware.compute import Compute
from actwise.model.hardware.devices import now
from actwise.model.hardware.kernels import PLAIN, Kernels
from actwise.recipes.base import Recipe
from actwise.recipes.step import MicroBatch

_LEAST_COSINE, _MOST_ERROR = 0.98, 0.02
_SAMPLED_PER_WEIGHT = 1024


class Trial(NamedTuple):
    loss: float
    gradient: Tensor
    """A sample of each weight's."""
    seconds: float

    def agrees_with(self, other: Trial) -> bool:
        cosine = F.cosine_similarity(self.gradient, other.gradient, 0)
        sizes = (self.loss, other.loss), (self.gradient.norm(), other.gradient.norm())
        return bool(cosine > _LEAST_COSINE) and all(abs(a - b) <= _MOST_ERROR * b for a, b in sizes)


def choose_kernels(
    model: Recipe,
    batch: MicroBatch,
    compute: Compute,
    is_worth_compiling: Callable[[float], bool],
    gather: Callable[[Any], list[Any]],
    say: Callable[[str], None],
) -> Kernels:
    """The first fast path that agrees with the plain one on every rank, and is faster.

    `is_worth_compiling` gets the seconds that the plain path takes for the micro-batch.
    """
    plain = try_kernels(model, batch, compute, PLAIN)
    if not any(gather(is_worth_compiling(plain.seconds))):
        return PLAIN
    torch.compiler.reset()  # An earlier run of this process may have used up the recompilations.
    for kernels in fast_paths(model):
        say(f"Trying {kernels}.")
        try:
            fast = try_kernels(model, batch, compute, kernels)
            fault = None if fast.agrees_with(plain) else "its gradient is not the plain path's"
            seconds = fast.seconds
        except RuntimeError as error:  # Such as a machine without a compiler.
            fault, seconds = str(error).partition("\n")[0], plain.seconds
        faults, times, plain_times = zip(*gather((fault, seconds, plain.seconds)))
        speed_up = max(plain_times) / max(times)
        if not any(faults) and speed_up > 1:
            say(f"Using {kernels}: the same gradient, {speed_up:.1f}x as fast as the plain path.")
            return kernels
        say(f"Not using {kernels}: {next(filter(None, faults), 'it is no faster')}.")
    return PLAIN


def fast_paths(model: Recipe) -> list[Kernels]:
    """Fastest first. Each takes about half a minute to compile."""
    flex = [Kernels(True, True), Kernels(True, False)] if model.stack.can_flex else []
    return [*flex, Kernels(False, True)]


def try_kernels(model: Recipe, batch: MicroBatch, compute: Compute, kernels: Kernels) -> Trial:
    """Two passes with the same dropout. The first compiles, and the second is timed."""
    model.train().use_kernels(kernels)
    for _ in range(2):
        torch.manual_seed(0)
        with _sampled_gradients(model) as samples:
            start = now(compute.device)
            loss = model.objective(model(batch, compute.precision), batch.counts)
            loss.backward()
            seconds = now(compute.device) - start
    return Trial(loss.item(), torch.cat([samples[name] for name in sorted(samples)]), seconds)


@contextlib.contextmanager
def _sampled_gradients(model: Recipe) -> Iterator[dict[str, Tensor]]:
    """Each gradient is freed as soon as it is complete, since ZeRO 2 has no room for all."""
    names = {weight: name for name, weight in model.named_parameters() if weight.requires_grad}
    samples: dict[str, Tensor] = {}

    def sample(weight: Any) -> None:
        stride = weight.numel() // _SAMPLED_PER_WEIGHT | 1
        samples[names[weight]] = (
            weight.grad.to_dense().flatten()[::stride].to(torch.float32, copy=True)
        )
        weight.grad = None

    with contextlib.ExitStack() as hooks:
        for weight in names:
            hooks.enter_context(weight.register_post_accumulate_grad_hook(sample))
        yield samples
