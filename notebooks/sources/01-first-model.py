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
# # Lab 1. A first model
#
# **Goals.** Train a network on a table, read its loss curves, compare it with baselines, and examine the data.
#
# Each row of the table is a *sample*: a Boston census tract in 1970. The *features* are the input columns, and the *target* is
# the median home value, in thousands of dollars. The samples are split three ways. The model learns from the *training* split,
# we make choices on the *validation* split, and the *test* split gives the final score.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise

data = mt.load_dataset("boston")
data

# %% [markdown]
# The splits are `data.train`, `data.validation` and `data.test`. Each has the features `x` and the targets `y`.

# %%
print("shapes:", data.train.x.shape, data.train.y.shape)
print("first targets:", data.train.y[:5])
print(f"mean target: {data.train.y.mean():.1f}")

# %% [markdown]
# ## Training
#
# `mt.mlp(64, 64)` is a *multilayer perceptron* with two hidden layers of 64 units each, followed by a linear output layer.
# A hidden layer computes $h = \max(0, xW + b)$ from its input $x$. The weights $W$ and the biases $b$ are its *parameters*.
#
# Training minimizes the *loss* $L$: the mean squared error between the predictions $\hat y$ and the targets $y$, which are
# first standardized to mean 0 and variance 1.
#
# $$L = \frac{1}{n}\sum_i (\hat y_i - y_i)^2$$
#
# In each *step*, the *optimizer* moves the parameters against the gradient of the loss on a *batch* of 32 samples. The
# *learning rate* `lr` scales that step. Adam is the default optimizer, and lab 3 gives its equations. An *epoch* is one pass
# over the training split.

# %%
run = mt.train(mt.mlp(64, 64), data, optimizer=mt.Adam(lr=0.001), epochs=100)
run

# %% [markdown]
# The training loss keeps falling after the validation loss has leveled off. That is *overfitting*: the model fits details
# of its training samples that do not generalize to others.
#
# ## Metrics
#
# The table's other columns are *metrics*, computed on the targets in their original units. $\bar y$ is the mean target.
#
# | metric | name | definition |
# |---|---|---|
# | `mae` | mean absolute error | $\frac{1}{n}\sum_i \lvert \hat y_i - y_i \rvert$ |
# | `mse` | mean squared error | $\frac{1}{n}\sum_i (\hat y_i - y_i)^2$ |
# | `rmse` | root mean squared error | $\sqrt{\text{MSE}}$ |
# | `r2` | coefficient of determination, R² | $1 - \sum_i (\hat y_i - y_i)^2 / \sum_i (\bar y - y_i)^2$ |
#
# R² is 1 for exact predictions, and 0 for always predicting $\bar y$. `run.evaluate()` returns the metrics of the test
# split as a dict, and takes another split's name as an argument.

# %%
print(f"test MAE {run.evaluate()['mae']:.2f}")
print(f"validation R² {run.evaluate('validation')['r2']:.2f}")

# %% [markdown]
# ## Baselines
#
# A *baseline* is a simple model that shows what a score is worth. `mt.mlp()` has no hidden layer, so it is linear.
# `mt.compare` trains each model at each learning rate with three *seeds*, which set the random initial weights and the batch
# order. It selects each model's learning rate on the validation split, and adds two baselines: always predicting the mean
# training target, and ridge regression (a linear model with a penalty on large weights).

# %%
models = {"no hidden layer": mt.mlp(), "two hidden layers": mt.mlp(64, 64)}
mt.compare(models, data, lr=[0.001, 0.003, 0.01], seeds=3, epochs=100)


# %% [markdown]
# The hidden layers lower the test MAE by more than a thousand dollars. `test_mae_std` is its standard deviation over the seeds.
# The figures show the validation loss, the effect of the learning rate, and the difference in test MAE with its 95% confidence
# interval, which lab 3 explains.

# %% [markdown]
# ### Exercise 1
#
# Compute the first baseline for any dataset: return the test MAE of a model that always predicts the mean training target.
# `np.abs` gives absolute values.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_baseline_mae(data):
    ### BEGIN SOLUTION
    return np.abs(data.test.y - data.train.y.mean()).mean()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(1, 1, compute_baseline_mae)
### BEGIN HIDDEN TESTS
assert check_exercise(1, 1, compute_baseline_mae, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## The dataset's flaws
#
# `data.card` describes the dataset. This is one of its sections:

# %%
print(data.card[data.card.index("**Known flaws") : data.card.index("**Source")])

# %% [markdown]
# A model learns the assumptions in its features, which is why `B` is left out. The cap on the target is visible in a
# histogram. The California housing dataset, which is 40 times as large, has a cap too:

# %%
california = mt.load_dataset("california")

figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
for ax, homes in zip(axes, (data, california), strict=True):
    ax.hist(homes.train.y, bins=40)
    ax.set(title=homes.name, xlabel=f"median value ({homes.units})", ylabel="training samples")

# %% [markdown]
# The last bar of each histogram includes every sample whose true value is at or above the cap. Those samples form the diagonal
# line at the edge of the *residuals*, the differences between targets and predictions:

# %%
california_run = mt.train(mt.mlp(64, 64), california, epochs=10, progress=False)
california_run.plot_residuals();


# %% [markdown]
# ### Exercise 2
#
# Return the fraction of the training samples whose target is `cap` or more, as a number from 0 to 1.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_capped_fraction(data, cap):
    ### BEGIN SOLUTION
    return (data.train.y >= cap).mean()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(1, 2, compute_capped_fraction)
### BEGIN HIDDEN TESTS
assert check_exercise(1, 2, compute_capped_fraction, seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    print(f"California: {compute_capped_fraction(california, 5):.1%} of the training samples are at the cap")
else:
    print("This section is skipped until exercise 2 is correct.")


# %% [markdown]
# ### Exercise 3
#
# Boston's test split has about 100 samples, so a score depends on which ones they are. `mt.load_dataset("boston", seed=n)`
# makes another split. Train `mt.mlp(64, 64)` for `epochs` epochs on the split of `split_seed`, and return its test MAE.
# Leave the other settings of `mt.train` at their defaults.
#
# The cell after the check prints the MAE on five splits. How many digits of a single score would you trust?

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_test_mae(split_seed, epochs):
    ### BEGIN SOLUTION
    dataset = mt.load_dataset("boston", seed=split_seed)
    return mt.train(mt.mlp(64, 64), dataset, epochs=epochs, progress=False).evaluate()["mae"]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(1, 3, compute_test_mae)
### BEGIN HIDDEN TESTS
assert check_exercise(1, 3, compute_test_mae, seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    print(np.round([compute_test_mae(split_seed, 100) for split_seed in range(5)], 2))
else:
    print("This section is skipped until exercise 3 is correct.")
