"""One job at a time writes a folder. Object stores have no locks, so this is a renewed file."""

import contextlib
import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from actwise.errors import UserError
from actwise.storage import Location

LEASE = ".lease.json"
_RENEW_SECONDS = 2.0
_DEAD_AFTER_SECONDS = 15.0  # Watched on the newcomer's own clock, so clocks need not agree.
_SETTLE_SECONDS = 0.2


@contextlib.contextmanager
def lease(run: Location) -> Iterator[str]:
    """Hold the run, and yield the owner's name for `check_owner`."""
    file, owner = run / LEASE, uuid.uuid4().hex

    def renew() -> None:
        file.write_json({"owner": owner, "host": _host(), "pid": os.getpid(), "at": time.time()})

    def keep() -> None:
        while not released.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):
                if _holder(run).get("owner", owner) != owner:
                    return
                renew()

    if run.is_local:
        with _one_at_a_time(run):
            _wait_until_free(run)
            renew()
    else:
        _wait_until_free(run)
        renew()
        time.sleep(_SETTLE_SECONDS)  # Of two jobs that start together, the later writer wins.
    check_owner(run, owner)
    released = threading.Event()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield owner
    finally:
        released.set()
        keeper.join()
        with contextlib.suppress(OSError):
            if _holder(run).get("owner") == owner:
                file.remove()


def check_owner(run: Location, owner: str) -> None:
    """Called before anything is published, in case this job was taken for dead."""
    if _holder(run).get("owner") != owner:
        raise UserError(f"Another job has taken over {run}, so this one stops.")


@contextlib.contextmanager
def _one_at_a_time(folder: Location) -> Iterator[None]:
    """Locks the folder itself, so that no lock file is left behind."""
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS locks no folders. `check_owner` fences there.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _wait_until_free(run: Location) -> None:
    holder = _holder(run)
    if not holder or (holder["host"] == _host() and not _is_running(holder["pid"])):
        return
    deadline = time.monotonic() + _DEAD_AFTER_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.25)
        if not (latest := _holder(run)):
            return
        if latest != holder:
            raise UserError(
                f"{run} is being written by process {latest['pid']} on {latest['host'][0]}. "
                "Stop that job, or choose another --out."
            )


def _holder(run: Location) -> dict[str, Any]:
    try:
        holder: dict[str, Any] = (run / LEASE).read_json()
    except FileNotFoundError:
        return {}
    return holder


def _host() -> list[Any]:
    """Containers may share a host name without sharing process ids."""
    namespace = Location.of("/proc/self/ns").exists() and os.readlink("/proc/self/ns/pid")  # noqa: PTH115
    return [socket.gethostname(), namespace]


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
