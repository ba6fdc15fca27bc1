"""The model under DeepSpeed: one update, and its state free of the stage and worker count."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from deepspeed import utils as zero_state
from torch import Tensor, nn

from actwise.engine.settings import TrainerSettings
from actwise.evaluation.held_out import sum_dicts
from actwise.model.compute import Compute
from actwise.recipes.base import Recipe
from actwise.recipes.step import MicroBatch

_MOMENTS = ("exp_avg", "exp_avg_sq")
_MEMORY = "recipe/"
Totals = tuple[dict[str, Tensor], dict[str, int]]
"""Sums and counts over all ranks."""


class Engine:
    """Every rank must make the same calls. Weights stay fp32; bf16 is the model's autocast."""

    def __init__(
        self, model: Recipe, config: TrainerSettings, compute: Compute, idle: MicroBatch
    ) -> None:
        self.model, self.compute = model, compute
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        # One worker has nothing to partition, and ZeRO would only copy its gradients about.
        self.stage = config.zero if self.ranks > 1 else 0
        self._idle = idle
        self._adam = torch.optim.AdamW(
            model.parameters(),
            eps=1e-6,
            weight_decay=config.weight_decay,
            fused=True,
        )
        # Disable DeepSpeed's shared-memory op: it compiles for a minute, and Gloo does its work.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self._engine, *_ = deepspeed.initialize(
            model=model, optimizer=self._adam, config=_settings(self.stage, config.clip)
        )
        assert compute.device.type == "cpu" or self._engine.device == compute.device
        self._engine.enable_backward_allreduce = self.ranks > 1
        if self.stage == 0:
            self._adam.register_step_pre_hook(self._skip_if_not_finite)
        if self.stage == 3:  # The vocabulary head reads this table outside its own module.
            deepspeed.zero.register_external_parameter(model, model.stack.tokens.weight)

    def start_step(self, batches: Sequence[MicroBatch]) -> tuple[dict[str, int], list[MicroBatch]]:
        """The counts over all ranks, and the micro-batches to run."""
        self._engine.train()
        return self._agree_on(batches, in_step=self.stage >= 2)

    def forward(self, batch: MicroBatch) -> dict[str, Tensor]:
        sums: dict[str, Tensor] = self._engine(batch, self.compute.precision)
        return {name: value * 0 for name, value in sums.items()} if batch is self._idle else sums

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed takes the mean over ranks, and the loss is already divided by global counts.
        self._engine.backward(loss * self.ranks)

    def optimizer_step(self, lr: float) -> dict[str, float]:
        """Returns the gradient's norms. If `grad_norm` is not finite, nothing changed."""
        if self.stage < 2:
            self._complete_gradients()
        watched = self.model.watched()
        norms = {f"grad_norm/{name}": self._norm(part) for name, part in watched.items()}
        for group in self._adam.param_groups:
            group["lr"] = lr
        skipped = self._engine.skipped_steps
        self._engine.step()
        applied = self._engine.skipped_steps == skipped
        norm = float(self._engine.get_global_grad_norm()) if applied else math.nan
        return {"grad_norm": norm, **norms}

    @torch.no_grad()
    def measure(self, batches: Sequence[MicroBatch]) -> Totals:
        self._engine.eval()
        counts, padded = self._agree_on(batches, in_step=self.stage == 3)
        return self.sum_over_ranks(sum_dicts(map(self.forward, padded))), counts

    def max_over_ranks(self, *values: float) -> list[float]:
        return [max(column) for column in zip(*self._from_each_rank(values))]

    def barrier(self) -> None:
        self._from_each_rank([0])

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value."""
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value)
        return values

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Copies of the whole weights and Adam moments on rank 0, and nothing on the others."""
        weights: dict[str, Tensor] = {}
        moments: dict[str, Tensor] = {}
        for name, weight in self.model.named_parameters():
            whole, *rest = (t.detach() for t in self._whole(weight))
            if self.rank == 0:
                weights[name] = whole.to("cpu", copy=True)
                moments |= {f"{name}/{k}": t.to("cpu", copy=True) for k, t in zip(_MOMENTS, rest)}
        trained = dict(self.model.named_parameters())
        fixed = {name: t for name, t in self.model.state_dict().items() if name not in trained}
        weights |= {name: tensor.cpu() for name, tensor in fixed.items()}
        return weights, moments | {_MEMORY + k: t for k, t in self.model.memory().items()}

    def restore(self, moments: Mapping[str, Tensor], steps: int) -> None:
        """Set Adam's state. The weights were set before DeepSpeed partitioned them."""
        # Adam and ZeRO allocate their state in the first step, so take one that changes nothing.
        counts, (idle,) = self.start_step([])
        self.backward(self.model.objective(self.forward(idle), counts))
        self.optimizer_step(lr=0.0)
        for name, weight in self.model.named_parameters():
            for key in _MOMENTS:
                self._set_moment(weight, key, moments[f"{name}/{key}"].to(self.compute.device))
        for state in self._adam.state.values():
            state["step"].fill_(steps)
        own = (name for name in moments if name.startswith(_MEMORY))
        self.model.remember({name.removeprefix(_MEMORY): moments[name] for name in own})

    def close(self) -> None:
        self._engine.destroy()

    def _complete_gradients(self) -> None:
        """Every rank must reduce the same dense tensors, whichever parts its batch has run."""
        for weight in self.model.parameters():
            gradient = weight.grad
            weight.grad = torch.zeros_like(weight) if gradient is None else gradient.to_dense()

    def _norm(self, part: nn.Module) -> float:
        gradients = [weight.grad for weight in part.parameters() if weight.grad is not None]
        if self.ranks > 1:  # DeepSpeed reduces them only within its step.
            gradients = [torch.cat([gradient.flatten() for gradient in gradients]) / self.ranks]
            dist.all_reduce(gradients[0])
        return float(nn.utils.get_total_norm(gradients))

    def _whole(self, weight: nn.Parameter) -> Iterator[Tensor]:
        if self.stage == 0:
            yield from (weight, *(self._adam.state[weight][key] for key in _MOMENTS))
            return
        yield zero_state.safe_get_full_fp32_param(weight)
        for key in _MOMENTS:
            yield zero_state.safe_get_full_optimizer_state(weight, key)

    def _set_moment(self, weight: nn.Parameter, key: str, whole: Tensor) -> None:
        if self.stage == 0:
            self._adam.state[weight][key].copy_(whole)
        elif self.stage < 3:
            zero_state.safe_set_full_optimizer_state(weight, whole, key)
        else:  # DeepSpeed's setter for whole tensors fails where ranks do not divide their size.
            parts = F.pad(whole.flatten(), (0, -whole.numel() % self.ranks)).view(self.ranks, -1)
            zero_state.safe_set_local_optimizer_state(weight, parts[self.rank], key)

    def _agree_on(
        self, batches: Sequence[MicroBatch], in_step: bool
    ) -> tuple[dict[str, int], list[MicroBatch]]:
        """Global counts, and the batches, padded with idle ones if all ranks must run as many."""
        own: Counter[str] = Counter()
        for batch in batches:
            own.update(batch.counts)
        names = [*self._idle.counts, "flops"]
        lengths, *columns = zip(*self._from_each_rank([len(batches), *(own[n] for n in names)]))
        idle = max(1, int(max(lengths)) if in_step else len(batches)) - len(batches)
        counts = {name: int(sum(column)) for name, column in zip(names, columns)}
        return counts, [*batches, *[self._idle] * idle]

    def _from_each_rank(self, values: Sequence[float]) -> list[list[float]]:
        if self.ranks == 1:
            return [list(values)]
        own = torch.tensor(values, dtype=torch.float64, device=self.compute.device)
        table = [torch.empty_like(own) for _ in range(self.ranks)]
        dist.all_gather(table, own)
        rows: list[list[float]] = torch.stack(table).tolist()
        return rows

    def sum_over_ranks(self, sums: Mapping[str, Tensor]) -> dict[str, Tensor]:
        flat = torch.cat([value.flatten() for value in sums.values()])
        if self.ranks > 1:
            dist.all_reduce(flat)
        parts = flat.cpu().split([value.numel() for value in sums.values()])
        return {name: part.view_as(value) for (name, value), part in zip(sums.items(), parts)}

    def _skip_if_not_finite(self, adam: Any, *_: Any) -> None:
        """ZeRO skips such a step by itself. Without it, fused Adam does when it has this flag."""
        adam.found_inf = (~self._engine.get_global_grad_norm().isfinite()).float().squeeze()


def _settings(stage: int, clip: float) -> dict[str, Any]:
    bucket = 1 << 24  # The default of 5e8 allocates 2 GB whatever the model's size.
    return {
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # The number of micro-batches varies by step.
        "gradient_clipping": clip,
        "zero_optimization": {
            "stage": stage,
            "overlap_comm": False,  # With torch.compile it has given NaN (DeepSpeed issue 8061).
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
        },
        "timers": {"throughput": {"enabled": False}},  # They synchronise the device.
    }
