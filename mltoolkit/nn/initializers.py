"""Initializers: the distributions of initial weights. ``init=`` takes a name, an ``Initializer`` or a function."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.byte_sizes import check_available_memory
from mltoolkit.utils.component import Component
from mltoolkit.utils.foreign_names import FOREIGN_INITIALIZER_NAMES
from mltoolkit.utils.validation import check_choice, check_non_negative, check_positive, check_type

InitializerFunction = Callable[[Shape, RandomState], ArrayLike]


class Allocator(RandomState):
    """A random stream for ``Layer.build`` that also decides where new weights are stored."""

    def allocate(self, shape: Shape, draw: Callable[[Shape], Array]) -> Any:
        """Return an array of ``shape``. ``draw`` gives the values for it, or for consecutive slices of it."""
        raise NotImplementedError


class PlaceholderGenerator(RandomState):
    """A random stream for weights that saved weights will replace. No initializer runs on it."""


class Initializer(Component):
    """The base class of initializers. A weight has its output units on the last axis."""

    #: Whether the elements are independent, so that consecutive slices of a weight can be drawn separately.
    is_elementwise = True

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        raise NotImplementedError


class Glorot(Initializer):
    """Uniform with variance 2 / (fan_in + fan_out) (Glorot and Bengio 2010)."""

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        limit = math.sqrt(6 / (fan_in + fan_out))
        return rng.uniform(-limit, limit, shape)


class He(Initializer):
    """Normal with variance 2 / fan_in, which compensates for the half that ReLU drops (He et al. 2015)."""

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        return rng.normal(0, math.sqrt(2 / fan_in), shape)


class LeCun(Initializer):
    """Normal with variance 1 / fan_in, which preserves the variance of a linear layer's input."""

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        return rng.normal(0, math.sqrt(1 / fan_in), shape)


class Normal(Initializer):
    """Initial weights with mean 0 and standard deviation ``std``: ``Dense(32, init=Normal(0.1))``."""

    def __init__(self, std: float = 0.01) -> None:
        self.std = check_non_negative("std", std)

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        return rng.normal(0, self.std, shape)


class Orthogonal(Initializer):
    """Initial weights W = gain·Q, where Q has orthonormal columns, or orthonormal rows if it has fewer rows.

    Q has a column for each index of the weight's last axis.
    """

    is_elementwise = False

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = check_positive("gain", gain)

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        row_count = math.prod(shape[:-1])
        column_count = shape[-1]
        matrix = rng.normal(0, 1, (max(row_count, column_count), min(row_count, column_count)))
        q, r = np.linalg.qr(matrix)
        q *= np.copysign(self.gain, np.diagonal(r))  # QR's sign convention would bias the distribution of Q
        if row_count < column_count:
            q = q.T
        return np.ascontiguousarray(q).reshape(shape)


class FunctionInitializer(Initializer):
    """W = function(shape, rng), for a user's function. A file stores only the function's ``name``."""

    is_elementwise = False
    function: InitializerFunction | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def from_function(cls, function: InitializerFunction) -> Self:
        initializer = cls(getattr(function, "__name__", type(function).__name__))
        initializer.function = function
        return initializer

    def draw(self, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
        if self.function is None:
            raise ValueError(
                f"its init was the function {self.name}, and a file stores no code. "
                "To draw new weights, create the layer again with that function as init."
            )
        weights = np.array(self.function(shape, rng), np.float64, order="C")
        if weights.shape != shape:
            raise ValueError(f"init={self.name} must return an array shaped {shape}; got shape {weights.shape}.")
        if not np.isfinite(weights).all():
            raise ValueError(f"init={self.name} returned NaN or infinite weights.")
        return weights


INITIALIZERS: dict[str, Initializer] = {
    "glorot": Glorot(),
    "he": He(),
    "lecun": LeCun(),
    "normal": Normal(),
    "orthogonal": Orthogonal(),
    "zeros": Normal(0),
}
InitArgument = str | Initializer | InitializerFunction


def check_initializer(init: InitArgument) -> str | Initializer:
    """Validate an ``init`` argument, and return it in a form that a file can store."""
    if isinstance(init, str):
        for name, foreign_names in FOREIGN_INITIALIZER_NAMES.items():
            if init in foreign_names:
                raise ValueError(f"There is no initializer {init!r}. Use init={name!r}.")
        return check_choice("init", init, INITIALIZERS)
    if callable(init) and not isinstance(init, type):
        return FunctionInitializer.from_function(init)
    check_type("init", init, Initializer, '"he", mt.Normal(0.1) or a function of (shape, rng)')
    assert isinstance(init, Initializer)
    return init


def initialize_weights(init: str | Initializer, shape: Shape, fan_in: int, fan_out: int, rng: RandomState) -> Array:
    """Draw in float64, so that one seed gives the same initial weights in every dtype."""
    if isinstance(rng, PlaceholderGenerator):
        initializer: Initializer = Normal(0)
    elif isinstance(init, str):
        initializer = INITIALIZERS[init]
    else:
        initializer = init

    def draw(chunk_shape: Shape) -> Array:
        return initializer.draw(chunk_shape, fan_in, fan_out, rng)

    if isinstance(rng, Allocator):
        if not initializer.is_elementwise:
            raise ValueError(
                f"init={init!r} needs the entire weight in memory, so it cannot be combined with swap. "
                'Omit swap, or use init="glorot", "he", "lecun" or mt.Normal(std).'
            )
        weights: Array = rng.allocate(shape, draw)
        return weights
    element_count = math.prod(shape)
    check_available_memory(12 * element_count, f"making its {element_count:,} weights", "Make it smaller.")
    return draw(shape)
