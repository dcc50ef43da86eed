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
# # Lab 3. Optimizers, compared fairly
#
# **Goals.** Know what the common optimizers compute, compare them with tuned learning rates and confidence intervals, and write one.
#
# With the weights $w$, the gradient $g$ and the learning rate $\eta$:
#
# | optimizer | step |
# |---|---|
# | SGD | $w \leftarrow w - \eta g$ |
# | SGD with momentum $\mu$ | $v \leftarrow \mu v + g, \quad w \leftarrow w - \eta v$ |
# | RMSprop | $s \leftarrow \alpha s + (1 - \alpha) g^2, \quad w \leftarrow w - \eta g / (\sqrt{s} + \epsilon)$ |
#
# Adam keeps moving averages of both $g$ and $g^2$, the first and second *moments*. In step $t = 1, 2, \dots$:
#
# $$m \leftarrow \beta_1 m + (1 - \beta_1)\,g, \qquad v \leftarrow \beta_2 v + (1 - \beta_2)\,g^2$$
#
# $$\hat m = \frac{m}{1 - \beta_1^t}, \qquad \hat v = \frac{v}{1 - \beta_2^t}, \qquad w \leftarrow w - \eta\,\frac{\hat m}{\sqrt{\hat v} + \epsilon}$$
#
# All operations are elementwise. The averages start at zero, and the *bias correction* $1 - \beta^t$ compensates for that. The defaults are
# $\beta_1 = 0.9$, $\beta_2 = 0.999$ and $\epsilon = 10^{-8}$, which prevents a division by zero.
#
# The loss below is *ill-conditioned*: its curvature is much higher in one direction than in the other.

# %%
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise

mt.plot_paths([mt.SGD(0.09), mt.SGD(0.01, momentum=0.9), mt.Adam(0.2)], "ravine");

# %% [markdown]
# SGD oscillates in the direction of high curvature. The other two oscillate more slowly, and overshoot the minimum.
#
# ## An unfair comparison
#
# Give every optimizer the same learning rate, and one seed:

# %%
data = mt.load_dataset("boston")
optimizers = [mt.SGD(), mt.SGD(momentum=0.9), mt.RMSprop(), mt.Adam()]

unfair = mt.compare(mt.mlp(32), data, optimizer=optimizers, lr=0.001, seeds=1, epochs=50, progress=False)
unfair.summary[["variant", "lr", "test_mae"]].round(3)

# %% [markdown]
# SGD has by far the highest error. That only shows that 0.001 is a poor learning rate for it.
#
# ## A fair comparison
#
# Each *variant*, here each optimizer, now gets five learning rates around its default, more if a best one is at the edge of that
# grid, and five seeds at each. For one seed, all variants get the same initial weights and batch order. The learning rate is selected
# on the validation split, and the score is reported on the test split. A run *diverges* when its loss grows without bound.

# %%
result = mt.compare(mt.mlp(32), data, optimizer=optimizers, seeds=5, epochs=50)
result

# %% [markdown]
# At its own best learning rate, SGD is as good as the others. The middle figure shows that the learning rate matters far more
# than the optimizer. `result.explore()` browses all runs.
#
# `result.runs` is a pandas DataFrame with a row for each run. A boolean mask selects rows, and `groupby` aggregates them:

# %%
runs = result.runs
print(runs[["variant", "lr", "seed", "val_mae"]].head(3).round(4))

lowest_mae = runs[runs["seed"] == 0].groupby("variant")["val_mae"].min()
print(lowest_mae.round(2))
print("variant with the lowest of these:", lowest_mae.idxmin())


# %% [markdown]
# ### Exercise 1
#
# Given a table like `result.runs`, return the learning rate at which `variant` has the lowest mean `val_mae` over the seeds.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def find_best_lr(runs, variant):
    ### BEGIN SOLUTION
    variant_runs = runs[runs["variant"] == variant]
    return variant_runs.groupby("lr")["val_mae"].mean().idxmin()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(3, 1, find_best_lr)
### BEGIN HIDDEN TESTS
assert check_exercise(3, 1, find_best_lr, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Confidence intervals
#
# A difference between two test scores has two sources of noise: the seeds, and which 102 samples are in the test split.
# `result.pairwise` gives the test MAE of `first` minus that of `second`, with a *confidence interval* from `ci_low` to `ci_high`
# that accounts for both. The intervals are widened so that all of them hold together with 95% confidence (the Bonferroni correction).
# The last figure above draws them.

# %%
print("winner:", result.winner)
result.pairwise.round(3)

# %% [markdown]
# Every interval includes 0, so there is no winner. That does not show that the optimizers are equal: this test split is too small
# to detect a difference. `folds=5` narrows the intervals by *cross-validation*, which tests on each of the 506 samples once.
#
# ## Newer optimizers
#
# | optimizer | step |
# |---|---|
# | `mt.AdamW` | Adam with decoupled *weight decay* $\lambda$: each step also subtracts $\eta \lambda w$ |
# | `mt.Muon` | orthogonalizes the momentum of each hidden weight matrix, so that its singular values are about equal |
# | `mt.SOAP` | runs Adam in the eigenbases of moving averages of $G G^\top$ and $G^\top G$, for the gradient $G$ of each hidden weight matrix |
#
# Muon and SOAP use AdamW for the biases and the output layer. Their steps take more arithmetic than AdamW's, so equal epochs are not equal time.

# %%
newer_optimizers = [mt.AdamW(), mt.Muon(), mt.SOAP()]
mt.compare(mt.mlp(32, 32), data, optimizer=newer_optimizers, seeds=3, epochs=20, progress=False)


# %% [markdown]
# The three are within noise of each other here. A small table and a small network do not show how they rank on larger problems.

# %% [markdown]
# ### Exercise 2
#
# Write Lion (Chen et al. 2023), whose step uses only a sign, `np.sign`:
#
# $$w \leftarrow w - \eta \operatorname{sign}(0.9\,m + 0.1\,g), \qquad \text{then} \quad m \leftarrow 0.99\,m + 0.01\,g$$
#
# `slots` names the optimizer's state arrays, which start at zero. `update` is called for each parameter array `w`, with the step
# number `t`. It must change `w` and `m` in place, and leave `g` unchanged. For example, SGD's `update` is `w -= lr * g`.
# The cell after the check compares your optimizer with Adam. The built-in version is `mt.Lion`.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
class Lion(mt.Optimizer):
    slots = ("m",)
    lr = 3e-4  # the default, and the center of compare's grid

    def update(self, w, g, lr, t, m):
        ### BEGIN SOLUTION
        w -= lr * np.sign(0.9 * m + 0.1 * g)
        m += 0.01 * (g - m)
        ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(3, 2, Lion())
### BEGIN HIDDEN TESTS
assert check_exercise(3, 2, Lion(), seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    print(mt.compare(mt.mlp(32), data, optimizer=[Lion(), mt.Adam()], seeds=5, epochs=50, progress=False))
else:
    print("This section is skipped until exercise 2 is correct.")


# %% [markdown]
# ### Exercise 3
#
# The loss $L = \tfrac12 c w^2$ has the curvature $c > 0$ and the gradient $c w$. Return the learning rate above which SGD diverges on it.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_max_lr(curvature):
    ### BEGIN SOLUTION
    return 2 / curvature
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(3, 3, compute_max_lr)
### BEGIN HIDDEN TESTS
assert check_exercise(3, 3, compute_max_lr, seed=1)
### END HIDDEN TESTS
