"""What the driver and the workers tell each other. It lives with the driver, not on disk,
so it still works when the disk is full and it ends when the driver does."""


class Coordinator:
    def __init__(self, most_restarts: int) -> None:
        self._most_restarts = most_restarts
        self._messages: list[str] = []
        self._starts = self._starts_since_saving = 0
        self._stop = False
        self._last_error = "a worker died or hung"
        self._failure: str | None = None

    def starting(self) -> int | None:
        """Count a start of the workers. Returns the restarts so far, or None to give up."""
        if self._starts_since_saving > self._most_restarts:
            self.fail(
                f"Training failed {self._starts_since_saving} times without reaching a checkpoint, "
                f"last because {self._last_error}. If memory ran out, lower --micro_tokens. "
                "The run's log.txt has the details; run the same command again to resume."
            )
        if self._failure or self._stop:
            return None
        if self._starts:
            self.say(f"Restarting the workers, because {self._last_error}.")
            self._last_error = "a worker died or hung"
        self._starts += 1
        self._starts_since_saving += 1
        return self._starts - 1

    def saved(self) -> None:
        self._starts_since_saving = 1

    def note_error(self, error: str) -> None:
        self._last_error = f"of {error}"

    def fail(self, message: str) -> None:
        """End the job: restarting would not help. The first cause is the one reported."""
        self._failure = self._failure or message

    def failure(self) -> str | None:
        return self._failure

    def say(self, text: str) -> None:
        self._messages.append(text)

    def collect(self) -> list[str]:
        messages, self._messages = self._messages, []
        return messages

    def stop(self) -> bool:
        """Ask the workers to save and stop. False if they have not started yet."""
        self._stop = True
        return self._starts > 0

    def stop_requested(self) -> bool:
        return self._stop
