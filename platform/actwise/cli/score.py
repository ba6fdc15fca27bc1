"""Score anyone's predictions for a task, in the format of MultiWOZ's leaderboard."""

from typing import TYPE_CHECKING, Any

from actwise.cli.reports import task_report
from actwise.training.using import ScoreConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = ScoreConfig
POSITIONAL = "predictions"


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.tasks.predictions import score

    return score(config.predictions, config.data, config.split, config, terminal.say)


def show(report: dict[str, Any], terminal: Terminal) -> None:
    terminal.print(task_report(report))
