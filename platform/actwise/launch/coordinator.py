"""What the driver and the workers tell each other. It lives with the driver, not on disk,
so it still works when the disk is full and it ends when the driver does."""

_UNKNOWN_CAUSE = "a worker died or hung"
MOST_HALVINGS = 5
OUT_OF_MEMORY = (
    f"A worker ran out of memory, even with 1/{2**MOST_HALVINGS} of the micro-batch. Try "
    "--activation_checkpointing, --lora or --offload, or more workers with --zero 3."
)


class Coordinator:
    def __init__(self, most_restarts: int) -> None:
        self._most_restarts = most_restarts
        self._messages: list[str] = []
        self._starts = self._starts_since_saving = 0
        self._halvings = 0
        self._stop = False
        self._last_error = _UNKNOWN_CAUSE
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
            self._last_error = _UNKNOWN_CAUSE
        self._starts += 1
        self._starts_since_saving += 1
        return self._starts - 1

    def halvings(self) -> int:
        return self._halvings

    def ran_out_of_memory(self, halvings: int) -> None:
        """Several ranks may report the same attempt, which had so many `halvings`."""
        if halvings == MOST_HALVINGS:
            self.fail(OUT_OF_MEMORY)
        elif halvings == self._halvings:
            self._halvings += 1
            self._starts_since_saving -= 1
            self._last_error = "one ran out of memory. The micro-batch is now half as large"

    def saved(self) -> None:
        self._starts_since_saving = 1

    def note_error(self, error: str) -> None:
        """The first error is the cause. The other ranks then fail for want of that one."""
        if self._last_error == _UNKNOWN_CAUSE:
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
