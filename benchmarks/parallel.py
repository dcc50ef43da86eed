"""Time two MPI workers and each exchange, and estimate the scaling to more workers: python benchmarks/parallel.py"""

import math
import statistics

from fashion import load_fashion_mnist
from timing import print_machine_info

import mltoolkit as mt

# Assumed, not measured: 10 Gbit/s Ethernet.
LATENCY_SECONDS = 50e-6
BANDWIDTH_BYTES_PER_SECOND = 1.25e9

MLP = mt.mlp(256, 128)
EXCHANGE_SETTINGS = {
    "AllReduce": {},
    "OneBit": {"exchange": mt.OneBit()},
    "BlockMomentum": {"exchange": mt.BlockMomentum()},
    "AllReduce, skipping 75%": {"skip": mt.SkipUpdates(rate=0.75)},
}


def measure_step_seconds(model, data, **settings):
    """Return the seconds per step from ``run.seconds``, which excludes the workers' startup."""
    run = mt.train(model, data, threads=1, progress=False, **settings)
    return run.seconds / run.steps


def estimate_network_seconds(worker_count, message_bytes, uses_all_gather):
    """With k workers, a ring all-reduce transfers 2·(k − 1)/k messages, and an all-gather k − 1 messages."""
    transferred_bytes = (worker_count - 1) * message_bytes
    if not uses_all_gather:
        transferred_bytes *= 2 / worker_count
    return 2 * math.log2(worker_count) * LATENCY_SECONDS + transferred_bytes / BANDWIDTH_BYTES_PER_SECOND


def benchmark_two_workers(data):
    durations = {1: [], 2: []}  # worker count → seconds per step
    for _ in range(5):
        for worker_count, seconds in durations.items():
            seconds.append(measure_step_seconds(mt.cnn(), data, batch_size=128, epochs=1, workers=worker_count))
    one_worker_seconds = statistics.median(durations[1])
    two_worker_seconds = statistics.median(durations[2])
    print(
        f"Small CNN, batch 128: {1e3 * one_worker_seconds:.2f} ms per step on one worker, "
        f"{1e3 * two_worker_seconds:.2f} on two ({one_worker_seconds / two_worker_seconds:.2f}x)"
    )


def benchmark_exchanges(data):
    """Print each exchange's cost and accuracy. Return exchange name → bytes sent per step."""
    bytes_per_step = {}
    for name, settings in EXCHANGE_SETTINGS.items():
        runs = [mt.train(MLP, data, batch_size=128, epochs=6, workers=2, seed=seed, **settings) for seed in range(3)]
        bytes_per_step[name] = runs[0].bytes_sent / runs[0].steps
        accuracy = statistics.mean(run.evaluate()["accuracy"] for run in runs)
        step_seconds = statistics.median(run.seconds / run.steps for run in runs)
        print(
            f"MLP, {name}: {bytes_per_step[name]:,.0f} bytes and {1e3 * step_seconds:.2f} ms per step, "
            f"accuracy {accuracy:.2%}"
        )
    return bytes_per_step


def estimate_scaling(data, bytes_per_step):
    print("Estimated ms per step for the MLP at batch 2,048: workers, compute, with AllReduce, with OneBit")
    for worker_count in 1, 2, 4, 8, 16, 32, 64:
        compute_seconds = measure_step_seconds(MLP, data, batch_size=2048 // worker_count, epochs=3)
        durations = [compute_seconds]
        for name, uses_all_gather in ("AllReduce", False), ("OneBit", True):
            network_seconds = estimate_network_seconds(worker_count, bytes_per_step[name], uses_all_gather)
            durations.append(compute_seconds + network_seconds)
        cells = " | ".join(f"{1e3 * seconds:.1f}" for seconds in durations)
        print(f"| {worker_count} | {cells} |")


if __name__ == "__main__":
    print_machine_info()
    data = load_fashion_mnist(validation=0)
    benchmark_two_workers(data)
    bytes_per_step = benchmark_exchanges(data)
    estimate_scaling(data, bytes_per_step)
