"""`ray start --head --block` for local.sh: on loopback, and asking nothing of the outside."""

import os
import sys
from pathlib import Path
from unittest import mock

os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Read when Ray is imported.
os.environ.setdefault("RAY_worker_niceness", "0")  # See actwise/cluster.py.
os.environ.setdefault("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "0")  # No other node can take over.

from ray._private import services, utils
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.scripts.scripts import start

state, *flags = sys.argv[1:]
start_api_server, write_ray_address = services.start_api_server, utils.write_ray_address


def start_quiet_api_server(*args, **kwargs):
    """The server asks the cloud metadata addresses where it is, unless its home folder has a
    bootstrap file. So it alone gets a home of its own."""
    Path(state, "ray_bootstrap_config.yaml").write_text("{}")
    token = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
    with mock.patch.dict(os.environ, HOME=state, RAY_AUTH_TOKEN_PATH=token):
        return start_api_server(*args, **kwargs)


def write_address(address, *args):
    """Clients read the head's address from a file, and put the machine's outward address in the
    place of a plain 127.0.0.1."""
    write_ray_address(address.replace("127.0.0.1:", "[::ffff:127.0.0.1]:"), *args)


ensure_token_if_auth_enabled()  # `ray job submit` finds it where Ray keeps it.
services.start_api_server = start_quiet_api_server
utils.write_ray_address = write_address
agent = "--dashboard-agent-listen-port=0"  # Another Ray on this machine may have the usual one.
start(["--head", "--block", "--disable-usage-stats", "--dashboard-host=127.0.0.1", agent, *flags])
