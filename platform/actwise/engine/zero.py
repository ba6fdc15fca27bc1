"""The model under DeepSpeed: one update, and its state free of the stage and worker count."""

import contextlib
import itertools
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

from actwise.engine.muon import layer_matrices, muon_update
from actwise.engine.settings import TrainerSettings
from actwise.evaluation.held_out import sum_dicts
from actwise.model.hardware.compute import Compute
from actwise.model.hardware.memory import ZERO_3_WINDOW, Strategy
from actwise.recipes.collator import Collator
from actwise.recipes.step import MicroBatch

_MOMENTS = ("exp_avg", "exp_avg_sq")
_MEMORY = "recipe/"
Totals = tuple[dict[str, Tensor], dict[str, int]]
"""Sums and counts over all ranks."""
Tensors = dict[str, Tensor]


class Engine:
    """Every rank must make the same calls."""

    def __init__(self, collator: Collator, settings: TrainerSettings, strategy: Strategy) -> None:
        self.model, self.compute, self._collator = collator.recipe, collator.compute, collator
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self.stage, self._has_master_copy = strategy.zero, strategy.bf16_weights
        model, self._clip = self.model, settings.clip
        config = self._config = _deepspeed_config(strategy, settings.clip, self.compute)
        # Numbers that the host has go by Gloo, so that exchanging them does not wait for a GPU.
        self._hosts: Any = dist.new_group(backend="gloo") if dist.get_backend() != "gloo" else None
        self.sizes = {name: weight.numel() for name, weight in model.named_parameters()}
        # None of DeepSpeed's own ops is used. Probing them takes seconds, and one would compile.
        deepspeed.ops.__compatible_ops__ = {}
        self._place(torch.bfloat16 if strategy.bf16_weights else torch.float32, config)
        self._trained = {n: w for n, w in model.named_parameters() if w.requires_grad}
        matrices = layer_matrices(model) if settings.optimizer == "muon" else set()
        self._by_muon = {n: w for n, w in self._trained.items() if w in matrices}
        by_adam = [w for n, w in self._trained.items() if n not in self._by_muon]
        groups: list[dict[str, Any]] = [{"params": by_adam}]
        if self._by_muon:  # At a rate of 0, Adam only keeps their momentum.
            groups.append({"params": list(self._by_muon.values()), "lr": 0.0})
        self._decay = settings.weight_decay
        self._adam = torch.optim.AdamW(groups, eps=1e-6, weight_decay=self._decay, fused=True)
        for backbone in model.backbones().values():
            backbone.sparse_gradients = self.stage < 2
            backbone.recomputes = strategy.activation_checkpointing

    def start(self) -> None:
        """Hand the model to DeepSpeed. Until then, passes of it are this rank's own affair."""
        model, config = self.model, self._config
        self._engine, *_ = deepspeed.initialize(model=model, optimizer=self._adam, config=config)
        assert self.compute.device.type == "cpu" or self._engine.device == self.compute.device
        self._engine.enable_backward_allreduce = self.ranks > 1 or self.stage > 0
        if self.stage == 0:
            self._adam.register_step_pre_hook(self._clip_gradients)
        for backbone in model.backbones().values():
            for weight in backbone.shared_weights() if self.stage == 3 else ():
                deepspeed.zero.register_external_parameter(model, weight)
        self._idle = self._collator.idle_batch()

    def _place(self, dtype: torch.dtype, config: Mapping[str, Any]) -> None:
        """Copy the weights out of their mapped files. ZeRO 3 partitions each before the next."""
        model, device = self.model, self.compute.device

        class OneAtATime(nn.Module):
            def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
                for weight in model.parameters():
                    weight.data = weight.data.to(device, dtype, copy=True)
                    yield weight

        if self.stage == 3:
            deepspeed.comm.init_distributed(dist.get_backend())
            deepspeed.zero.Init(OneAtATime(), config_dict_or_path=config, dtype=dtype)
        else:
            list(OneAtATime().parameters())
        model.to(device)

    def start_step(
        self, batches: Sequence[MicroBatch], progress: float = 0.0
    ) -> tuple[dict[str, int], list[MicroBatch]]:
        """The counts over all ranks, and the micro-batches to run."""
        self._engine.train()
        return self._agree_on(batches, progress, in_step=self.stage >= 2)

    @contextlib.contextmanager
    def whole_model(self) -> Iterator[None]:
        """For decoding, where ranks make different numbers of passes. ZeRO 3 gathers all weights,
        and its hooks, which would gather and release them at each pass, are set aside."""
        if self.stage < 3:
            yield
            return
        zero = self._engine.optimizer.parameter_offload
        hooks = [*zero.forward_hooks, *zero.backward_hooks, zero.fwd_pre_hook]
        before = [(table := hook.hooks_dict_ref(), dict(table)) for hook in hooks]
        zero.partition_all_parameters()
        for hook in hooks:
            hook.remove()
        try:
            with deepspeed.zero.GatheredParameters(self.model.parameters()):
                yield
        finally:
            for table, entries in before:
                table.clear()
                table.update(entries)

    def forward(self, batch: MicroBatch) -> dict[str, Tensor]:
        sums: dict[str, Tensor] = self._engine(batch, self.compute.precision)
        return {name: value * 0 for name, value in sums.items()} if batch is self._idle else sums

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed takes the mean over ranks, and the loss is already divided by global counts.
        self._engine.backward(loss * self.ranks)

    def optimizer_step(self, lr: float) -> dict[str, Tensor | float]:
        """Returns the gradient's norms. If `grad_norm` is not finite, nothing changed."""
        if self.stage < 2:
            self._complete_gradients()
        watched = self.model.watched() if self.stage < 2 else {}  # Later stages partition them.
        norms = {f"grad_norm/{name}": self._norm(part) for name, part in watched.items()}
        self._adam.param_groups[0]["lr"] = lr
        skipped = self._engine.skipped_steps
        self._engine.step()
        norm = self._engine.get_global_grad_norm() if self.stage else self._grad_norm
        if self._engine.skipped_steps > skipped:
            return {"grad_norm": math.nan, **norms}
        self._muon_step(lr if self.stage else lr * norm.isfinite())
        return {"grad_norm": norm, **norms}

    @torch.no_grad()
    def _muon_step(self, lr: Tensor | float) -> None:
        """Every rank updates each matrix whole, so that partitions cannot matter."""
        if self._by_muon and self.stage in (1, 2):  # DeepSpeed links only one group's moments.
            self._engine.optimizer._relink_hp_params_optimizer_state()
        for name, weight in self._by_muon.items():
            master, momentum = itertools.islice(self._whole(name), 2)
            moved = master - lr * (muon_update(momentum) + self._decay * master)
            if self.stage:
                self._set_state(weight, None, moved)
            with deepspeed.zero.GatheredParameters(weight, modifier_rank=0):
                weight.copy_(moved)

    @torch.no_grad()
    def measure(self, batches: Sequence[MicroBatch]) -> Totals:
        self._engine.eval()
        counts, padded = self._agree_on(batches, 0.0, in_step=self.stage == 3)
        return self.sum_over_ranks(sum_dicts(map(self.forward, padded))), counts

    def max_over_ranks(self, *values: float) -> list[float]:
        return [max(column) for column in zip(*self._from_each_rank(values))]

    def barrier(self) -> None:
        self._from_each_rank([0])

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value."""
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value, self._hosts)
        return values

    def state(self, names: Sequence[str], keep: bool) -> tuple[Tensors, Tensors]:
        """Whole copies of these weights and of their Adam moments, on the ranks that `keep`."""
        weights: Tensors = {}
        moments: Tensors = {}
        for name in names:
            is_live = self.stage == 0 or name not in self._trained  # ZeRO's getters make copies.
            copies = [t.detach().to("cpu", copy=is_live) for t in self._whole(name) if keep]
            weights |= dict(zip([name], copies))
            moments |= {f"{name}/{key}": copy for key, copy in zip(_MOMENTS, copies[1:])}
        return weights, moments

    def other_state(self) -> tuple[Tensors, Tensors]:
        """What the model's file and the optimiser's hold beside those. All ranks have the same."""
        weights = dict(self.model.named_parameters(remove_duplicate=False))
        fixed = {
            name: t.cpu() for name, t in self.model.state_dict().items() if name not in weights
        }
        return fixed, {_MEMORY + name: t for name, t in self.model.memory().items()}

    def restore(
        self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor], steps: int
    ) -> None:
        """Set the optimiser's state. The model's own was set before DeepSpeed partitioned it."""
        # Adam and ZeRO allocate their state in the first step, so take one that changes nothing.
        counts, (idle,) = self.start_step([])
        self.backward(self.model.objective(self.forward(idle), counts))
        self.optimizer_step(lr=0.0)
        for name, weight in self._trained.items():
            for key in _MOMENTS:
                self._set_state(weight, key, moments[f"{name}/{key}"])
            if self._has_master_copy:  # DeepSpeed made it from the rounded weights.
                self._set_state(weight, None, weights[name])
        for state in self._adam.state.values():
            state["step"].fill_(steps)
        own = (name for name in moments if name.startswith(_MEMORY))
        self.model.remember({name.removeprefix(_MEMORY): moments[name] for name in own})

    def close(self) -> None:
        self._engine.destroy()
        if self._hosts:
            dist.destroy_process_group(self._hosts)

    def _complete_gradients(self) -> None:
        """Every rank must reduce the same dense tensors, whichever parts its batch has run."""
        for weight in self._trained.values():
            gradient = weight.grad
            weight.grad = torch.zeros_like(weight) if gradient is None else gradient.to_dense()

    def _norm(self, part: nn.Module) -> Tensor:
        gradients = [weight.grad for weight in part.parameters() if weight.grad is not None]
        if self.ranks > 1:  # DeepSpeed reduces them only within its step.
            gradients = [torch.cat([gradient.flatten() for gradient in gradients]) / self.ranks]
            dist.all_reduce(gradients[0])
        return nn.utils.get_total_norm([gradient.float() for gradient in gradients])

    def _whole(self, name: str) -> Iterator[Tensor]:
        """A weight, and then its moments if it is trained."""
        weight = self.model.get_parameter(name)
        if not weight.requires_grad:
            with deepspeed.zero.GatheredParameters(weight):
                yield weight
        elif self.stage == 0:
            yield from (weight, *(self._adam.state[weight][key] for key in _MOMENTS))
        else:
            yield zero_state.safe_get_full_fp32_param(weight)
            yield from (zero_state.safe_get_full_optimizer_state(weight, key) for key in _MOMENTS)

    def _set_state(self, weight: nn.Parameter, key: str | None, whole: Tensor) -> None:
        """Set a moment, or without a `key` the master copy."""
        if self.stage == 0:
            self._adam.state[weight][key].copy_(whole)
        elif self.stage < 3:
            zero_state.safe_set_full_optimizer_state(weight, whole, key)
        else:  # DeepSpeed's setter for whole tensors fails where ranks do not divide their size.
            size = -(-whole.numel() // self.ranks)
            part = whole.flatten()[self.rank * size :][:size].float()
            zero_state.safe_set_local_optimizer_state(
                weight, F.pad(part, (0, size - len(part))), key
            )

    def _agree_on(
        self, batches: Sequence[MicroBatch], progress: float, in_step: bool
    ) -> tuple[dict[str, int], list[MicroBatch]]:
        """Global counts, and the batches, padded with idle ones if all ranks must run as many."""
        own: Counter[str] = Counter()
        for batch in batches:
            own.update(batch.counts)
        names = [*self._idle.counts, "flops"]
        lengths, *columns = zip(*self._from_each_rank([len(batches), *(own[n] for n in names)]))
        if idle := max(1, int(max(lengths)) if in_step else len(batches)) - len(batches):
            self._idle = self._collator.idle_batch(progress)
        counts = {name: int(sum(column)) for name, column in zip(names, columns)}
        return counts, [*batches, *[self._idle] * idle]

    def _from_each_rank(self, values: Sequence[float]) -> list[list[float]]:
        if self.ranks == 1:
            return [list(values)]
        own = torch.tensor(values, dtype=torch.float64)
        table = [torch.empty_like(own) for _ in range(self.ranks)]
        dist.all_gather(table, own, self._hosts)
        rows: list[list[float]] = torch.stack(table).tolist()
        return rows

    def sum_over_ranks(self, sums: Mapping[str, Tensor]) -> dict[str, Tensor]:
        flat = torch.cat([value.flatten() for value in sums.values()])
        if self.ranks > 1:
            dist.all_reduce(flat)
        parts = flat.cpu().split([value.numel() for value in sums.values()])
        return {name: part.view_as(value) for (name, value), part in zip(sums.items(), parts)}

    def _clip_gradients(self, adam: Any, *_: Any) -> None:
        """Without ZeRO, DeepSpeed would clip each weight by itself and apply a step that is not
        finite. Fused Adam skips one when it has this flag."""
        self._grad_norm = nn.utils.clip_grad_norm_(self._trained.values(), self._clip, foreach=True)
        adam.found_inf = (~self._grad_norm.isfinite()).float()


def _deepspeed_config(strategy: Strategy, clip: float, compute: Compute) -> dict[str, Any]:
    bucket = 1 << 24  # The default of 5e8 allocates 2 GB whatever the model's size.
    is_bf16_gpu = compute.device.type == "cuda" and compute.precision == "bf16"
    return {
        "communication_data_type": "bf16" if is_bf16_gpu else None,
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # The number of micro-batches varies by step.
        "gradient_clipping": clip if strategy.zero else 0.0,
        "bf16": {"enabled": strategy.bf16_weights, "check_grad_overflow": True},
        "zero_force_ds_cpu_optimizer": False,  # PyTorch's fused AdamW needs no compiler.
        "zero_optimization": {
            "stage": strategy.zero,
            "offload_optimizer": {"device": "cpu" if strategy.offload else "none"},
            "overlap_comm": False,  # With torch.compile it has given NaN (DeepSpeed issue 8061).
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            # By default ZeRO 3 keeps a billion weights gathered, and updates as many at once.
            "stage3_max_live_parameters": ZERO_3_WINDOW,
            "stage3_max_reuse_distance": ZERO_3_WINDOW,
            "sub_group_size": ZERO_3_WINDOW,
        },
        "timers": {"throughput": {"enabled": False}},  # They synchronise the device.
    }
