"""Score a trained model on held-out dialogs."""

from typing import TYPE_CHECKING, Any

from actwise.cli.pretrain import OnScreen
from actwise.cli.reports import tagger_report, task_report
from actwise.evaluation.metrics import describe
from actwise.training.using import EvaluateConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = EvaluateConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.training.evaluate import evaluate

    return evaluate(config, OnScreen(terminal))


def show(metrics: dict[str, Any], terminal: Terminal) -> None:
    if "task" in metrics:
        terminal.print(task_report(metrics))
        if metrics["predictions"]:
            terminal.print(f"Predictions: {metrics['predictions']}")
        return
    terminal.print(f"{metrics['examples']:,} {metrics['split']} replies: {describe(metrics)}.")
    for name, value in metrics.items():
        if name.startswith("act_f1/"):
            terminal.print(f"  {name.removeprefix('act_f1/'):18}{value:.3f}")
    if metrics.get("tagger"):
        terminal.print(tagger_report(metrics["tagger"]))
