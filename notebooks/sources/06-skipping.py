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
# # Lab 6. Skipping updates
#
# **Goals.** Skip the updates that matter least, first for entire layers and then for single units, and test both against two controls.
#
# At small batch sizes, the optimizer takes much of a step's time. So estimate how large an update would be relative to the weights,
# and apply it only with a probability that grows with that size. With $X$ the layer's input, $dY$ the gradient at its output,
# $W$ its weights, $R$ the root mean square and $\eta$ the learning rate:
#
# $$r = \frac{R(dY)\,R(X)}{R(W)}, \qquad P(\text{apply}) = \min\left(1, \frac{r\,\eta}{\text{threshold}}\right)$$
#
# ## A fixed threshold for each layer
#
# `mt.SkipUpdates(threshold, carry=False)` applies this rule to each layer, and discards the gradient of a skipped update.
# `run.history["skipped"]` is the fraction of updates skipped in each epoch.

# %%
import warnings

import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise

digits = mt.load_dataset("digits")


def train_with_threshold(threshold):
    with warnings.catch_warnings(action="ignore"):  # train warns if a threshold skips nearly all updates
        return mt.train(mt.mlp(64), digits, skip=mt.SkipUpdates(threshold, carry=False), epochs=15, progress=False)


for threshold in 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2:
    run = train_with_threshold(threshold)
    print(f"{threshold:.0e}: skipped {run.history['skipped'].mean():4.0%}, accuracy {run.evaluate()['accuracy']:.2f}")

# %% [markdown]
# The useful range of thresholds is narrow, and is not known in advance. It also changes during training: gradients shrink as
# the loss falls, so a fixed threshold skips more updates in later epochs.

# %%
train_with_threshold(1e-5).plot_skips();


# %% [markdown]
# ### Exercise 1
#
# Return $P(\text{apply})$ for the arrays `dy`, `x` and `w`. The root mean square $R$ is taken over all elements of an array.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_probability(dy, x, w, lr, threshold):
    ### BEGIN SOLUTION
    rms_dy, rms_x, rms_w = (np.sqrt(np.mean(tensor**2)) for tensor in (dy, x, w))
    return min(1, rms_dy * rms_x / rms_w * lr / threshold)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(6, 1, compute_probability)
### BEGIN HIDDEN TESTS
assert check_exercise(6, 1, compute_probability, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## A skip rate, gradient accumulation, and two controls
#
# `rate=0.98` calibrates the threshold so that 98% of the updates are skipped. With `carry=True`, the default, skipped gradients
# are accumulated and added to the next update.
#
# A skipping rule is useful only if it beats simpler ways to make fewer updates. `mode="random"` skips as often, without reading
# the gradient. A larger batch needs no rule at all.
#
# ### Exercise 2
#
# One run uses `batch_size` and skips the fraction `rate` of its updates. Return the batch size at which a run without skipping
# makes as many updates in an epoch, rounded to the nearest integer.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_equivalent_batch_size(batch_size, rate):
    ### BEGIN SOLUTION
    return round(batch_size / (1 - rate))
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_2_solved = check_exercise(6, 2, compute_equivalent_batch_size)
### BEGIN HIDDEN TESTS
assert check_exercise(6, 2, compute_equivalent_batch_size, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Deciding for each unit
#
# A unit is one column of a Dense layer's weights, with its bias. Its score is the norm of the gradient at its output,
# $\sqrt{\sum dY_u^2}$, over the samples since its last update. With `granularity="unit"`, the units with the highest scores
# update, and the others keep accumulating.
#
# Each line below is a test accuracy: the mean of two seeds, at the learning rate that `mt.compare` selects on the validation
# split. `mt.CosineDecay()` lowers the learning rate during the run.

# %%
fashion = mt.load_dataset("fashion_mnist")
model = mt.mlp(128, 64)
settings = {"lr": [0.002, 0.006], "seeds": 2, "epochs": 1, "schedule": mt.CosineDecay(), "timed": False}
rules = {
    "no skipping": None,
    "by layer": mt.SkipUpdates(rate=0.98),
    "by unit": mt.SkipUpdates(rate=0.98, granularity="unit"),
    "random units": mt.SkipUpdates(rate=0.98, granularity="unit", mode="random"),
}


def measure_accuracy(skip, batch_size=8):
    result = mt.compare(model, fashion, skip=skip, batch_size=batch_size, progress=False, **settings)
    return result.summary["test_accuracy"].item()


for name, skip in rules.items():
    print(f"{name:13} {measure_accuracy(skip):.3f}")
if is_exercise_2_solved:
    large_batch_size = round(compute_equivalent_batch_size(8, 0.98))
    print(f"{'larger batch':13} {measure_accuracy(None, large_batch_size):.3f}")
else:
    print("The larger batch is skipped until exercise 2 is solved.")

# %% [markdown]
# Deciding for each unit keeps most of the accuracy. Deciding for each layer and the larger batch both lose much more. Random units
# are within a point of the highest scores: with accumulation no gradient is lost, so the order of the updates matters little.
#
# With `carry=False` the selection matters more, and a skipped unit needs neither a weight gradient nor memory for it.
# `mode="derivative"`, the default, selects by score. The heat map shows which units update. `run.work` counts the operations
# and the bytes written, against a run without skipping.

# %%
for mode in "random", "derivative":
    skip = mt.SkipUpdates(rate=0.95, granularity="unit", carry=False, mode=mode)
    print(f"{mode:10} {measure_accuracy(skip):.3f}")

run = mt.train(model, fashion, skip=skip, batch_size=8, lr=0.003, epochs=1, progress=False)
run.plot_unit_updates()
run.work.round(2)


# %% [markdown]
# ### Exercise 3
#
# Write the selection for `carry=False`. `dy` is shaped (samples, units). Return the indices of the `count` units with the highest
# scores, in any order. `np.argsort(a)` returns the indices that sort `a` in ascending order.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def select_units(dy, count):
    ### BEGIN SOLUTION
    scores = np.square(dy).sum(axis=0)
    return np.argsort(scores)[-count:]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(6, 3, select_units)
### BEGIN HIDDEN TESTS
assert check_exercise(6, 3, select_units, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# On a processor with enough memory, a larger batch is still the fastest way through an epoch. Skipping by unit is for devices that
# learn from a few samples at a time, and for which each write or message is expensive.
