"""`metrics.jsonl`: one line for each step. It is the record; MLflow only mirrors it."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actwise.storage import Location

METRICS = "metrics.jsonl"
MetricsRow = dict[str, Any]


class MetricsWriter:
    """Appends to a local file. An object store cannot append, so it gets whole copies."""

    def __init__(self, run: Location, resumed_step: int) -> None:
        self._file = run / METRICS
        lines = self._file.read().split(b"\n")[:-1] if self._file.exists() else []
        kept = b"".join(line + b"\n" for line in lines[:resumed_step])
        self._file.write(kept)  # A new file: a dead job's worker may still hold the old one.
        self._local = Path(self._file.path).open("ab", 0) if run.is_local else None  # noqa: SIM115
        self._content = bytearray(b"" if run.is_local else kept)
        self._upload_at = 0.0

    def write(self, row: Mapping[str, float | None]) -> None:
        finite = {k: v if v is not None and math.isfinite(v) else None for k, v in row.items()}
        line = json.dumps(finite).encode() + b"\n"
        if self._local is None:
            self._content += line
            if time.monotonic() > self._upload_at:
                self.flush()
            return
        while line:  # A disk that is filling up takes part of a line before it refuses.
            line = line[self._local.write(line) :]

    def flush(self) -> None:
        if self._local is not None:
            os.fsync(self._local.fileno())
            return
        start = time.monotonic()
        self._file.write(bytes(self._content))
        self._upload_at = start + max(5, 200 * (time.monotonic() - start))  # 0.5% of the time.

    def close(self) -> None:
        if self._local is not None:
            self._local.close()


class MetricsReader:
    """Follows the file as it grows, and starts again when a restarted worker has cut it back."""

    def __init__(self, run: Location) -> None:
        self._file = run / METRICS
        self._last_line = b""
        self._last_line_at = 0

    def new_rows(self) -> list[MetricsRow]:
        if not self._file.exists():
            return []
        content = self._file.read(self._last_line_at)
        if not content.startswith(self._last_line):
            self._last_line, self._last_line_at = b"", 0
            content = self._file.read()
        lines = content[len(self._last_line) :].split(b"\n")[:-1]
        if lines:
            self._last_line_at += len(self._last_line) + sum(len(line) + 1 for line in lines[:-1])
            self._last_line = lines[-1] + b"\n"
        return [json.loads(line) for line in lines]
