"""A calm screen: messages and one progress bar, with the libraries' chatter sent to a log."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from actwise.errors import Interrupted, UserError
from actwise.redaction import printable, redact
from actwise.storage import Location

_SECONDS_BETWEEN_LINES = 15  # Where the screen is a file or a job log, which has no bar.
_SECONDS_BETWEEN_SAVES = 60
_LOG_BYTES = 8 << 20


class Terminal:
    """While entered, whatever else the process prints is kept for the log."""

    def __init__(self, wants_json: bool = False) -> None:
        self._wants_json = wants_json

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._output = self._exits.enter_context(os.fdopen(os.dup(1), "w", errors="replace"))
        screen = self._exits.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
        self._console = Console(file=screen, markup=False, highlight=False, soft_wrap=True)
        self._chatter = self._exits.enter_context(tempfile.TemporaryFile("a+b"))
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            self._exits.callback(os.close, original)
            self._exits.callback(os.dup2, original, descriptor)
            os.dup2(self._chatter.fileno(), descriptor)
        os.environ.setdefault("RAY_LOG_TO_DRIVER", "1")
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeRemainingColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=600,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task: TaskID | None = None
        self._log: Location | None = None
        self._earlier_log = b""
        self._printed_at = self._saved_at = time.monotonic()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._save_log()
        unexpected = isinstance(error, Exception) and not isinstance(
            error, UserError | OSError | Interrupted
        )
        if unexpected and self._log is None:
            self.say(self._read_chatter()[-4000:])
        self._exits.close()

    def log_to(self, log: Location) -> None:
        self._log = log
        self._earlier_log = log.read() if log.exists() else b""

    def say(self, text: str) -> None:
        """A message during the job, on standard error."""
        self._console.print(printable(redact(text)))
        os.write(self._chatter.fileno(), f"{text}\n".encode(errors="replace"))

    def print(self, text: str = "") -> None:
        """A line of the result, on standard output."""
        print(printable(text))

    def ask(self, prompt: str) -> str | None:
        """A line of standard input, or None at its end."""
        if sys.stdin.isatty():
            self._console.print(prompt, end="")
        return sys.stdin.readline() or None

    def answer(self, text: str) -> None:
        """A part of the result that cannot wait for the job's end."""
        if self._wants_json:
            self.say(text)
        else:
            print(printable(text), file=self._output, flush=True)

    def progress(self, label: str, done: float, total: float | None, detail: str = "") -> None:
        if self._task is None:
            if self._console.is_terminal:
                self._exits.enter_context(self._bar)
            self._task = self._bar.add_task(label, total=total, completed=int(done), detail=detail)
        elif self._bar.tasks[0].total != total:
            self._bar.reset(self._task, total=total, completed=int(done))
        self._bar.update(self._task, description=label, completed=done, detail=detail)
        now = time.monotonic()
        if not self._console.is_terminal and now - self._printed_at > _SECONDS_BETWEEN_LINES:
            self._printed_at = now
            left = TimeRemainingColumn().render(self._bar.tasks[0])
            self._console.print(printable(f"{label}  {left} left  {detail}"))
        if now - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save_log()

    def _read_chatter(self) -> str:
        descriptor = self._chatter.fileno()
        start = max(0, os.fstat(descriptor).st_size - _LOG_BYTES)
        return redact(os.pread(descriptor, _LOG_BYTES, start).decode(errors="replace"))

    def _save_log(self) -> None:
        self._saved_at = time.monotonic()
        if self._log is not None:
            with suppress(OSError):  # A full disk must not hide the job's own message.
                self._log.write((self._earlier_log + self._read_chatter().encode())[-_LOG_BYTES:])
