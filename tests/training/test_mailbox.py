import errno
from types import SimpleNamespace

import pytest
import torch

from actwise.training.mailbox import Mailbox
from actwise.training.rank import lasting_cause

JOB = SimpleNamespace(run="/the/run")


def test_restarts_are_unlimited_while_checkpoints_come_and_limited_without_them():
    mailbox = Mailbox(most_restarts=2)
    for restarts in range(9):
        assert mailbox.starting() == restarts
        mailbox.saved()
    assert [mailbox.starting(), mailbox.starting()] == [9, 10]
    mailbox.note_error("ValueError('boom')")
    assert mailbox.starting() is None
    assert "boom" in mailbox.failure()


def test_running_out_of_memory_names_the_setting_to_lower():
    with pytest.raises(RuntimeError) as refused:
        torch.empty(2**60, dtype=torch.uint8)
    for error in (refused.value, MemoryError(), torch.OutOfMemoryError("CUDA out of memory.")):
        assert "--micro_tokens" in lasting_cause(error, JOB)


def test_a_full_disk_ends_the_job_and_a_lost_connection_does_not():
    assert "/the/run is full" in lasting_cause(
        OSError(errno.ENOSPC, "No space left on device"), JOB
    )
    assert lasting_cause(ConnectionResetError(), JOB) is None
