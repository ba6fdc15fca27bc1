import errno
from types import SimpleNamespace

import pytest
import torch

from actwise.launch.coordinator import Coordinator
from actwise.launch.worker import fatal_cause

JOB = SimpleNamespace(run="/the/run")


def test_restarts_are_unlimited_while_checkpoints_come_and_limited_without_them():
    coordinator = Coordinator(most_restarts=2)
    for restarts in range(9):
        assert coordinator.starting() == restarts
        coordinator.saved()
    assert [coordinator.starting(), coordinator.starting()] == [9, 10]
    coordinator.note_error("ValueError('boom')")
    assert coordinator.starting() is None
    assert "boom" in coordinator.failure()


def test_running_out_of_memory_names_the_setting_to_lower():
    with pytest.raises(RuntimeError) as refused:
        torch.empty(2**60, dtype=torch.uint8)
    for error in (refused.value, MemoryError(), torch.OutOfMemoryError("CUDA out of memory.")):
        assert "--micro_tokens" in fatal_cause(error, JOB)


def test_a_full_disk_ends_the_job_and_a_lost_connection_does_not():
    assert "/the/run is full" in fatal_cause(OSError(errno.ENOSPC, "No space left on device"), JOB)
    assert fatal_cause(ConnectionResetError(), JOB) is None
