"""Each numpy function gives numpy's value on a Tensor, and a gradient that matches finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from mltoolkit.autodiff.gradient import grad, stop_gradient
from mltoolkit.autodiff.rules import RULES
from mltoolkit.autodiff.tape import NotDifferentiableError

UFUNCS = [function for function in RULES if isinstance(function, np.ufunc)]
EXPRESSIONS = """
x @ x.T; x @ x[0]; x[:, 0] @ x; x[0] @ x[1]; x.reshape(3, 2, 2) @ x[:2]; np.ones((2, 3)) @ x; x.dot(x.mT)
np.dot(x, x.reshape(1, 4, 3)); np.outer(x, x[0]); np.tensordot(x, x); np.tensordot(x, x, (0, 0)); x**2; 2**x; x**0
np.einsum("ij,kj->ik", x, x); np.einsum("...j,j", x, x[0]); np.einsum("ii", x[:, :3]); np.einsum("ij->j", x)
np.einsum("ij,ik,il->l", x, x, x); np.einsum("ij,ij->i", x, x[:, :1]); np.clip(x, -0.5, 0.5); x.clip(min=0)
np.where(x > 0, x, x[0] ** 2); x.sum(); x.mean(0); x.var(1, ddof=1); x.std(axis=-1, keepdims=True); x.max(1); x.min()
x.prod(0); (x * (x > 0)).prod(1); x.cumsum(); np.cumsum(x, 1); np.linalg.norm(x); np.linalg.norm(x, 1, axis=1)
np.linalg.norm(x, np.inf, 0); np.average(x, 1, x[0] ** 2); np.diff(x); np.trace(x); np.sort(x); np.add.reduce(x)
x.transpose(1, 0); np.swapaxes(x, 0, 1); np.expand_dims(x, 1).squeeze(); x.T.flatten(); np.reshape(x, (2, 6))
np.concatenate([x, np.ones((3, 1)), x * x], -1); np.stack([x, x * x], 1); np.hstack([x, x]); np.vstack([x, x[0]])
np.split(x, 2, 1)[1]; np.array_split(x, [1])[1]; np.pad(x, 1, constant_values=2); np.pad(x, 2, "reflect"); np.triu(x)
np.repeat(x, 2, 0); np.tile(x, (2, 2)); np.roll(x, 1, 1); np.flip(x); x[[0, 0, 2]]; x[x > 0]; x[1, 2]; x[:, None, ::2]
np.take_along_axis(x, np.argsort(x)[:, [0, 0]], 1); x.astype(np.float64); np.sign(x) * x; sum(row for row in x)
np.full_like(x, 2) * x; np.lib.stride_tricks.sliding_window_view(x, 2, 1); np.column_stack([x, x[:, 0]])
"""


def assert_matches_finite_differences(function, x):
    expected_value = function(x)
    rng = np.random.default_rng(0)
    dy = rng.normal(size=np.shape(expected_value))
    direction = rng.normal(size=x.shape)

    def compute_objective(tensor):
        y = function(tensor)
        np.testing.assert_allclose(stop_gradient(y), expected_value, strict=True)
        return np.sum(y * dy)

    expected = np.sum(dy * (function(x + 1e-6 * direction) - function(x - 1e-6 * direction))) / 2e-6
    assert np.sum(grad(compute_objective)(x) * direction) == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_function_matches_finite_differences(expression):
    x = np.random.default_rng(1).normal(size=(3, 4))
    assert_matches_finite_differences(eval(f"lambda x: {expression}"), x)


@settings(max_examples=8)
@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3), st.integers(0, 99))
def test_ufuncs_match_finite_differences_under_broadcasting(shapes, seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.uniform(0.1, 0.9, shape) for shape in shapes.input_shapes)
    for ufunc in UFUNCS:
        if ufunc.nin == 1:
            assert_matches_finite_differences(ufunc, a + (ufunc is np.arccosh))
        else:
            assert_matches_finite_differences(lambda a, ufunc=ufunc: ufunc(a, b), a)
            assert_matches_finite_differences(lambda b, ufunc=ufunc: ufunc(a, b), b)


def test_assignment_has_numpy_semantics_for_views_and_repeated_indices():
    def assign_items(x):
        y = np.tanh(x)
        column = y[:, 0]
        y += x[0]
        y[:, 1] *= y[:, 2]
        row = y.T[3]
        row *= column
        y[[0, 0]] = x[1:] ** 2
        y[y < -1] = 0
        result = np.zeros_like(x, shape=(4, 4))
        result[:3] = y
        mask = np.ones(4)
        result[3] = x[0] * mask
        mask[:] = 5
        total = column.sum()
        first_total = total
        total += x[0, 0]
        return result * total + first_total

    assert_matches_finite_differences(assign_items, np.random.default_rng(2).normal(size=(3, 4)))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("np.linalg.inv(x)", "np.linalg.inv"),
        ("np.asarray(x)", "np.asarray"),
        ("np.array([x[0, 0], x[1, 1]])", "np.array"),
        ("float(x.sum())", "float"),
        ("x.sum().item()", "item"),
        ("np.zeros((2, 2))[:] = x", "assignment into a plain array"),
        ("np.zeros(2)[0] = x[0, 0]", "assignment into a plain array"),
        ("np.exp(x, out=np.zeros((2, 2)))", "np.exp with out="),
        ("np.sum(x, out=np.zeros(()))", "np.sum.*out"),
        ("np.add.accumulate(x)", "np.add.accumulate"),
        ("x[0] += 1", "in place"),
    ],
)
def test_unsupported_operation_is_named(statement, message):
    with pytest.raises(NotDifferentiableError, match=message):
        grad(lambda x: exec(statement, {"np": np, "x": x}))(np.eye(2))


def test_stop_gradient_and_norm_at_zero():
    np.testing.assert_array_equal(grad(lambda x: np.sum(x * stop_gradient(x)))([1, 2]), [1, 2])
    np.testing.assert_array_equal(grad(np.linalg.norm)([0, 0]), [0, 0])
