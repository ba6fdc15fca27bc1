"""Low-rank adapters: PEFT adds them, and they are merged into stored weights."""

import dataclasses
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from actwise.model.spec import ModelSpec

_SCALE = 2
"""LoRA's alpha over its rank."""
_BASE, _A, _B = ".base_layer.weight", ".lora_A.default.weight", ".lora_B.default.weight"
_OFFSETS = ".marker_offsets"


def add_adapters(model: nn.Module, rank: int) -> None:
    """To every linear layer. All other weights are frozen."""
    import peft

    is_transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    config = peft.LoraConfig(
        r=rank, lora_alpha=_SCALE * rank, target_modules="all-linear", fan_in_fan_out=is_transposed
    )
    peft.inject_adapter_in_model(config, model)


def plain_name(name: str) -> str:
    """The name that a weight has in a model without adapters."""
    return name.replace(".base_layer.", ".")


def is_adapter(name: str) -> bool:
    return name.endswith((_A, _B, _OFFSETS))


def with_offsets(table: Tensor, offsets: Tensor) -> Tensor:
    """A frozen table, with what was learnt for the markers at its end."""
    first = len(table) - len(offsets)
    return torch.cat([table[:first], table[first:] + offsets.to(table.dtype)])


def without_adapters(spec: ModelSpec) -> ModelSpec:
    return dataclasses.replace(spec, config=dataclasses.replace(spec.config, lora_rank=None))


def merged(
    stored: Mapping[str, Tensor], spec: ModelSpec, dtype: torch.dtype = torch.float32
) -> Iterator[tuple[str, Tensor]]:
    """A recipe's weights as they are under `without_adapters(spec)`, made one at a time."""
    tables = [f"stack.{spec.config.table_name}", "stack.lm_head"]
    backbones = [name.removesuffix(".slot") for name in stored if name.endswith(".slot")]
    named = dict(stored)
    for backbone in backbones:  # A second adapter's frozen weights are stored as the first's.
        for name in (name for name in stored if name.startswith("stack.")):
            named.setdefault(backbone + name.removeprefix("stack"), stored[name])
    for name, tensor in named.items():
        backbone, _, within = name.partition(".")
        if name.endswith(_BASE):
            layer = name.removesuffix(_BASE)
            change = named[layer + _B].float() @ named[layer + _A].float()
            tensor = tensor + _SCALE * (change.T if ".c_" in layer else change)  # GPT-2's Conv1D.
        elif f"stack.{within}" in tables and backbone + _OFFSETS in named:
            offsets = named[backbone + _OFFSETS][tables.index(f"stack.{within}")]
            tensor = with_offsets(tensor.float(), offsets)
        if not is_adapter(name):
            yield plain_name(name), tensor.to(dtype) if backbone in backbones else tensor
