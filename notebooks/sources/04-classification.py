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
# # Lab 4. Classification, overfitting and regularization
#
# **Goals.** Train a classifier, recognize overfitting in its loss curves and its decision boundary, and apply three regularizers.
#
# A classifier outputs a *logit* $z_k$ for each class. *Softmax* turns the logits into probabilities, and the loss is the
# *cross-entropy* of the true class $y$, with the natural logarithm:
#
# $$p_k = \frac{e^{z_k}}{\sum_j e^{z_j}}, \qquad L = -\log p_y$$
#
# The predicted class has the highest probability. The *confusion matrix* counts the samples by true and predicted class.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise

digits_run = mt.train(mt.mlp(64), mt.load_dataset("digits"), epochs=20, progress=False)
print(f"test accuracy {digits_run.evaluate()['accuracy']:.3f}")
digits_run.plot_confusion();


# %% [markdown]
# ### Exercise 1
#
# Return the loss of a model that gives each of `class_count` classes the same probability. An untrained network starts near it.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_uniform_loss(class_count):
    ### BEGIN SOLUTION
    return np.log(class_count)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(4, 1, compute_uniform_loss)
### BEGIN HIDDEN TESTS
assert check_exercise(4, 1, compute_uniform_loss, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Overfitting
#
# A network with 4,482 parameters now trains on 60 noisy samples. `validation` and `test` are the fractions of the samples in those splits.

# %%
moons = mt.load_dataset("moons", rows=600, noise=0.3, validation=0.45, test=0.45)
model = mt.mlp(64, 64)
settings = {"lr": 0.01, "epochs": 300}

overfit = mt.train(model, moons, **settings)
overfit

# %% [markdown]
# The training loss falls to nearly zero while the validation loss rises: the model becomes more confident in its wrong predictions.
# `diagnose` describes the curves.

# %%
overfit.diagnose()

# %% [markdown]
# ## Regularization
#
# - **Weight decay** adds $\lambda w$ to the gradient, which shrinks the weights toward zero.
# - **Dropout** sets a random fraction of the hidden units to zero in each training step.
# - **Early stopping** ends the run after `patience` epochs without a lower validation loss, and restores the best epoch's weights.
#
# The figures show each model's *decision boundary*, where the predicted class changes.

# %%
runs = {
    "unregularized": overfit,
    "weight decay": mt.train(model, moons, optimizer=mt.Adam(weight_decay=0.01), **settings),
    "dropout": mt.train(mt.mlp(64, 64, dropout=0.7), moons, **settings),
    "early stopping": mt.train(model, moons, patience=20, **settings),
}
figure, axes = plt.subplots(2, 2, figsize=(8, 6), layout="constrained")
for ax, (name, run) in zip(axes.flat, runs.items(), strict=True):
    run.plot_boundary(ax=ax, legend=False).set_title(name)
    print("{:15} test loss {loss:.2f}, accuracy {accuracy:.2f}".format(name, **run.evaluate()))


# %% [markdown]
# All three smooth the boundary, and lower the test loss by a factor of six or more. Weight decay and dropout also clearly raise the accuracy.

# %% [markdown]
# ### Exercise 2
#
# Too much regularization causes *underfitting*: the model cannot fit even its training split. Return a weight decay at which
# the model above has a training accuracy below 0.7, as the mean of three seeds. `run.evaluate("train")` gives the training metrics.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def choose_weight_decay():
    ### BEGIN SOLUTION
    return 1.0
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(4, 2, choose_weight_decay)
### BEGIN HIDDEN TESTS
assert check_exercise(4, 2, choose_weight_decay, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## The playground
#
# Run the next cell in Jupyter and press **Play**. Change the learning rate while it trains, **Pin** a run to compare it with the
# next, and use **Show as code** to reproduce one.

# %%
playground = mt.playground("spirals")
playground


# %% [markdown]
# ### Exercise 3
#
# Use the playground to find hidden layers with at most 48 units in total that separate the spirals. Return their widths as a tuple.
# The check trains `mt.mlp(*widths)` with `lr=0.01`, `batch_size=16` and `epochs=200`, and requires a validation accuracy above 0.9,
# as the mean of three seeds.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def choose_hidden_widths():
    ### BEGIN SOLUTION
    return (24, 24)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(4, 3, choose_hidden_widths)
### BEGIN HIDDEN TESTS
assert check_exercise(4, 3, choose_hidden_widths, seed=1)
### END HIDDEN TESTS
