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
# # Lab 2. Backpropagation and automatic differentiation
#
# **Goals.** Write a layer's forward and backward passes, check them against finite differences, use automatic
# differentiation, and observe vanishing gradients.
#
# A network is a chain of layers $y = f(x, w)$. Given $\partial L/\partial y$, written `dy`, the chain rule gives the other gradients:
#
# | method | computes | for $y = xW + b$ |
# |---|---|---|
# | `forward(x)` | $y$ | $xW + b$ |
# | `input_grad(dy)` | $\partial L/\partial x$, the `dy` of the previous layer | $dy\,W^\top$ |
# | `param_grads(dy)` | $\partial L/\partial w$ | $x^\top dy$, and $\sum_\text{samples} dy$ for $b$ |
#
# `x` and `dy` have a row for each sample of the batch, and a layer must not change them in place. The first two methods return
# their result. The third assigns each parameter's gradient to `self.grads`. *Backpropagation* calls the last two, from the last
# layer to the first. `build` creates the parameters, given the shape of one sample. Here is a layer with $y = x \cdot \text{gain}$.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mltoolkit as mt
from mltoolkit.autodiff.tape import Tape
from mltoolkit.autodiff.tensor import create_variable
from mltoolkit.course import check_exercise


class Scale(mt.Layer):
    def build(self, shape, rng):
        self.add_param("gain", np.ones(shape))

    def forward(self, x):
        self.x = x  # param_grads reads it
        return x * self.gain

    def input_grad(self, dy):
        return dy * self.gain

    def param_grads(self, dy):
        self.grads["gain"] = (dy * self.x).sum(axis=0)


# %% [markdown]
# ## Checking a gradient
#
# A wrong gradient raises no error, and the loss often still falls. `mt.check_gradients` compares each gradient with a
# *central finite difference* of step size $h$:
#
# $$f'(x) \approx \frac{f(x + h) - f(x - h)}{2h}$$

# %%
class WrongScale(Scale):
    def param_grads(self, dy):
        self.grads["gain"] = (dy * self.x).mean(axis=0)


print(mt.check_gradients(Scale()))
print(mt.check_gradients(WrongScale()))

# %% [markdown]
# A large $h$ has *truncation error*, because the function is not linear. A small $h$ has *rounding error*. For $\tanh$ at 1:

# %%
step_sizes = np.logspace(-12, 0, 49)
for dtype in np.float32, np.float64:
    h = step_sizes.astype(dtype)
    x = dtype(1)
    estimates = (np.tanh(x + h) - np.tanh(x - h)) / (2 * h)
    plt.loglog(step_sizes, np.abs(estimates - (1 - np.tanh(1.0) ** 2)), label=dtype.__name__)
plt.gca().set(xlabel="step size h", ylabel="absolute error of the derivative")
plt.legend(loc="lower left");


# %% [markdown]
# float64 is accurate to several more digits, which is why `check_gradients` uses it.

# %% [markdown]
# ### Exercise 1
#
# The *activation function* of lab 1 is ReLU, $y = \max(0, x)$. Softplus is a smooth version of it: $y = \log(1 + e^x)$.
# Write its `input_grad`.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
class Softplus(mt.Layer):
    def forward(self, x):
        self.x = x
        return np.logaddexp(0, x)

    def input_grad(self, dy):
        ### BEGIN SOLUTION
        return dy / (1 + np.exp(-self.x))
        ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(2, 1, Softplus())
### BEGIN HIDDEN TESTS
assert check_exercise(2, 1, Softplus(), seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ### Exercise 2
#
# PReLU learns a slope for each feature: $y = x$ where $x > 0$, and $a \cdot x$ elsewhere. Write both gradient methods.
#
# The cell after the check trains your layer on `digits`, which has 8×8 images of the ten digits. *Accuracy* is the fraction
# of the samples that are classified correctly.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
class PReLU(mt.Layer):
    def build(self, shape, rng):
        self.add_param("a", np.full(shape, 0.25))

    def forward(self, x):
        self.x = x
        return np.where(x > 0, x, self.a * x)

    def input_grad(self, dy):
        ### BEGIN SOLUTION
        return np.where(self.x > 0, dy, self.a * dy)
        ### END SOLUTION

    def param_grads(self, dy):
        ### BEGIN SOLUTION
        self.grads["a"] = (dy * np.minimum(self.x, 0)).sum(axis=0)
        ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_correct = check_exercise(2, 2, PReLU())
### BEGIN HIDDEN TESTS
assert check_exercise(2, 2, PReLU(), seed=1)
### END HIDDEN TESTS

# %%
if is_correct:
    run = mt.train(mt.mlp(32, activation=PReLU()), mt.load_dataset("digits"), epochs=20, progress=False)
    print(f"test accuracy {run.evaluate()['accuracy']:.2f}")
else:
    print("This section is skipped until exercise 2 is correct.")


# %% [markdown]
# ## Automatic differentiation
#
# *Automatic differentiation* applies the chain rule to each numpy operation of a function. It has no step size, and is exact up
# to rounding. `mt.grad(f)` returns a function that computes the gradient of `f`, which must return one number.
# For $f(w) = \sum_i w_i \tanh w_i$, the gradient is $\tanh w + w\,(1 - \tanh^2 w)$:

# %%
def compute_loss(w):
    return np.sum(w * np.tanh(w))


w = np.array([-1.0, 0.5, 2.0])
print("mt.grad:    ", mt.grad(compute_loss)(w))
print("closed form:", np.tanh(w) + w * (1 - np.tanh(w) ** 2))

# %% [markdown]
# `mt.grad` passes the function a `Tensor`: an array that records each operation on a *tape*. An entry of the tape has the
# indices of the operation's inputs, and a function that turns its `dy` into their gradients. The backward pass reads the tape
# in reverse, so the method is called *reverse mode*. These are the steps of `mt.grad`:

# %%
tape = Tape()
variable = create_variable(w, tape)
loss = compute_loss(variable)

names = ["w", "tanh", "multiply", "sum"]
for index, (input_indices, _) in enumerate(tape.entries):
    print(f"entry {index}: {names[index]:8} reads entries {list(input_indices)}")
print("gradient:", tape.backpropagate(loss.index, np.array(1.0))[variable.index])


# %% [markdown]
# Two operations read entry 0, so its gradient is the sum of two terms, as in the closed form.
#
# A layer that defines only `forward` gets both gradients from the tape. A hand-written gradient is faster, and may call
# libraries that the tape cannot record. `allow_automatic=False` requires one, as the checks of exercises 1 and 2 do.

# %%
class AutomaticScale(mt.Layer):
    def build(self, shape, rng):
        self.add_param("gain", np.ones(shape))

    def forward(self, x):
        return x * self.gain


print(mt.check_gradients(AutomaticScale()))
print(mt.check_gradients(AutomaticScale(), allow_automatic=False))


# %% [markdown]
# ### Exercise 3
#
# Swish is $y = x \cdot \sigma(\beta x)$, with the *sigmoid* $\sigma(z) = 1 / (1 + e^{-z})$ and a learned $\beta$ for each feature.
# Write its `forward` with numpy functions, and no gradient method.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
class Swish(mt.Layer):
    def build(self, shape, rng):
        self.add_param("beta", np.ones(shape))

    def forward(self, x):
        ### BEGIN SOLUTION
        return x / (1 + np.exp(-self.beta * x))
        ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(2, 3, Swish())
### BEGIN HIDDEN TESTS
assert check_exercise(2, 3, Swish(), seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Vanishing gradients
#
# Each activation multiplies the gradient by its derivative, and the sigmoid's is at most ¼. This network has six hidden layers.
# `mt.SGD(0.1)` is stochastic gradient descent, which subtracts 0.1 times the gradient in each step.

# %%
digits = mt.load_dataset("digits")
model = mt.mlp(32, 32, 32, 32, 32, 32, activation=mt.Sigmoid())
run = mt.train(model, digits, optimizer=mt.SGD(0.1), epochs=10, progress=False)
run.plot_gradients()
print(f"test accuracy {run.evaluate()['accuracy']:.2f}")


# %% [markdown]
# The first layer's gradient is about a thousand times smaller than the last one's, and the accuracy is at chance level.

# %% [markdown]
# ### Exercise 4
#
# Return an activation layer with which the same network, optimizer and epochs reach a validation accuracy above 0.85,
# as the mean of three seeds. Use one of your own layers, or a built-in one: `mt.Sigmoid()`, `mt.Tanh()`, `mt.ReLU()` or `mt.GELU()`.
# Which property of its derivative matters?

# %% nbgrader={"grade": false, "grade_id": "exercise-4", "locked": false, "schema_version": 3, "solution": true, "task": false}
def create_activation():
    ### BEGIN SOLUTION
    return mt.Tanh()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-4-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(2, 4, create_activation)
### BEGIN HIDDEN TESTS
assert check_exercise(2, 4, create_activation, seed=1)
### END HIDDEN TESTS
