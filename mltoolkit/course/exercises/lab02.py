"""The checks of lab 2: hand-written gradients, a forward-only layer and vanishing gradients."""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from mltoolkit.course.exercises import WrongAnswerError, format_value
from mltoolkit.course.exercises.result_comparison import check_result
from mltoolkit.data.bundled import load_dataset
from mltoolkit.experiments.compare import compare
from mltoolkit.nn.architectures import mlp
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.gradient_check import check_gradients
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.sgd import SGD
from mltoolkit.utils.arrays import Array

BATCH_SHAPES = ((3, 2), (4, 4), (7, 5))


def _build_layer(answer: Layer, feature_count: int, rng: RandomState) -> Layer:
    """A float64 copy of ``answer``, with random parameters and zero gradients."""
    network = Sequential(answer).copy()
    network.build_and_infer_shape((feature_count,), rng, np.float64)
    layer = network.get_leaf_layers()[0]
    for name, shape in layer.param_shapes.items():
        layer.get_tensor(name)[...] = rng.uniform(-2, 2, shape)
    layer.bind_grads({name: np.zeros(shape) for name, shape in layer.param_shapes.items()})
    return layer


def _check_contract(answer: Layer, rng: RandomState, allow_automatic: bool) -> None:
    """Reject a missing method or return value, an argument changed in place, and an accumulated gradient."""
    report = check_gradients(answer, seed=rng.randint(1000), allow_automatic=allow_automatic)
    if report.violations:
        raise WrongAnswerError(f"check_gradients rejects {report.subject}.", " ".join(report.violations))


def _compute_sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def check_softplus(answer: Layer, rng: RandomState) -> None:
    _check_contract(answer, rng, allow_automatic=False)
    for shape in BATCH_SHAPES:
        layer = _build_layer(answer, shape[1], rng)
        x, dy = 2 * rng.standard_normal((2, *shape))
        layer.forward(x.copy())
        mistakes = {
            "That is ∂y/∂x. The chain rule multiplies it by dy.": _compute_sigmoid(x),
            "Check the sign of the exponent: the derivative approaches 1 for large x.": dy * _compute_sigmoid(-x),
            "Evaluate the derivative at self.x, not at dy.": dy * _compute_sigmoid(dy),
            "Multiply dy by the derivative, not by the output.": dy * np.logaddexp(0, x),
        }
        subject = f"For random x and dy of shape {shape}, your input_grad"
        hint = "Differentiate log(u) with u = 1 + eˣ at self.x, and multiply by dy."
        check_result(subject, layer.input_grad(dy.copy()), dy * _compute_sigmoid(x), hint, mistakes)


def check_prelu(answer: Layer, rng: RandomState) -> None:
    _check_contract(answer, rng, allow_automatic=False)
    for shape in BATCH_SHAPES:
        layer = _build_layer(answer, shape[1], rng)
        slopes = layer.get_tensor("a").copy()
        x, dy = rng.standard_normal((2, *shape))
        layer.forward(x.copy())
        layer.param_grads(dy.copy())
        mistakes = {
            "That is ∂y/∂x. The chain rule multiplies it by dy.": np.where(x > 0, 1, slopes),
            "Use the learned slope self.a, not its initial value.": np.where(x > 0, dy, 0.25 * dy),
            "Select the branch by the sign of self.x, not of dy.": np.where(dy > 0, dy, slopes * dy),
        }
        subject = f"For random x and dy of shape {shape}, your input_grad"
        hint = "Find ∂y/∂x separately for x > 0 and for x ≤ 0, and multiply by dy."
        check_result(subject, layer.input_grad(dy.copy()), np.where(x > 0, dy, slopes * dy), hint, mistakes)

        sample_gradients = dy * np.minimum(x, 0)
        mistakes = {
            "Sum over the samples. dy already includes the loss's division by their number.": (
                sample_gradients.mean(axis=0)
            ),
            "Where x > 0, y does not depend on a.": (dy * x).sum(axis=0),
            'Assign the gradient to self.grads["a"].': np.zeros_like(slopes),
        }
        subject = f"For random x and dy of shape {shape}, your gradient of a"
        hint = "Multiply ∂y/∂a by dy, and sum over axis 0."
        check_result(subject, layer.grads["a"], sample_gradients.sum(axis=0), hint, mistakes)


def check_swish(answer: Layer, rng: RandomState) -> None:
    _check_contract(answer, rng, allow_automatic=True)
    for shape in BATCH_SHAPES:
        layer = _build_layer(answer, shape[1], rng)
        beta = layer.get_tensor("beta").copy()
        x = rng.standard_normal(shape)
        mistakes = {
            "Multiply the sigmoid's argument by self.beta.": x * _compute_sigmoid(x),
            "Multiply the sigmoid by x.": _compute_sigmoid(beta * x),
            "Check the sign of the exponent.": x * _compute_sigmoid(-beta * x),
        }
        subject = f"For a random x of shape {shape} and a random beta, your output"
        hint = "Compute the sigmoid of self.beta * x, and multiply it by x."
        check_result(subject, layer.forward(x.copy()), x * _compute_sigmoid(beta * x), hint, mistakes)
    report = check_gradients(answer, seed=rng.randint(1000))
    if not report:
        raise WrongAnswerError(str(report), "Define only forward, and do not call stop_gradient in it.")


def check_activation(answer: Callable[[], Layer], rng: RandomState) -> None:
    """The training seeds are fixed, so that the visible and the hidden test agree on a borderline answer."""
    activation = answer()
    if not isinstance(activation, Layer):
        hint = "Return an instance of a layer class, with parentheses after the class name."
        raise WrongAnswerError(f"Your function returned {format_value(activation)}.", hint)
    model = mlp(*[32] * 6, activation=activation)
    result = compare(model, load_dataset("digits"), optimizer=SGD(), lr=0.1, seeds=3, epochs=10, progress=False)
    accuracy = result.runs["val_accuracy"].mean(skipna=False)
    if not accuracy > 0.85:
        hint = "The gradient is multiplied by the activation's derivative six times. Choose one where that is near 1."
        raise WrongAnswerError(f"With {activation!r}, the mean validation accuracy is {accuracy:.2f}.", hint)


CHECKS = {1: check_softplus, 2: check_prelu, 3: check_swish, 4: check_activation}
