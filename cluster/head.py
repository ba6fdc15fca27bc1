"""`ray start --head --block` for local.sh: on loopback, and asking nothing of the outside."""

import os
import sys

os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Read when Ray is imported.
os.environ.setdefault("RAY_worker_niceness", "0")  # See actwise/cluster.py.
os.environ.setdefault("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "0")  # No other node can take over.

from ray.scripts.scripts import start

from actwise.ray_internals import start_local_head

state, *flags = sys.argv[1:]
flags += ["--head", "--block", "--disable-usage-stats", "--dashboard-host=127.0.0.1"]
flags += ["--dashboard-agent-listen-port=0"]  # Another Ray on this machine may have the usual one.
start_local_head(lambda: start(flags), state)
