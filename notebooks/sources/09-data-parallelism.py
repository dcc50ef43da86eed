# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 9. Data parallelism, and the cost of communication
#
# **Goals.** Split a batch among workers, compare three ways to reduce their communication, and estimate when more workers stop helping.
#
# Each worker has a copy of the model, and computes the gradient $g_k$ on its *shard*: $n_k$ of the batch's $n$ rows. An *all-reduce* gives every
# worker the weighted sum, which is the gradient of the whole batch:
#
# $$g = \sum_k \frac{n_k}{n}\, g_k$$
#
# `workers=2` starts two processes that communicate through MPI, the Message Passing Interface. It needs the `mpi` extra, without
# which `optional` prints a message and returns `None`. The exercises need no extra.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise, optional

plt.style.use("tableau-colorblind10")
data, model = mt.load_dataset("fashion_mnist"), mt.mlp(256, 128)
settings = {"batch_size": 128, "progress": False}

serial_run = mt.train(model, data, max_steps=20, **settings)
parallel_run = optional(lambda: mt.train(model, data, max_steps=20, workers=2, **settings))
if parallel_run:
    print(f"test loss on one worker:  {serial_run.evaluate()['loss']:.4f}")
    print(f"test loss on two workers: {parallel_run.evaluate()['loss']:.4f}")


# %% [markdown]
# ### Exercise 1
#
# Return the gradient of the entire batch. `gradients` is a list with one array for each worker: the mean over its shard.
# `row_counts` lists the sizes of the shards, which differ.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def combine_gradients(gradients, row_counts):
    ### BEGIN SOLUTION
    return np.average(gradients, axis=0, weights=row_counts)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(9, 1, combine_gradients)
### BEGIN HIDDEN TESTS
assert check_exercise(9, 1, combine_gradients, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Reducing communication
#
# The exact exchange sends four bytes for every weight, in every step. There are three ways to send less.
#
# - **One bit.** Send only each number's sign, and two means for each column. The quantization error, or *residual*, is
#   added to the next gradient.
# - **Block momentum.** Let each worker take eight steps alone, and then average the weight changes and apply them with momentum.
# - **Skipping.** A layer that skips its update (lab 6) sends nothing.

# %%
variants = {
    "exact": {},
    "one bit": {"exchange": mt.OneBit()},
    "block momentum": {"exchange": mt.BlockMomentum(steps=8)},
    "skipping 75%": {"skip": mt.SkipUpdates(rate=0.75)},
}
if parallel_run:
    for name, options in variants.items():
        run = mt.train(model, data, workers=2, epochs=10, **settings, **options)
        step_bytes = run.bytes_sent / run.steps
        print(f"{name:15} {step_bytes / 1e3:4.0f} KB a step, test accuracy {run.evaluate()['accuracy']:.3f}")
        sent_megabytes = step_bytes * run.history["step"] / 1e6
        plt.semilogx(sent_megabytes, run.history["val_accuracy"], "o-", markersize=3, label=name)
    plt.gca().set(xlabel="sent by each worker (MB)", ylabel="validation accuracy")
    plt.legend(loc="lower right")
else:
    print("This section is skipped, because MPI is unavailable.")


# %% [markdown]
# One bit sends nearly 30 times fewer bytes than the exact exchange, for about the same accuracy.
#
# ### Exercise 2
#
# Write one-bit quantization for one column. Let $x = \text{gradient} + \text{residual}$. In `quantized`, each negative element of $x$
# is replaced by the mean of the negative elements, and each other element by the mean of the others. Return `quantized` and the
# new residual, $x - \text{quantized}$. Assume that $x$ has both signs, and do not modify the arguments.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def quantize_column(gradient, residual):
    ### BEGIN SOLUTION
    x = gradient + residual
    quantized = np.where(x < 0, x[x < 0].mean(), x[x >= 0].mean())
    return quantized, x - quantized
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(9, 2, quantize_column)
### BEGIN HIDDEN TESTS
assert check_exercise(9, 2, quantize_column, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## When do more workers stop helping?
#
# With $k$ workers the computation time falls, and the communication time rises. In a *ring all-reduce*, each worker sends
# $2(k - 1)$ messages to the next one, each with $1/k$ of the gradient. *Latency* is the fixed time for each message, and
# *bandwidth* is in bytes per second:
#
# $$t(k) = \frac{t_\text{compute}}{k} + 2(k - 1) \cdot \text{latency} + \frac{2(k - 1)}{k} \cdot \frac{\text{bytes}}{\text{bandwidth}}$$
#
# This is an estimate, for a step of 20 ms with our model's 940 KB, and a latency of 50 µs.

# %%
def estimate_step_seconds(k, bandwidth):
    return 0.020 / k + 2 * (k - 1) * 50e-6 + 2 * (k - 1) / k * 940e3 / bandwidth


worker_counts = np.arange(1, 65)
for name, bandwidth in {"1 Gbit/s": 1.25e8, "10 Gbit/s": 1.25e9, "100 Gbit/s": 1.25e10}.items():
    plt.plot(worker_counts, 0.020 / estimate_step_seconds(worker_counts, bandwidth), label=name)
plt.gca().set(xlabel="workers", ylabel="estimated speed-up")
plt.legend();

# %% [markdown]
# On the slowest network, no number of workers is even a third faster than one.
#
# ### Exercise 3
#
# `step_seconds[i]` is the duration of a step with `worker_counts[i]` workers. Both are arrays. Return the fastest number of workers.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def find_fastest_worker_count(worker_counts, step_seconds):
    ### BEGIN SOLUTION
    return worker_counts[step_seconds.argmin()]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_3_solved = check_exercise(9, 3, find_fastest_worker_count)
### BEGIN HIDDEN TESTS
assert check_exercise(9, 3, find_fastest_worker_count, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_3_solved:
    step_seconds = estimate_step_seconds(worker_counts, 1.25e9)
    print(f"fastest at 10 Gbit/s: {find_fastest_worker_count(worker_counts, step_seconds)} workers")
else:
    print("This cell is skipped until exercise 3 is solved.")
