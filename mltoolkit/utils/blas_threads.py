"""Limits on the number of threads that numpy's BLAS uses for matrix products.

threadpoolctl controls OpenBLAS, MKL and BLIS, but not Apple's Accelerate, which numpy uses on macOS 14 and later.
Accelerate reads VECLIB_MAXIMUM_THREADS once, at startup. From macOS 15 it also has a single-threaded mode.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np

ACCELERATE_VARIABLE = "VECLIB_MAXIMUM_THREADS"
ACCELERATE_STARTUP_LIMIT = os.environ.get(ACCELERATE_VARIABLE, "")
ACCELERATE_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
BLAS_THREADING_SINGLE_THREADED = 1


@cache
def _get_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _load_accelerate() -> Any:
    """The Accelerate library if it is numpy's BLAS, otherwise None."""
    if np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"] == "accelerate":
        return ctypes.CDLL(ACCELERATE_PATH)
    return None


def _is_controllable() -> bool:
    """Whether threadpoolctl controls numpy's BLAS. Under Accelerate, any pool that it finds is another package's."""
    return _load_accelerate() is None and len(_get_controller().lib_controllers) > 0


def _has_single_threaded_mode() -> bool:
    return hasattr(_load_accelerate(), "BLASSetThreading")


@contextmanager
def _use_single_threaded_mode() -> Iterator[None]:
    accelerate = _load_accelerate()
    previous_mode = accelerate.BLASGetThreading()
    if accelerate.BLASSetThreading(BLAS_THREADING_SINGLE_THREADED) != 0:
        raise ValueError("threads=1 cannot be applied: Accelerate rejected single-threaded mode. Pass threads=None.")
    try:
        yield
    finally:
        accelerate.BLASSetThreading(previous_mode)


def get_blas_thread_count() -> int:
    """The maximum number of threads that a matrix product uses, outside `limit_blas_threads`."""
    if _is_controllable():
        return int(max(pool["num_threads"] for pool in _get_controller().info()))
    has_startup_limit = ACCELERATE_STARTUP_LIMIT.isdecimal() and int(ACCELERATE_STARTUP_LIMIT) > 0
    if _load_accelerate() is not None and has_startup_limit:
        return int(ACCELERATE_STARTUP_LIMIT)
    return os.cpu_count() or 1


def get_cores_per_worker(worker_count: int) -> int:
    """The number of cores for each of `worker_count` workers on this machine."""
    return max(1, (os.cpu_count() or 1) // worker_count)


def get_supported_limit(threads: int) -> int:
    """The largest limit up to `threads` that `limit_blas_threads` accepts, or else the current thread count."""
    if _is_controllable() or get_blas_thread_count() <= threads:
        return threads
    if _has_single_threaded_mode():
        return 1
    return get_blas_thread_count()


def limit_blas_threads(threads: int | None) -> AbstractContextManager[Any]:
    """A context in which matrix products use at most `threads` threads. Raises ValueError if the BLAS cannot comply."""
    if threads is None:
        return nullcontext()
    if _is_controllable():
        return _get_controller().limit(limits=threads)
    if get_blas_thread_count() <= threads:
        return nullcontext()
    if threads == 1 and _has_single_threaded_mode():
        return _use_single_threaded_mode()
    if _load_accelerate() is None:
        raise ValueError(f"threads={threads} cannot be applied: numpy's BLAS has no thread control. Pass threads=None.")
    raise ValueError(
        f"threads={threads} cannot be applied: numpy uses Apple's Accelerate, whose thread count is fixed at startup. "
        f"Set {ACCELERATE_VARIABLE}={threads} before starting Python, or pass threads=None."
    )
