"""The public functions of automatic differentiation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mltoolkit.autodiff.tape import NotDifferentiableError, Tape
from mltoolkit.autodiff.tensor import Tensor, create_variable
from mltoolkit.utils.arrays import Array


def grad(function: Callable[..., Any]) -> Callable[..., Array]:
    """Return the gradient of ``function`` with respect to its first argument, as a function of the same arguments.

    ``function`` is written in numpy and returns one number. ``grad(lambda w: (w**2).sum())([1, 2])`` is [2, 4].
    """

    def compute_gradient(x: ArrayLike, *arguments: Any, **keywords: Any) -> Array:
        point = np.asarray(x)
        if point.dtype.kind in "biu":
            point = point.astype(float)
        tape = Tape()
        variable = create_variable(point, tape)
        y = call_traced(function, variable, *arguments, **keywords)
        if y is None:
            raise TypeError(f"{getattr(function, '__qualname__', function)} returned None. Add a return statement.")
        if np.size(y) != 1:
            raise ValueError(f"A gradient needs a function that returns one number; got shape {np.shape(y)}.")
        gradients = {}
        if isinstance(y, Tensor):
            gradients = tape.backpropagate(y.get_index(tape), np.ones_like(y.value))
        if variable.index not in gradients:
            return np.zeros_like(point)
        return np.array(gradients[variable.index], point.dtype)

    return compute_gradient


def stop_gradient(x: Any) -> Any:
    """Return the value of ``x`` as a plain array, through which no gradient flows."""
    if isinstance(x, Tensor):
        return x.value.copy()
    return x


def call_traced(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call ``function``. numpy wraps the error of ``array[0] = tensor`` in a ValueError, which this unwraps."""
    try:
        return function(*arguments, **keywords)
    except ValueError as error:
        if isinstance(error.__cause__, NotDifferentiableError):
            raise NotDifferentiableError(*error.__cause__.args) from error
        raise
