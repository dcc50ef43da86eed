"""The training time of an epoch, without the time that the caller spends between steps."""

import time


class Stopwatch:
    """It runs inside a ``with`` block."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds
        self._start_time: float | None = None

    def __enter__(self) -> None:
        self._start_time = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self._seconds = self.get_seconds()
        self._start_time = None

    def get_seconds(self) -> float:
        if self._start_time is None:
            return self._seconds
        return self._seconds + time.perf_counter() - self._start_time

    def reset(self) -> float:
        """Return the seconds so far, and count from 0."""
        seconds = self.get_seconds()
        self._seconds -= seconds
        return seconds
