"""Time several implementations of one workload, and print their time ratios."""

import os
import platform
import statistics
import time

import numpy as np


def time_interleaved(implementations, round_count=5, pause_seconds=0.3, warm_up=True):
    """Return the median seconds of each function in ``implementations``, after an optional warm-up round.

    Each round calls every function once. The pause before each call lets the thread pools become idle.
    """
    durations = {name: [] for name in implementations}
    for _ in range(round_count + warm_up):
        for name, function in implementations.items():
            time.sleep(pause_seconds)
            start_time = time.perf_counter()
            function()
            durations[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in durations.items()}


def print_timings(workload, seconds_by_name):
    """Print mltoolkit's time, then each other implementation's time and its ratio to mltoolkit's."""
    mltoolkit_seconds = seconds_by_name["mltoolkit"]
    peer_timings = []
    for name, seconds in seconds_by_name.items():
        if name != "mltoolkit":
            peer_timings.append(f"{name} {seconds:.4g} s ({seconds / mltoolkit_seconds:.2f}x)")
    print(f"{workload}: mltoolkit {mltoolkit_seconds:.4g} s; {', '.join(peer_timings)}", flush=True)


def print_machine_info():
    kernel = os.environ.get("OPENBLAS_CORETYPE", "native")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, numpy {np.__version__}, {kernel} BLAS kernel")
