"""Score a trained model on held-out dialogs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from actwise.cli.figures import describe, tagger_report, task_report
from actwise.cli.pretrain import OnScreen
from actwise.training.using import EvaluateConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = EvaluateConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.training.evaluate import evaluate

    return evaluate(config, OnScreen(terminal))


def show(figures: dict[str, Any], terminal: Terminal) -> None:
    if "task" in figures:
        terminal.print(task_report(figures))
        if figures["predictions"]:
            terminal.print(f"Predictions: {figures['predictions']}")
        return
    terminal.print(f"{figures['examples']:,} {figures['split']} replies: {describe(figures)}.")
    for name, value in figures.items():
        if name.startswith("act_f1/"):
            terminal.print(f"  {name.removeprefix('act_f1/'):18}{value:.3f}")
    if figures.get("tagger"):
        terminal.print(tagger_report(figures["tagger"]))
