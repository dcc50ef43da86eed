"""numpy functions that are written in terms of the primitives in rules.py, and so need no rule of their own.

Each has numpy's parameter names. ``tensor.apply(primitive, ...)`` records a primitive on the tensor's tape.
"""

import itertools
import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mltoolkit.autodiff.rules import cast_array, concatenate_pair, contract_pair, multiply_matrices
from mltoolkit.autodiff.tape import NotDifferentiableError


def _apply(primitive: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Record ``primitive`` if an argument is a Tensor, and call it otherwise."""
    for argument in arguments:
        if hasattr(argument, "tape"):
            return argument.apply(primitive, *arguments, **keywords)
    return primitive(*arguments, **keywords)


def _reduce(primitive: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None:
        a = a.astype(dtype)
    return _apply(primitive, a, axis=axis, keepdims=keepdims)


def _compute_mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    total = np.sum(a, axis, dtype, keepdims=keepdims)
    return total / (a.size // max(total.size, 1))


def _compute_average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    """Σ w·a / Σ w"""
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(a):
        weights = np.moveaxis(np.reshape(weights, (-1,) + (1,) * (np.ndim(a) - 1)), 0, axis)
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


def _compute_variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    """Σ (a − mean)² / (n − ddof)"""
    total = np.sum(np.square(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return total / (a.size // total.size - ddof)


def _compute_root(a: Any, degree: float = 2) -> Any:
    """a^(1 / degree), with the subgradient 0 at a = 0, where a norm has no derivative"""
    is_zero = a == 0
    return np.where(is_zero, 0, (a + is_zero) ** (1 / degree))


def _compute_std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return _compute_root(np.var(a, axis, ddof=ddof, keepdims=keepdims))


def _compute_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """(Σ |x|ᵖ)^(1 / p)"""
    if ord in (None, "fro"):
        return _compute_root(np.sum(np.square(x), axis, keepdims=keepdims))
    is_vector_norm = np.size(axis) == 1 and (axis is not None or x.ndim == 1)
    if not is_vector_norm or ord <= 0:
        raise NotDifferentiableError(f"np.linalg.norm with ord={ord!r} and axis={axis} has no automatic gradient.")
    if ord == math.inf:
        return np.max(abs(x), axis, keepdims=keepdims)
    return _compute_root(np.sum(abs(x) ** ord, axis, keepdims=keepdims), ord)


def _compute_cumsum(a: Any, axis: int | None = None) -> Any:
    if axis is None:
        return _apply(np.cumsum, np.ravel(a), axis=0)
    return _apply(np.cumsum, a, axis=axis)


def _compute_differences(a: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        a = np.delete(a, 0, axis) - np.delete(a, -1, axis)
    return a


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, exceeds in [(a_min, np.less), (min, np.less), (a_max, np.greater), (max, np.greater)]:
        if bound is not None:
            a = np.where(exceeds(a, bound), bound, a)
    return a


def _select(condition: Any, *branches: Any) -> Any:
    if hasattr(condition, "tape"):
        condition = condition != 0
    return _apply(np.where, condition, *branches)


def _sort(a: Any, axis: int = -1) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis), axis)


def _compute_matmul(a: Any, b: Any) -> Any:
    """A vector counts as a column on the right, and as a row on the left."""
    if isinstance(a, list | tuple) or isinstance(b, list | tuple):
        return _compute_matmul(np.reshape(a, np.shape(a)), np.reshape(b, np.shape(b)))
    if b.ndim == 1:
        return _compute_matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _compute_matmul(a[None], b)[..., 0, :]
    return _apply(multiply_matrices, a, b)


def _compute_dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    if np.ndim(b) <= 2:
        return _compute_matmul(a, b)
    return np.tensordot(a, b, (-1, -2))


def _compute_tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Move the summed axes to the end of ``a`` and the start of ``b``, and multiply the two as matrices."""
    if isinstance(axes, int):
        axes = (range(-axes, 0), range(axes))
    a_axes = normalize_axis_tuple(axes[0], a.ndim)
    count = len(a_axes)
    a = np.moveaxis(a, a_axes, range(-count, 0))
    b = np.moveaxis(b, axes[1], range(count))
    size = math.prod(b.shape[:count])
    product = a.reshape(-1, size) @ b.reshape(size, -1)
    return product.reshape(a.shape[: a.ndim - count] + b.shape[count:])


def _parse_subscripts(subscripts: str, operands: Sequence[Any]) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with unused letters in place of "..."."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    unused = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    terms = inputs.split(",")
    counts = [np.ndim(operand) - len(term.replace("...", "")) for term, operand in zip(terms, operands, strict=True)]
    terms = [term.replace("...", unused[:count][::-1]) for term, count in zip(terms, counts, strict=True)]
    return terms, output.replace("...", unused[: max(counts)][::-1])


def _compute_einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    """Contract the operands one pair at a time, from the left, whatever ``optimize`` says."""
    if not isinstance(subscripts, str):
        raise NotDifferentiableError("np.einsum has an automatic gradient only with a string of subscripts.")
    terms, output = _parse_subscripts(subscripts, operands)
    result = np.ones((), np.float32)
    result_axes = ""
    for index, (axes, operand) in enumerate(zip(terms, operands, strict=True)):
        later_axes = "".join(terms[index + 1 :]) + output
        for letter in dict.fromkeys(axes):
            while axes.count(letter) > 1:  # a repeated letter selects a diagonal
                operand = np.diagonal(operand, 0, axes.index(letter), axes.rindex(letter))
                axes = "".join(axes.replace(letter, "", 1).rsplit(letter, 1)) + letter
            if letter not in result_axes + later_axes:
                operand = np.sum(operand, axes.index(letter))
                axes = axes.replace(letter, "")
        y_axes = "".join(letter for letter in dict.fromkeys(result_axes + axes) if letter in later_axes)
        if index == len(terms) - 1:
            y_axes = output
        result = _apply(contract_pair, result, operand, a_axes=result_axes, b_axes=axes, y_axes=y_axes)
        result_axes = y_axes
    return result


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    """Join the two halves, so that n arrays take log n copies of each element."""
    if axis is None:
        return _concatenate([np.ravel(array) for array in arrays])
    if len(arrays) == 1:
        return np.copy(arrays[0])
    if len(arrays) > 2:
        middle = len(arrays) // 2
        arrays = [_concatenate(arrays[:middle], axis), _concatenate(arrays[middle:], axis)]
    return _apply(concatenate_pair, *arrays, axis=axis)


def _stack_horizontally(tup: Sequence[Any]) -> Any:
    arrays = [np.atleast_1d(array) for array in tup]
    return _concatenate(arrays, min(1, arrays[0].ndim - 1))


def _split(split: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    sizes = [len(part) for part in split(np.arange(ary.shape[axis]), indices_or_sections)]
    bounds = [0, *itertools.accumulate(sizes)]
    if np.ndim(indices_or_sections):
        bounds = [0, *indices_or_sections, ary.shape[axis]]
    leading_slices = (slice(None),) * (axis % ary.ndim)
    return [ary[(*leading_slices, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NotDifferentiableError(f"np.pad with mode={mode!r} has no automatic gradient.")
    padded = array.rearrange(partial(np.pad, pad_width=pad_width, mode=mode))
    if np.any(constant_values):
        padded = padded + np.pad(np.zeros(array.shape, array.dtype), pad_width, constant_values=constant_values)
    return padded


def _create_full(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = np.zeros_like(a, dtype, shape=shape)
    result[...] = fill_value
    return result


def _cast(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    if not copy and x.dtype == dtype:
        return x
    return _apply(cast_array, x, dtype=dtype)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.sum: partial(_reduce, np.sum),
    np.prod: partial(_reduce, np.prod),
    np.max: partial(_reduce, np.max),
    np.amax: partial(_reduce, np.max),
    np.min: partial(_reduce, np.min),
    np.amin: partial(_reduce, np.min),
    np.mean: _compute_mean,
    np.average: _compute_average,
    np.var: _compute_variance,
    np.std: _compute_std,
    np.linalg.norm: _compute_norm,
    np.cumsum: _compute_cumsum,
    np.diff: _compute_differences,
    np.trace: lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
    np.clip: _clip,
    np.where: _select,
    np.sort: _sort,
    np.matmul: _compute_matmul,
    np.dot: _compute_dot,
    np.tensordot: _compute_tensordot,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.einsum: _compute_einsum,
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: _concatenate([np.expand_dims(array, axis) for array in arrays], axis),
    np.hstack: _stack_horizontally,
    np.vstack: lambda tup: _concatenate([np.atleast_2d(array) for array in tup]),
    np.column_stack: lambda tup: _concatenate([np.reshape(array, (len(array), -1)) for array in tup], 1),
    np.split: partial(_split, np.split),
    np.array_split: partial(_split, np.array_split),
    np.pad: _pad,
    np.full_like: _create_full,
    np.astype: _cast,
}
