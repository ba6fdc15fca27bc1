import errno
from types import SimpleNamespace

import pytest
import torch

from actwise.launch.coordinator import MOST_HALVINGS, Coordinator
from actwise.launch.worker import fatal_cause, is_out_of_memory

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


def test_running_out_of_memory_is_recognised():
    with pytest.raises(RuntimeError) as refused:
        torch.empty(2**60, dtype=torch.uint8)
    errors = refused.value, MemoryError(), torch.OutOfMemoryError("CUDA out of memory.")
    assert all(map(is_out_of_memory, errors)) and not is_out_of_memory(ValueError())


def test_each_attempt_that_runs_out_of_memory_halves_once_until_that_is_hopeless():
    coordinator = Coordinator(most_restarts=0)
    for halvings in range(MOST_HALVINGS + 1):
        assert coordinator.starting() == coordinator.halvings() == halvings
        coordinator.ran_out_of_memory(halvings)
        coordinator.ran_out_of_memory(halvings)
        coordinator.note_error("ConnectionResetError()")
    assert coordinator.starting() is None and "--offload" in coordinator.failure()
    assert all("half as large" in message for message in coordinator.collect())


def test_a_full_disk_ends_the_job_and_a_lost_connection_does_not():
    assert "/the/run is full" in fatal_cause(OSError(errno.ENOSPC, "No space left on device"), JOB)
    assert fatal_cause(ConnectionResetError(), JOB) is None
