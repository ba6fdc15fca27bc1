"""Pre-train a dialog model. Run the same command again to resume."""

import shlex
from typing import TYPE_CHECKING, Any

from actwise.evaluation.metrics import describe
from actwise.training.config import PretrainConfig
from actwise.training.watcher import Watcher

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal
    from actwise.storage import Location

Config = PretrainConfig


class OnScreen(Watcher):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def say(self, text: str) -> None:
        self._terminal.say(text)

    def log_to(self, log: Location) -> None:
        self._terminal.log_to(log)

    def ingesting(self, stage: str, done: int, total: int) -> None:
        self._terminal.progress(stage, done, total)

    def trials(self, done: int, total: int) -> None:
        self._terminal.progress(f"{done}/{total} trials", done, total)

    def step(self, row: dict[str, Any], steps: int) -> None:
        losses = "  ".join(
            f"{name.removeprefix('loss/')} {value:.2f}"
            for name, value in row.items()
            if name.startswith("loss/") and value
        )
        self._terminal.progress(f"step {row['step']:,}/{steps:,}", row["step"], steps, losses)


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.training.pretrain import pretrain

    return pretrain(config, OnScreen(terminal))


def _memory_plan(summary: dict[str, Any]) -> str:
    switches = ("bf16_weights", "activation_checkpointing", "offload")
    flags = [f"--{name} {summary[name]}" for name in ("zero", "micro_tokens")]
    flags += [f"--{name}" for name in switches if summary[name]]
    return (
        f"{summary['trained_parameters']:,} of {summary['parameters']:,} parameters are trained, "
        f"with {' '.join(flags)}. A full micro-batch needs an estimated "
        f"{summary['estimated_memory_gb']:.1f} of {summary['device_memory_gb']:.0f} GB."
    )


def show(summary: dict[str, Any], terminal: Terminal) -> None:
    speed = (
        f"{summary['examples_per_second']:,.1f} examples/s in {summary['precision']}, "
        f"{summary['utilization']:.0%} utilisation, {summary['peak_memory_gb']:.1f} GB a worker"
    )
    if summary.get("dry_run"):
        terminal.print(f"The settings and data are in order: {speed}.")
        terminal.print(f"{summary['steps']:,} steps will take about {summary['hours']:.2f} hours.")
        terminal.print(_memory_plan(summary))
        return
    terminal.print(f"\nTrained {summary['steps']:,} steps: {speed}.")
    if summary["skipped_steps"]:
        terminal.print(f"{summary['skipped_steps']} steps were skipped as not finite.")
    if summary.get("cut_turns"):
        terminal.print(
            f"{summary['cut_turns']:,} of {summary['training_turns']:,} turns were cut at "
            f"--max_turn_tokens {summary['max_turn_tokens']}, among them "
            f"{summary['cut_replies']:,} of {summary['training_replies']:,} replies."
        )
    if cut := summary.get("cut_system_prompts"):
        terminal.print(f"{cut:,} system prompts were cut at a quarter of the backbone's positions.")
    terminal.print(f"Best model, at step {summary['best_step']:,}: {describe(summary, 'valid/')}.")
    for sample in summary["samples"]:
        acts = f"  [{', '.join(sample['acts'])}]" if sample["acts"] else ""
        terminal.print(f"\n  > {sample['prompt']}\n  < {sample['reply']}{acts}")
    terminal.print(f"\nNext:  actwise evaluate --model {shlex.quote(summary['run'])}")
    terminal.print(f"       actwise chat --model {shlex.quote(summary['run'])}")
    local = summary["mlflow_uri"].startswith("sqlite:")
    terminal.print(f"       {'actwise ui' if local else summary['mlflow_uri']}")
