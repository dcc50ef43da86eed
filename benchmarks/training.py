"""Time multilayer perceptrons against PyTorch, scikit-learn and JAX: python benchmarks/training.py"""

import numpy as np
from fashion import load_fashion_mnist
from peers import build_jax_sweep, build_torch_mlp, get_scaled_arrays, train_with_sklearn, train_with_torch
from timing import print_machine_info, print_timings, time_interleaved

import mltoolkit as mt


def benchmark_mlp(name, data, hidden_sizes, epochs, batch_size, round_count=5):
    x, y = get_scaled_arrays(data)
    layer_sizes = (x.shape[1], *hidden_sizes, data.targets.output_dim)

    def run_mltoolkit():
        mt.train(mt.mlp(*hidden_sizes), data, epochs=epochs, batch_size=batch_size, progress=False)

    implementations = {
        "mltoolkit": run_mltoolkit,
        "PyTorch": lambda: train_with_torch(build_torch_mlp(*layer_sizes), x, y, epochs, batch_size),
        "scikit-learn": lambda: train_with_sklearn(hidden_sizes, x, y, epochs, batch_size),
    }
    workload = f"{name}, {hidden_sizes}, batch {batch_size}, {epochs} epochs"
    print_timings(workload, time_interleaved(implementations, round_count))


def benchmark_sweep(data):
    """Time 60 runs: 6 learning rates with 10 seeds each."""
    import jax

    x, y = get_scaled_arrays(data)
    width = 32
    epochs = 50
    batch_size = 32
    seed_count = 10
    learning_rates = np.geomspace(1e-4, 3e-2, 6)
    run_learning_rates = np.repeat(learning_rates, seed_count)
    run_compiled_jax = build_jax_sweep(width, x, y, epochs, batch_size, learning_rates, seed_count)

    def run_mltoolkit():
        result = mt.compare(mt.mlp(width), data, lr=learning_rates, seeds=seed_count, epochs=epochs, progress=False)
        return result.summary  # computed on first access, so it is part of the measured time

    def run_torch():
        for lr in run_learning_rates:
            train_with_torch(build_torch_mlp(x.shape[1], width, 1), x, y, epochs, batch_size, lr)

    def run_sklearn():
        for lr in run_learning_rates:
            train_with_sklearn((width,), x, y, epochs, batch_size, lr)

    def compile_and_run_jax():
        jax.clear_caches()
        build_jax_sweep(width, x, y, epochs, batch_size, learning_rates, seed_count)()

    implementations = {
        "mltoolkit": run_mltoolkit,
        "PyTorch": run_torch,
        "scikit-learn": run_sklearn,
        "JAX including compilation": compile_and_run_jax,
    }
    workload = f"{len(run_learning_rates)} runs on Boston, ({width},), {epochs} epochs"
    print_timings(workload, time_interleaved(implementations, round_count=3))
    print_timings(workload, time_interleaved({"mltoolkit": run_mltoolkit, "compiled JAX": run_compiled_jax}))


if __name__ == "__main__":
    print_machine_info()
    boston = mt.load_dataset("boston")
    benchmark_mlp("Boston", boston, (64, 64), epochs=100, batch_size=32)
    benchmark_mlp("digits", mt.load_dataset("digits"), (128,), epochs=30, batch_size=32)
    benchmark_sweep(boston)
    benchmark_mlp("Fashion-MNIST", load_fashion_mnist(), (256, 128), epochs=3, batch_size=128, round_count=3)
