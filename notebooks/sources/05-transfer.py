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
# # Lab 5. Transfer learning under a memory budget
#
# **Goals.** Pretrain a convolutional network, fine-tune it on new classes, and select the layers to train within a memory budget.
#
# A network is *pretrained* on a *source* dataset with six classes of clothing. It is then *fine-tuned*, which means trained
# further, on a small *target* dataset with four other classes. `mt.Dataset(x, y)` splits arrays into a dataset.
#
# `mt.cnn(8, 16, 32)` is a convolutional neural network. It has three *convolutions*, which apply 8, 16 and 32 learned 3×3 filters at
# every position of an image. Each is followed by ReLU and by *max pooling*, which halves the height and the width. A dense output layer, the *head*, comes last.

# %%
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise

fashion = mt.load_dataset("fashion_mnist", validation=0, test=0)
x = fashion.train.x
y = np.array([fashion.label_names[label] for label in fashion.train.y])
is_target = np.isin(y, ["T-shirt", "pullover", "sandal", "ankle boot"])
source = mt.Dataset(x[~is_target], y[~is_target])
target = mt.Dataset(x[is_target][:1200], y[is_target][:1200], validation=0.3, test=0.6)

pretrained = mt.train(mt.cnn(8, 16, 32), source, lr=0.003, epochs=6, progress=False)
print(f"source test accuracy {pretrained.evaluate()['accuracy']:.2f}; {len(target.train)} target training samples")
pretrained.plot_mistakes();

# %% [markdown]
# ## The memory of a step
#
# Training needs more memory than prediction. With Adam, each trainable parameter has a gradient and two moments. Each layer from the
# first trainable one on saves *activations*, its intermediate values, for the backward pass. A float32 value takes 4 bytes, so
#
# $$\text{bytes} \approx 4 \cdot (\text{parameters} + 3 \cdot \text{trainable parameters}) + \text{activation bytes} + \text{workspace bytes}$$
#
# The *workspace* is the temporary memory of a layer while it runs, and the largest one counts. Activations and workspace grow with the batch size.
# `mt.plan` takes the settings of `mt.train` and computes these sizes without training. Its `total` is the peak of a step, in bytes.

# %%
plan = mt.plan(pretrained.model, target, batch_size=8)
print(f"a step needs {plan.total:,} bytes")
plan.plot("memory")
plan.table[["layer", "output", "parameters", "optimizer_bytes", "activations_bytes"]]


# %% [markdown]
# The activations are far larger than the weights, gradients and optimizer state together. Most belong to the layers before the third convolution.

# %% [markdown]
# ### Exercise 1
#
# A dense head maps `feature_count` features to `class_count` classes, and has a bias for each class. Return the bytes that its
# gradients and Adam's two moments take together, in float32.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def count_training_bytes(feature_count, class_count):
    ### BEGIN SOLUTION
    parameter_count = feature_count * class_count + class_count
    return 3 * 4 * parameter_count
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(5, 1, count_training_bytes)
### BEGIN HIDDEN TESTS
assert check_exercise(5, 1, count_training_bytes, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Freezing
#
# `train_last=N` trains the last N layers that have parameters, and `None` trains all. The earlier layers are *frozen*: they save no
# activations and compute no gradients, but still need their workspace. The target classes are new, so the model gets a new head.

# %% tags=["timing"]
settings = {"batch_size": 8, "lr": [0.003, 0.01], "seeds": 2, "epochs": 8, "progress": False}
result = mt.compare(pretrained.model, target, train_last=[1, 2, None], **settings)
result.plot_tradeoff("memory")
result.summary[["variant", "test_accuracy", "test_accuracy_std", "seconds", "memory"]].round(3)

# %% [markdown]
# Training only the head is about as accurate as training all layers, in a fraction of the time. A frozen layer gives the same output
# in every epoch, so that output is computed once and cached if memory allows. Memory falls less than time, because of the workspace.
#
# To measure the effect of pretraining, the control is the same network with random frozen layers:

# %%
models = {"pretrained": pretrained.model, "random": mt.cnn(8, 16, 32)}
control = mt.compare(models, target, train_last=1, **settings)
control.summary[["variant", "test_accuracy", "test_accuracy_std"]].round(3)


# %% [markdown]
# Pretraining adds a few percentage points here. These four classes are easy enough that even random features give a high accuracy.

# %% [markdown]
# ### Exercise 2
#
# Return the largest batch size from 1 to 32 at which a step that trains only the head needs at most `budget` bytes. Assume that a batch of 1 fits.
#
# The cell after the check fine-tunes within 150 KB. With `budget=`, `mt.train` raises an error if a step would need more.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def find_max_batch_size(model, data, budget):
    ### BEGIN SOLUTION
    for batch_size in range(2, 33):
        if mt.plan(model, data, train_last=1, batch_size=batch_size).total > budget:
            return batch_size - 1
    return 32
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(5, 2, find_max_batch_size)
### BEGIN HIDDEN TESTS
assert check_exercise(5, 2, find_max_batch_size, seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    batch_size = find_max_batch_size(pretrained.model, target, 150_000)
    run = mt.train(pretrained.model, target, train_last=1, batch_size=batch_size, budget=150_000, epochs=5)
    print(f"batch size {batch_size}: {run.memory:,} bytes, test accuracy {run.evaluate()['accuracy']:.2f}")
else:
    print("This section is skipped until exercise 2 is correct.")


# %% [markdown]
# ### Exercise 3
#
# Frozen parameters stay bitwise unchanged. `model.weights()` returns a dict from names to arrays. Given two such dicts with the same keys,
# return a list of the names whose arrays differ in shape or in any value.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def list_changed_tensors(before, after):
    ### BEGIN SOLUTION
    return [name for name in before if not np.array_equal(before[name], after[name])]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(5, 3, list_changed_tensors)
### BEGIN HIDDEN TESTS
assert check_exercise(5, 3, list_changed_tensors, seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    run = mt.train(pretrained.model, target, train_last=2, epochs=1, progress=False)
    print(list_changed_tensors(pretrained.model.weights(), run.model.weights()))
else:
    print("This section is skipped until exercise 3 is correct.")

# %% [markdown]
# ## Which layers to train
#
# New classes need a new head. Now the six source classes stay and the input distribution shifts: every image is inverted.
# `train_only` names the layers to train. Before you run the next cell, predict which layer gives the best accuracy.

# %%
inverted = mt.Dataset(255 - source.test.x, source.test.y, validation=0.3, test=0.5)
tuning = {"batch_size": 8, "lr": 0.01, "epochs": 12, "progress": False}
for name in "conv2d_1", "conv2d_2", "conv2d_3", "dense1":
    run = mt.train(pretrained.model, inverted, train_only=name, **tuning)
    print(f"{name}: validation accuracy {run.evaluate('validation')['accuracy']:.2f}, {run.memory:,} bytes")

# %% [markdown]
# With only 80 parameters, the first convolution does about as well as layers with thousands. It needs more memory than the head, because
# the gradient must pass through every later layer.
#
# A deep network has too many layers to try each. `train_only="auto"` lists a few candidate sets of layers that fit in `budget`, using the ratio of each layer's gradient
# norm to its weight norm. It then applies *successive halving*: each round trains the candidates further, and keeps the half with the lowest
# validation loss. It never reads the test split.

# %%
auto = mt.train(pretrained.model, inverted, train_only="auto", budget="800KB", **tuning)
print(f"test accuracy {auto.evaluate()['accuracy']:.2f}")
auto.plot_selection()
auto.selection[["layers", "benefit", "trial_steps", "val_loss", "selected"]].round(2)

# %% [markdown]
# `benefit` is the decrease of the validation loss in the first round, and `val_loss` is the loss after a candidate's `trial_steps` steps.
# `conv2d_1`, with the biases of the later layers, has a low benefit but the lowest final loss, and is selected. An early layer can
# improve slowly at first, so the candidate with the highest gradient ratio always reaches the last round.
# Rotate the images with `np.rot90(source.test.x, axes=(2, 3))` instead, and see whether the selection changes.
