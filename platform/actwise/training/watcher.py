"""How a caller follows a job."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actwise.storage import Location
    from actwise.tracking.metrics import MetricsRow


class Watcher:
    """Hears of a job's progress. Override what you need."""

    def say(self, text: str) -> None:
        """A message for the user."""

    def log_to(self, log: Location) -> None:
        """Where the libraries' output belongs."""

    def ingesting(self, stage: str, done: int, total: int) -> None:
        """Progress of the ingest of a source."""

    def trials(self, done: int, total: int) -> None:
        """Progress of a sweep."""

    def step(self, row: MetricsRow, steps: int) -> None:
        """A new line of `metrics.jsonl`."""
