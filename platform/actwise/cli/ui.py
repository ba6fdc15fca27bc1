"""Open MLflow on the runs that were started from this folder."""

from __future__ import annotations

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
    """Open the store that this finished run was logged to."""
    port: Annotated[int, Field(gt=0, lt=65536)] = 5000
    """The port to listen on, on loopback."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.storage import Location
    from actwise.tracking.client import tracking_uri
    from actwise.training.run import SUMMARY

    uri = tracking_uri()
    if config.run:
        uri = (Location.of(config.run) / SUMMARY).read_json()["mlflow_uri"]
    if uri.startswith("http"):
        return {"url": redact(uri)}
    if uri.startswith("sqlite:///") and not Location.of(uri.removeprefix("sqlite:///")).exists():
        raise UserError(f"There are no runs in {uri}. Start `actwise ui` where you ran the jobs.")
    if _listens(config.port):
        raise UserError(f"Port {config.port} is in use. Choose another with --port.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--workers", "1"]
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # It would start several more processes.
        "MLFLOW_BACKEND_STORE_URI": uri,
    }
    url = f"http://{_HOST}:{config.port}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = subprocess.Popen(
        [*command, "--port", str(config.port)], env=os.environ | environment, start_new_session=True
    )
    try:
        while server.poll() is None and not _listens(config.port):
            time.sleep(0.2)
        if server.poll() is None:
            terminal.say(f"MLflow is at {url}. Press Ctrl-C to stop it.")
        raise RuntimeError(f"The MLflow server ended with status {server.wait()}.")
    except KeyboardInterrupt:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    return {}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    if result:
        terminal.print(f"The runs are on the MLflow server at {result['url']}")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
