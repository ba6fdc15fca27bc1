"""The settings that name a task and its data, and those that let gold labels into a score."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from actwise.settings import Settings
from actwise.shards.options import IngestOptions
from actwise.tasks.base import task_of

TaskName = Annotated[str, AfterValidator(lambda name: task_of(name) and name)]


class Gold(Settings):
    state: bool = False
    """Use each turn's true state, which scores the policy alone."""
    domain: bool = False
    """Use each turn's true domain, not the one that the changes of state suggest."""
    booking: bool = False
    """Show the model each booking's true result. It must be fine-tuned with this too."""
    history: bool = False
    """Continue from the true earlier turns, not from the model's own."""

    def on(self) -> list[str]:
        return [name for name, value in self if value]


class TaskOptions(IngestOptions):
    title = "tasks"
    task: TaskName | None = None
    """What --data holds: multiwoz, kvret, camrest, or `own` for your dialogs with states."""
    db: str | None = None
    """The entities: MultiWOZ's db folder, or a table for each of your own domains."""
    gold: Gold = Field(default_factory=Gold)
    scorer: Literal["standard", "legacy"] = "standard"
    """MultiWOZ's leaderboard scorer, or that of UBAR's and GALAXY's code. They do not compare."""
