"""Measure the peak resident memory of entire processes, on Linux: python benchmarks/memory.py"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

PRINT_PEAK_KIBIBYTES = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"


def measure_peak_memory(workload, code):
    """Run ``code`` in a new interpreter, and print its peak resident memory and its duration."""
    script = f"import mltoolkit as mt\n{code}\n{PRINT_PEAK_KIBIBYTES}"
    start_time = time.perf_counter()
    peak_kibibytes = int(subprocess.check_output([sys.executable, "-c", script]))
    seconds = time.perf_counter() - start_time
    print(f"{workload}: {peak_kibibytes * 1024 / 1e6:.0f} MB, {seconds:.1f} s", flush=True)


def measure_training():
    for width, swap in (1, None), (3500, None), (3500, "mt.Swap('20MB')"):
        code = f"mt.train(mt.mlp({width}, {width}), mt.load_dataset('digits'), max_steps=8, swap={swap})"
        measure_peak_memory(f"mlp({width}, {width}), 8 steps, swap={swap}", code)


def measure_generation():
    for swap in None, "mt.Swap('25MB')":
        measure_peak_memory(f"GPT-2, 40 tokens, swap={swap}", f"mt.load_gpt2(swap={swap}).generate('The sea', 40)")


def measure_large_table():
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        values = np.random.RandomState(0).standard_normal((1_000_000, 50)).round(4)
        pd.DataFrame(values).add_prefix("x").to_csv(file.name, index=False)
        read_code = f"import pandas; pandas.read_csv({file.name!r})"
        train_code = f"mt.train(mt.mlp(32), mt.read_table({file.name!r}, 'x0'), epochs=1)"
        measure_peak_memory("1,000,000 × 50 table, read_csv only", read_code)
        measure_peak_memory("1,000,000 × 50 table, read_table and train", train_code)


if __name__ == "__main__":
    measure_training()
    measure_generation()
    measure_large_table()
