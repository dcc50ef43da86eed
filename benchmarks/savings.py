"""Measure the time and memory that skipping and freezing save on full Fashion-MNIST: python benchmarks/savings.py"""

import statistics
import time
import tracemalloc

from fashion import load_fashion_mnist
from peers import build_torch_mlp, get_scaled_arrays, train_with_torch
from timing import print_machine_info, print_timings, time_interleaved

import mltoolkit as mt
from mltoolkit.extensions.skipping.layer_skipper import LayerSkipper

MODEL = mt.mlp(256, 128)
SKIP_RULE = mt.SkipUpdates(rate=0.75)


def benchmark_skipping(data, batch_size, epochs, seed_count):
    baseline_runs = []
    skipping_runs = []
    speedups = []
    for seed in range(seed_count):
        baseline_run = mt.train(MODEL, data, batch_size=batch_size, epochs=epochs, seed=seed)
        skipping_run = mt.train(MODEL, data, skip=SKIP_RULE, batch_size=batch_size, epochs=epochs, seed=seed)
        baseline_runs.append(baseline_run)
        skipping_runs.append(skipping_run)
        speedups.append(baseline_run.history["seconds"].sum() / skipping_run.history["seconds"].sum())
    baseline_accuracy = statistics.mean(run.evaluate()["accuracy"] for run in baseline_runs)
    skipping_accuracy = statistics.mean(run.evaluate()["accuracy"] for run in skipping_runs)
    skipped_fraction = statistics.mean(run.history["skipped"].mean() for run in skipping_runs)
    print(
        f"Batch {batch_size}, {epochs} epochs: {skipped_fraction:.1%} skipped, {statistics.median(speedups):.2f}x, "
        f"{skipping_accuracy:.2%} against {baseline_accuracy:.2%}"
    )


def benchmark_skip_decision(data):
    durations = []
    original_decide = LayerSkipper._decide

    def decide_with_timing(*arguments):
        start_time = time.perf_counter()
        should_update = original_decide(*arguments)
        durations.append(time.perf_counter() - start_time)
        return should_update

    LayerSkipper._decide = decide_with_timing
    run = mt.train(MODEL, data, skip=mt.SkipUpdates(), epochs=2)
    LayerSkipper._decide = original_decide
    print(f"The skip decision takes {sum(durations) / run.history['seconds'].sum():.1%} of a step with SkipUpdates()")


def benchmark_freezing(pretrained, data):
    x, y = get_scaled_arrays(data)

    def run_mltoolkit():
        mt.train(pretrained, data, train_last=1, epochs=20, batch_size=128)

    def run_torch():
        network = build_torch_mlp(784, 256, 128, 10)
        network[:-1].requires_grad_(False)
        train_with_torch(network, x, y, epochs=20, batch_size=128)

    implementations = {"mltoolkit": run_mltoolkit, "PyTorch": run_torch}
    print_timings("train_last=1, batch 128, 20 epochs", time_interleaved(implementations, round_count=3))


def measure_step_memory(pretrained, data):
    x_batch = data.train.x[:128]
    y_batch = data.train.y[:128]
    for train_last in 1, None:
        tracemalloc.start()
        trainer = mt.Trainer(pretrained, data, train_last=train_last, batch_size=128)
        trainer.step(x_batch, y_batch)
        tracemalloc.reset_peak()
        trainer.step(x_batch, y_batch)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        planned_bytes = mt.plan(pretrained, data, train_last=train_last, batch_size=128).total
        print(f"train_last={train_last}: traced {peak_bytes:,} bytes, planned {planned_bytes:,}")


if __name__ == "__main__":
    print_machine_info()
    data = load_fashion_mnist()
    benchmark_skipping(data, batch_size=32, epochs=5, seed_count=5)
    benchmark_skipping(data, batch_size=8, epochs=1, seed_count=3)
    benchmark_skip_decision(data)
    pretrained = mt.train(MODEL, data, epochs=1, batch_size=128).model
    benchmark_freezing(pretrained, data)
    measure_step_memory(pretrained, data)
