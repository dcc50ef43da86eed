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
# # Lab 7. 16 bits, and swapping
#
# **Goals.** Compare the two 16-bit formats, see small updates lost to rounding, and train a model that exceeds its memory budget.
#
# A floating-point number is $\pm\,(1 + \text{fraction}) \cdot 2^\text{exponent}$. The exponent's bits set the range, and the
# fraction's the precision. float16 and bfloat16 divide their 16 bits differently. *Machine epsilon* is the spacing between 1 and
# the next number. The spacing doubles at each power of two.

# %%
import matplotlib.pyplot as plt
import ml_dtypes

import mltoolkit as mt
from mltoolkit.course import check_exercise

plt.style.use("tableau-colorblind10")
for name in "float32", "float16", "bfloat16":
    info = ml_dtypes.finfo(name)
    largest, epsilon = float(info.max), float(info.eps)
    print(f"{name:9} exponent {info.nexp}, fraction {info.nmant:2}, largest {largest:.2g}, epsilon {epsilon:.2g}")

# %% [markdown]
# ### Exercise 1
#
# A floating-point counter starts at 0 and repeatedly adds 1. Each sum is rounded to the nearest representable number, and a tie
# goes to the number whose last fraction bit is 0. Return the value at which the counter stops increasing, in a format with
# `fraction_bits` bits of fraction.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_counter_limit(fraction_bits):
    ### BEGIN SOLUTION
    return 2 ** (fraction_bits + 1)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_1_solved = check_exercise(7, 1, compute_counter_limit)
### BEGIN HIDDEN TESTS
assert check_exercise(7, 1, compute_counter_limit, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_1_solved:
    counter = ml_dtypes.bfloat16(0)
    for _ in range(1000):
        counter += ml_dtypes.bfloat16(1)
    print(f"bfloat16 after 1,000 increments: {counter}, predicted {compute_counter_limit(7)}")
else:
    print("This cell is skipped until exercise 1 is solved.")

# %% [markdown]
# ## Training in 16 bits
#
# Here 16 bits are a format for storage. Activations and gradients are rounded to them, and the arithmetic stays float32.
# `mt.plan` computes each layer's memory without training, including the activations that are stored for the backward pass.

# %%
fashion, digits = mt.load_dataset("fashion_mnist"), mt.load_dataset("digits")

for name in "float32", "float16", "bfloat16":
    activation_bytes = mt.plan(mt.cnn(), fashion, dtype=name).table["activations_bytes"].sum()
    run = mt.train(mt.cnn(), fashion, dtype=name, lr=0.003, epochs=2, progress=False)
    print(f"{name:9} activations {activation_bytes / 1e6:.2f} MB, test accuracy {run.evaluate()['accuracy']:.3f}")

# %% [markdown]
# The activations take 57% of the memory, and the accuracy changes by less than a point. That is because the optimizer updates
# float32 *master weights*. Without them, an update under half the spacing at the weight's value is lost to rounding, as in
# exercise 1:

# %%
for label, settings in {
    "float32": {},
    "bfloat16": {"dtype": "bfloat16"},
    "bfloat16, no master weights": {"dtype": "bfloat16", "master": False},
}.items():
    run = mt.train(mt.mlp(64), digits, optimizer=mt.SGD(0.002), epochs=60, progress=False, **settings)
    plt.plot(run.history["epoch"], run.history["loss"], "--" if label == "bfloat16" else "-", label=label)
plt.gca().set(xlabel="epoch", ylabel="training loss")
plt.legend(loc="upper right");

# %% [markdown]
# ## Swapping
#
# A step uses one layer at a time, so the other layers can stay on disk. `Swap` stores weights, gradients and optimizer state in a
# file, and reads them in slices that fit in `budget`. Adam's state is two moments for each weight. This model has 1.1 million
# weights, which take 18 MB with their gradients and moments.

# %%
model = mt.mlp(1000, 1000)
short_run = {"max_steps": 20, "progress": False}
resident = mt.train(model, digits, **short_run)
swapped = mt.train(model, digits, swap=mt.Swap(budget="1MB"), **short_run)

print(swapped.swap)
print(f"test loss {resident.evaluate()['loss']:.3f} in memory, and {swapped.evaluate()['loss']:.3f} swapped")

# %% [markdown]
# The result is the same, and the cost is disk I/O. Only modified arrays are written back, so skipping (lab 6) and training only the
# last layer (lab 5) reduce the writes, which limit the lifetime of flash memory:

# %%
for label, settings in {
    "every layer": {},
    "skipping 75%": {"skip": mt.SkipUpdates(rate=0.75, carry=False)},
    "train_last=1": {"train_last": 1},
}.items():
    run = mt.train(model, digits, swap=mt.Swap(budget="1MB"), **short_run, **settings)
    print(f"{label:13} read {run.swap.bytes_read / 1e6:4.0f} MB, wrote {run.swap.bytes_written / 1e6:4.0f} MB")

# %% [markdown]
# ### Exercise 2
#
# Return the bytes that one swapped step, backward pass included, writes for `weight_count` trainable weights. The optimizer stores
# `state_count` numbers for each weight, and every number is a float32. The cell after the check compares your function with a
# measurement of one `Trainer.step`.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def count_bytes_written(weight_count, state_count):
    ### BEGIN SOLUTION
    return weight_count * (2 + state_count) * 4
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_2_solved = check_exercise(7, 2, count_bytes_written)
### BEGIN HIDDEN TESTS
assert check_exercise(7, 2, count_bytes_written, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_2_solved:
    trainer = mt.Trainer(mt.mlp(), digits, swap=mt.Swap("1MB"))  # 650 weights, with Adam
    initial_bytes = trainer.model.swap.bytes_written
    trainer.step(digits.train.x[:8], digits.train.y[:8])
    print(f"measured {trainer.model.swap.bytes_written - initial_bytes}, predicted {count_bytes_written(650, 2)}")
else:
    print("This cell is skipped until exercise 2 is solved.")

# %% [markdown]
# ### Exercise 3
#
# Return an optimizer with the learning rate `lr` that writes at most 60% of the bytes that Adam writes. The candidates are
# `mt.Adam(lr)`, `mt.RMSprop(lr)`, `mt.SGD(lr)` and `mt.SGD(lr, momentum=0.9)`.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def create_optimizer(lr):
    ### BEGIN SOLUTION
    return mt.SGD(lr)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(7, 3, create_optimizer)
### BEGIN HIDDEN TESTS
assert check_exercise(7, 3, create_optimizer, seed=1)
### END HIDDEN TESTS
