"""The checks of lab 2 accept right answers, and give each wrong answer its hint."""

import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_not_done, assert_rejected, raise_not_implemented

import mltoolkit as mt


def create_softplus(**methods):
    def forward(self, x):
        self.x = x
        return np.logaddexp(0, x)

    return type("Softplus", (mt.Layer,), {"forward": forward, **methods})()


def compute_input_grad(self, dy):
    return np.where(self.x > 0, dy, self.a * dy)


def assign_sum(self, dy):
    self.grads["a"] = (dy * np.minimum(self.x, 0)).sum(axis=0)


def assign_einsum(self, dy):
    self.grads["a"][...] = np.einsum("ij,ij->j", dy, self.x * (self.x <= 0))


def accumulate_sum(self, dy):
    self.grads["a"] += (dy * np.minimum(self.x, 0)).sum(axis=0)


def assign_mean(self, dy):
    self.grads["a"] = (dy * np.minimum(self.x, 0)).mean(axis=0)


def assign_unmasked_sum(self, dy):
    self.grads["a"] = (dy * self.x).sum(axis=0)


def create_prelu(input_grad=compute_input_grad, param_grads=assign_sum):
    """A method that is None is left undefined."""

    def build(self, shape, rng):
        self.add_param("a", np.full(shape, 0.25))

    def forward(self, x):
        self.x = x
        return np.where(x > 0, x, self.a * x)

    methods = {"build": build, "forward": forward, "input_grad": input_grad, "param_grads": param_grads}
    return type("PReLU", (mt.Layer,), {name: method for name, method in methods.items() if method})()


def create_swish(forward):
    def build(self, shape, rng):
        self.add_param("beta", np.ones(shape))

    return type("Swish", (mt.Layer,), {"build": build, "forward": forward})()


class Step(mt.Layer):
    def forward(self, x):
        return np.sign(x)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1, create_softplus(input_grad=lambda self, dy: dy / (1 + np.exp(-self.x)))),
        (1, create_softplus(input_grad=lambda self, dy: dy * (1 + np.tanh(self.x / 2)) / 2)),
        (2, create_prelu()),
        (2, create_prelu(lambda self, dy: dy * ((self.x > 0) + self.a * (self.x <= 0)), assign_einsum)),
        (3, create_swish(lambda self, x: x / (1 + np.exp(-self.beta * x)))),
        (3, create_swish(lambda self, x: x * (1 + np.tanh(self.beta * x / 2)) / 2)),
    ],
)
def test_right_answer_is_accepted(exercise, answer):
    assert_accepted(2, exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (1, create_softplus(), "input_grad is automatic"),
        (1, create_softplus(input_grad=lambda self, dy: 1 / (1 + np.exp(-self.x))), "multiplies it by dy"),
        (1, create_softplus(input_grad=lambda self, dy: dy / (1 + np.exp(self.x))), "sign of the exponent"),
        (1, create_softplus(input_grad=lambda self, dy: dy / (1 + np.exp(-dy))), "not at dy"),
        (1, create_softplus(input_grad=lambda self, dy: np.divide(dy, 1 + np.exp(-self.x), out=dy)), "in place"),
        (2, create_prelu(param_grads=accumulate_sum), "accumulates"),
        (2, create_prelu(param_grads=assign_mean), "Sum over the samples"),
        (2, create_prelu(param_grads=assign_unmasked_sum), "does not depend on a"),
        (2, create_prelu(param_grads=None), "param_grads is automatic"),
        (2, create_prelu(input_grad=None), "input_grad is automatic"),
        (2, create_prelu(lambda self, dy: np.where(self.x > 0, dy, 0.25 * dy)), "learned slope"),
        (3, create_swish(lambda self, x: x / (1 + np.exp(-x))), "by self.beta"),
        (3, create_swish(lambda self, x: 1 / (1 + np.exp(-self.beta * x))), "sigmoid by x"),
        (3, create_swish(lambda self, x: x / (1 + np.exp(self.beta * x))), "sign of the exponent"),
        (3, create_swish(lambda self, x: x / mt.stop_gradient(1 + np.exp(-self.beta * x))), "stop_gradient"),
        (4, lambda: mt.Tanh, "instance"),
        (4, lambda: None, "instance"),
    ],
)
def test_wrong_answer_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(2, exercise, answer, expected_hint)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1, create_softplus(input_grad=raise_not_implemented)),
        (2, create_prelu(raise_not_implemented, raise_not_implemented)),
        (3, create_swish(raise_not_implemented)),
        (4, raise_not_implemented),
    ],
)
def test_blank_answer_is_not_done(exercise, answer):
    assert_not_done(2, exercise, answer)


@pytest.mark.slow
@pytest.mark.parametrize(("exercise", "answer"), [(4, mt.Tanh), (4, mt.ReLU), (4, create_prelu)])
def test_right_answer_that_trains_is_accepted(exercise, answer):
    assert_accepted(2, exercise, answer, seeds=[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [(4, mt.Sigmoid, "derivative"), (4, mt.GELU, "derivative"), (4, Step, "derivative")],
)
def test_wrong_answer_that_trains_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(2, exercise, answer, expected_hint, seeds=[0])
