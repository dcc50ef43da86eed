"""Mutual exclusion between processes that rename files onto one path."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_INTERVAL_SECONDS = 0.005
STALE_TIMEOUT_SECONDS = 20.0  # a lock covers a few renames, so a holder that takes this long was killed


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold a lock file beside ``path``. Exclusive creation is atomic also on file systems without ``flock``."""
    lock_file = path.with_name(f".{path.name[:100]}.lock")
    deadline = time.monotonic() + STALE_TIMEOUT_SECONDS
    while True:
        try:
            lock_file.touch(exist_ok=False)
            break
        except FileExistsError:
            time.sleep(POLL_INTERVAL_SECONDS)
        if time.monotonic() > deadline:
            lock_file.unlink(missing_ok=True)
            deadline = time.monotonic() + STALE_TIMEOUT_SECONDS
    try:
        yield
    finally:
        lock_file.unlink(missing_ok=True)
