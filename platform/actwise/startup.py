"""Shortens the seconds that importing torch, Ray and DeepSpeed takes."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


def collect_garbage_rarely() -> None:
    """For a process of actwise's own. At Python's threshold of 700 objects, a quarter of the
    imports' time goes to scanning what they have made."""
    gc.set_threshold(50_000)


@contextlib.contextmanager
def long_lived_imports() -> Iterator[None]:
    """What exists after these is never scanned again, which DeepSpeed would ask for repeatedly."""
    collect_garbage_rarely()
    yield
    if not gc.get_freeze_count():  # A sweep's worker comes here for each trial.
        gc.freeze()
        atexit.register(gc.unfreeze)  # Or Triton would list its frozen objects as leaks.
