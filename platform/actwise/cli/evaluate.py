"""Score a trained model on held-out dialogs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from actwise.cli.figures import describe
from actwise.training.config import EvaluateConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = EvaluateConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.training.evaluate import evaluate

    return evaluate(config)


def show(figures: dict[str, Any], terminal: Terminal) -> None:
    terminal.print(f"{figures['examples']:,} {figures['split']} replies: {describe(figures)}.")
    for name, value in figures.items():
        if name.startswith("act_f1/"):
            terminal.print(f"  {name.removeprefix('act_f1/'):18}{value:.3f}")
