"""The vector-Jacobian product of each primitive function y = f(a, b, ...).

A rule takes (dy, y, a, b, ...), all plain arrays, and returns the gradient of one argument. ``RULES[f]`` has one rule
for each positional argument; None marks an argument that has no gradient. ``sum_to_shape`` then undoes broadcasting.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mltoolkit.utils.arrays import Array, Shape, get_cached_ones

Rule = Callable[..., Any]


def sum_to_shape(gradient: Array, shape: Shape) -> Array:
    """Broadcasting copies an element along an axis, so its gradient is the sum along that axis."""
    if gradient.ndim == 2 and gradient.shape[1:] == shape:  # a bias; the product is faster than np.sum
        return get_cached_ones(len(gradient), gradient.dtype).dot(gradient)
    added_count = gradient.ndim - len(shape)
    axes = [*range(added_count), *(added_count + axis for axis, size in enumerate(shape) if size == 1)]
    return gradient.sum(axis=tuple(axes)).reshape(shape)


def _select_gradient(dy: Array, is_selected: Array, is_tied: Array) -> Array:
    """The gradient of a maximum or minimum goes to the selected argument. A tie divides it."""
    return dy * is_selected + 0.5 * dy * is_tied


def _restore_axes(reduced: Array, axis: Any, keepdims: bool) -> Array:
    if keepdims or axis is None:
        return reduced
    return np.expand_dims(reduced, axis)


def _backpropagate_sum(dy: Array, y: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """da = dy, for each summand"""
    da = np.empty(a.shape, dy.dtype)
    da[...] = _restore_axes(dy, axis, keepdims)
    return da


def _backpropagate_extremum(dy: Array, y: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """da = dy / n at the n elements that equal y"""
    mask = (a == _restore_axes(y, axis, keepdims)).astype(a.dtype)
    return _restore_axes(dy, axis, keepdims) * mask / mask.sum(axis=axis, keepdims=True)


def _backpropagate_prod(dy: Array, y: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """daᵢ = dy·Πⱼ aⱼ over j ≠ i, which is nonzero only if no other factor is 0"""
    is_zero = a == 0
    factors = np.where(is_zero, 1, a)
    has_no_other_zero = is_zero.sum(axis=axis, keepdims=True) == is_zero
    return _restore_axes(dy, axis, keepdims) * has_no_other_zero * factors.prod(axis=axis, keepdims=True) / factors


def get_items(a: Array, key: Any) -> Array:
    return a[key]


def _backpropagate_index(dy: Array, y: Array, a: Array, key: Any) -> Array:
    """da[key] += dy, once for each occurrence of a repeated index"""
    da = np.zeros(a.shape, dy.dtype)
    if np.may_share_memory(a, y):  # a slice repeats no index
        da[key] = dy
    else:
        np.add.at(da, key, dy)
    return da


def replace_items(a: Array, b: Array, key: Any) -> Array:
    """A copy of ``a`` after ``a[key] = b``."""
    y = np.array(a)
    y[key] = b
    return y


def _backpropagate_assigned_items(dy: Array, y: Array, a: Array, b: Array, key: Any) -> Array:
    """db = dy[key], except for an element that a repeated index overwrites"""
    selected = dy[key]
    element_ids = np.arange(selected.size).reshape(selected.shape)
    db = selected * (replace_items(np.zeros(a.shape, int), element_ids, key)[key] == element_ids)
    return db.reshape((1,) * (b.ndim - db.ndim) + db.shape)


def backpropagate_rearrangement(dy: Array, a: Array, rearrange: Callable[[Array], Array]) -> Array:
    """For a function that only moves or copies elements, or inserts zeros: daᵢ = Σ dy over the copies of aᵢ.

    Applied to the ids 1, 2, ..., the function shows the source of each output element.
    """
    source_ids = rearrange(np.arange(1, a.size + 1).reshape(a.shape))
    sums = np.bincount(np.ravel(source_ids), np.ravel(dy), a.size + 1)
    return sums[1:].reshape(a.shape).astype(dy.dtype)


def multiply_matrices(a: Array, b: Array) -> Array:
    """a·b, where both have at least two axes. ``dot`` has less overhead than ``matmul``."""
    if a.ndim == b.ndim == 2:
        return a.dot(b)
    return a @ b


def concatenate_pair(a: Array, b: Array, axis: int) -> Array:
    return np.concatenate((a, b), axis)


def contract_pair(a: Array, b: Array, a_axes: str, b_axes: str, y_axes: str) -> Array:
    """``np.einsum`` of two operands. Each letter occurs in at least two of the three strings, and once in each."""
    return np.einsum(f"{a_axes},{b_axes}->{y_axes}", a, b)


def _backpropagate_contraction(dy: Array, other: Array, y_axes: str, other_axes: str, axes: str, shape: Shape) -> Array:
    """Exchange the operand and the output in the subscripts."""
    gradient = contract_pair(dy, other, y_axes, other_axes, axes)
    return np.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, shape))


def cast_array(a: Array, dtype: Any) -> Array:
    return a.astype(dtype)


def _replace_zeros(a: Array) -> Array:
    return a + (a == 0)


POWER_RULES = [
    lambda dy, y, a, b: dy * b * a ** (b - 1 + (b == 0)),  # b·aᵇ⁻¹; a⁰ is constant, also at a = 0
    lambda dy, y, a, b: dy * y * np.log(_replace_zeros(a)),  # aᵇ·log a
]
MAXIMUM_RULES = [
    lambda dy, y, a, b: _select_gradient(dy, a > b, a == b),
    lambda dy, y, a, b: _select_gradient(dy, b > a, a == b),
]
MINIMUM_RULES = MAXIMUM_RULES[::-1]

RULES: dict[Any, Sequence[Rule | None]] = {
    np.add: [lambda dy, y, a, b: dy, lambda dy, y, a, b: dy],
    np.subtract: [lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy],
    np.multiply: [lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a],
    np.divide: [lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b],
    np.remainder: [lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * (a // b)],  # y = a − b·⌊a / b⌋
    np.power: POWER_RULES,
    np.float_power: POWER_RULES,
    np.maximum: MAXIMUM_RULES,
    np.minimum: MINIMUM_RULES,
    np.logaddexp: [lambda dy, y, a, b: dy * np.exp(a - y), lambda dy, y, a, b: dy * np.exp(b - y)],  # log(eᵃ + eᵇ)
    np.hypot: [lambda dy, y, a, b: dy * a / _replace_zeros(y), lambda dy, y, a, b: dy * b / _replace_zeros(y)],
    np.arctan2: [lambda dy, y, a, b: dy * b / (a * a + b * b), lambda dy, y, a, b: -dy * a / (a * a + b * b)],
    np.positive: [lambda dy, y, a: dy],
    np.negative: [lambda dy, y, a: -dy],
    np.absolute: [lambda dy, y, a: dy * np.sign(a)],
    np.fabs: [lambda dy, y, a: dy * np.sign(a)],
    np.reciprocal: [lambda dy, y, a: -dy * y * y],
    np.square: [lambda dy, y, a: 2 * dy * a],
    np.sqrt: [lambda dy, y, a: dy / (2 * y)],
    np.cbrt: [lambda dy, y, a: dy / (3 * y * y)],
    np.exp: [lambda dy, y, a: dy * y],
    np.exp2: [lambda dy, y, a: dy * y * math.log(2)],
    np.expm1: [lambda dy, y, a: dy * (y + 1)],
    np.log: [lambda dy, y, a: dy / a],
    np.log2: [lambda dy, y, a: dy / (a * math.log(2))],
    np.log10: [lambda dy, y, a: dy / (a * math.log(10))],
    np.log1p: [lambda dy, y, a: dy / (1 + a)],
    np.sin: [lambda dy, y, a: dy * np.cos(a)],
    np.cos: [lambda dy, y, a: -dy * np.sin(a)],
    np.tan: [lambda dy, y, a: dy * (1 + y * y)],
    np.arcsin: [lambda dy, y, a: dy / np.sqrt(1 - a * a)],
    np.arccos: [lambda dy, y, a: -dy / np.sqrt(1 - a * a)],
    np.arctan: [lambda dy, y, a: dy / (1 + a * a)],
    np.sinh: [lambda dy, y, a: dy * np.cosh(a)],
    np.cosh: [lambda dy, y, a: dy * np.sinh(a)],
    np.tanh: [lambda dy, y, a: dy * (1 - y * y)],
    np.arcsinh: [lambda dy, y, a: dy / np.sqrt(a * a + 1)],
    np.arccosh: [lambda dy, y, a: dy / np.sqrt(a * a - 1)],
    np.arctanh: [lambda dy, y, a: dy / (1 - a * a)],
    np.where: [None, lambda dy, y, mask, a, b: np.where(mask, dy, 0), lambda dy, y, mask, a, b: np.where(mask, 0, dy)],
    multiply_matrices: [
        lambda dy, y, a, b: multiply_matrices(dy, b.mT),  # da = dy·bᵀ
        lambda dy, y, a, b: multiply_matrices(a.mT, dy),  # db = aᵀ·dy
    ],
    contract_pair: [
        lambda dy, y, a, b, a_axes, b_axes, y_axes: _backpropagate_contraction(dy, b, y_axes, b_axes, a_axes, a.shape),
        lambda dy, y, a, b, a_axes, b_axes, y_axes: _backpropagate_contraction(dy, a, y_axes, a_axes, b_axes, b.shape),
    ],
    np.sum: [_backpropagate_sum],
    np.prod: [_backpropagate_prod],
    np.max: [_backpropagate_extremum],
    np.min: [_backpropagate_extremum],
    np.cumsum: [lambda dy, y, a, axis: np.flip(np.cumsum(np.flip(dy, axis), axis), axis)],  # daᵢ = Σ dyⱼ over j ≥ i
    concatenate_pair: [
        lambda dy, y, a, b, axis: np.split(dy, [np.shape(a)[axis]], axis)[0],
        lambda dy, y, a, b, axis: np.split(dy, [np.shape(a)[axis]], axis)[1],
    ],
    cast_array: [lambda dy, y, a, dtype: dy.astype(a.dtype)],
    get_items: [_backpropagate_index],
    replace_items: [lambda dy, y, a, b, key: replace_items(dy, np.zeros(()), key), _backpropagate_assigned_items],
}

#: These only move or copy the elements of their first argument. ``backpropagate_rearrangement`` is their rule.
REARRANGEMENTS = {
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.broadcast_to, np.copy),
    *(np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose, np.flip, np.fliplr, np.flipud, np.rot90, np.roll),
    *(np.repeat, np.tile, np.take, np.take_along_axis, np.delete, np.diag, np.diagonal, np.tril, np.triu),
    np.lib.stride_tricks.sliding_window_view,
}

#: These are piecewise constant, so their derivative is 0 wherever it exists.
PIECEWISE_CONSTANT_FUNCTIONS = {
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isclose, np.allclose),
    *(np.logical_and, np.logical_or, np.logical_not, np.logical_xor, np.any, np.all, np.array_equal),
    *(np.isfinite, np.isnan, np.isinf, np.signbit, np.sign, np.floor, np.ceil, np.rint, np.trunc, np.round, np.around),
    *(np.floor_divide, np.argmax, np.argmin, np.argsort, np.argpartition, np.nonzero, np.count_nonzero),
    *(np.searchsorted, np.digitize, np.shape, np.ndim, np.size, np.result_type),
    *(np.zeros_like, np.ones_like, np.empty_like),
}
