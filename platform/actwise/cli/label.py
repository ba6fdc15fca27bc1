"""Add a fine-tuned model's states and acts to your dialogs, marked as model-labelled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from actwise.cli.pretrain import OnScreen
from actwise.training.using import LabelConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = LabelConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.training.labelling import label

    return label(config, OnScreen(terminal))


def show(result: dict[str, Any], terminal: Terminal) -> None:
    counts = f"{result['dialogs']:,} dialogs, {result['model_labelled']:,} of them model-labelled"
    terminal.print(f"Wrote {counts}, to {result['out']}.")
    if not result["reads_replies"]:
        terminal.print("A model from `--recipe jsa` would label better: it also reads the replies.")
