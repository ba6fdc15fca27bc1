"""Try several settings, and report which is best. Run the same command again to resume."""

import shlex
from typing import TYPE_CHECKING, Any

from actwise.cli.pretrain import OnScreen
from actwise.sweeps.config import SweepConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = SweepConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.sweeps.sweep import sweep

    return sweep(config, OnScreen(terminal))


def show(summary: dict[str, Any], terminal: Terminal) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in summary["trials"].items() if count)
    terminal.print(f"\nTrials: {counts}.")
    for verdict in summary["verdicts"]:
        terminal.print(verdict)
    terminal.print(f"\nReport: {summary['run']}/report.html")
    if summary["best"] is not None:
        best = shlex.quote(summary["run"] + "/best.yaml")
        terminal.print(f"Next:   actwise {summary['command']} --config {best}")
