"""Open MLflow on the runs that were started from this folder."""

import os
import signal
import socket
import subprocess
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from actwise.errors import UserError
from actwise.redaction import redact
from actwise.settings import Settings

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

_HOST = "127.0.0.1"


class Config(Settings):
    run: str | None = None
    """Open this run's or sweep's page."""
    port: Annotated[int, Field(gt=0, lt=65536)] = 5000
    """The port to listen on, on loopback."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.tracking.browsing import page_of

    uri, page = page_of(*_recorded(config.run))
    if uri.startswith("http"):
        return {"url": redact(uri.rstrip("/")) + page}
    if _listens(config.port):
        raise UserError(f"Port {config.port} is in use. Choose another with --port.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--workers", "1"]
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # It would start several more processes.
        "MLFLOW_BACKEND_STORE_URI": uri,
    }
    url = f"http://{_HOST}:{config.port}{page}"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    server = subprocess.Popen(
        [*command, "--port", str(config.port)], env=os.environ | environment, start_new_session=True
    )
    try:
        while server.poll() is None and not _listens(config.port):
            time.sleep(0.2)
        if server.poll() is None:
            terminal.say(f"MLflow is at {url}\nPress Ctrl-C to stop it.")
        raise RuntimeError(f"The MLflow server ended with status {server.wait()}.")
    except KeyboardInterrupt:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    return {}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    if result:
        terminal.print(f"The runs are on the MLflow server at {result['url']}")


def _recorded(run: str | None) -> tuple[str | None, str | None]:
    """The store that a run was logged to, if it has finished, and its identity there."""
    from actwise.storage import Location
    from actwise.sweeps.folder import RECORD as SWEEP_RECORD
    from actwise.training.run import RECORD, SUMMARY

    if run is None:
        return None, None
    summary, *records = (Location.of(run) / name for name in (SUMMARY, RECORD, SWEEP_RECORD))
    if not (record := next((file for file in records if file.exists()), None)):
        raise UserError(f"--run {run} holds no run or sweep.")
    uri = summary.read_json().get("mlflow_uri") if summary.exists() else None
    return uri, record.read_json()["identity"]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
