"""A job's latest metrics on Ray's Prometheus endpoint, as `ray_actwise_*{run=...}`."""

import sys
from typing import Any

from actwise.shards.pipeline.jobs import OnProgress
from actwise.tracking.metrics import MetricsRow


class Gauges:
    def __init__(self, run: str) -> None:
        self._run = run
        self._gauges: dict[str, Any] = {}

    def step(self, row: MetricsRow) -> None:
        for key, value in row.items():
            if value is not None and key != "time" and key.count("/") < 2:
                group, _, part = key.partition("/")
                self._set(group, part or "total", value)

    def also(self, on_progress: OnProgress) -> OnProgress:
        """An ingest's progress goes to the gauges as well."""

        def both(stage: str, done: int, total: int) -> None:
            self._set("ingest_jobs_done", stage, done)
            self._set("ingest_jobs", stage, total)
            on_progress(stage, done, total)

        return both

    def _set(self, name: str, part: str, value: float) -> None:
        ray = sys.modules.get("ray")
        if ray is None or not ray.is_initialized():  # A small ingest never starts Ray.
            return
        from ray.util.metrics import Gauge

        if name not in self._gauges:
            self._gauges[name] = Gauge(f"actwise_{name}", name, tag_keys=("run", "part"))
        self._gauges[name].set(value, {"run": self._run, "part": part})
