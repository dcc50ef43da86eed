"""An array that records each numpy function applied to it on a tape.

numpy passes every call that has a Tensor among its arguments to ``__array_ufunc__`` or ``__array_function__``.
"""

import inspect
import operator
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mltoolkit.autodiff import rules
from mltoolkit.autodiff.composites import COMPOSITES
from mltoolkit.autodiff.tape import NotDifferentiableError, Tape
from mltoolkit.utils.arrays import Array, Shape

#: ``tensor.sum(...)`` is ``np.sum(tensor, ...)``, and so on.
METHOD_NAMES = {
    *("sum", "mean", "var", "std", "max", "min", "prod", "cumsum", "dot", "round", "trace", "astype", "copy"),
    *("ravel", "squeeze", "swapaxes", "repeat", "take", "diagonal", "argmax", "argmin", "argsort", "any", "all"),
}
REDUCTIONS: dict[Any, Any] = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}


class Tensor(NDArrayOperatorsMixin):
    """``value`` is a plain array. ``index`` is its entry on ``tape``, or None for a constant."""

    is_read_only = False
    base: "Tensor | None" = None  # for a view: the tensor whose memory it shares
    create_view: Callable[[Any], Any]  # for a view: base → view
    views: tuple["weakref.ref[Tensor]", ...] = ()

    def __init__(self, value: Any, tape: Tape, index: int | None = None) -> None:
        self.value = value
        self.tape = tape
        self.index = index
        self.shape: Shape = value.shape
        self.ndim: int = value.ndim

    # Recording

    def apply(self, primitive: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Compute a function that has an entry in ``RULES``, and record how to differentiate it."""
        values = []
        indices: list[int | None] = []
        for argument in arguments:
            if type(argument) is Tensor:
                values.append(argument.value)
                indices.append(argument.get_index(self.tape))
                continue
            if isinstance(argument, (np.ndarray, list)):
                argument = np.array(argument)  # a copy: the caller may overwrite it before the backward pass
            values.append(argument)
            indices.append(None)
        y = primitive(*values, **keywords)

        def backward(dy: Array) -> list[Any]:
            gradients: list[Any] = [None] * len(values)
            for argument_index, rule in enumerate(rules.RULES[primitive]):
                if rule and indices[argument_index] is not None:
                    gradient = rule(dy, y, *values, **keywords)
                    if gradient.shape != values[argument_index].shape:
                        gradient = rules.sum_to_shape(gradient, values[argument_index].shape)
                    gradients[argument_index] = gradient
            return gradients

        if y.dtype.kind in "biu":  # integers are piecewise constant
            return y
        if y.dtype.kind == "c":
            raise NotDifferentiableError("Complex numbers have no automatic gradient.")
        self.tape.saved_bytes += y.nbytes
        return Tensor(y, self.tape, self.tape.append(indices, backward))

    def rearrange(self, function: Callable[[Any], Any], keeps_order: bool = False) -> "Tensor":
        """Record a function that only moves or copies elements. ``keeps_order`` says that it only reshapes."""
        a = self.value

        def backward(dy: Array) -> list[Array]:
            if keeps_order:
                return [dy.reshape(a.shape)]
            return [rules.backpropagate_rearrangement(dy, a, function)]

        result = Tensor(function(a), self.tape, self.tape.append([self.index], backward))
        return self._register_view(result, function)

    def get_index(self, tape: Tape) -> int | None:
        if tape is not self.tape:
            raise NotDifferentiableError("A Tensor of another forward pass is used. Keep its .value instead.")
        return self.index

    # numpy's protocols

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords:
            if ufunc in rules.RULES:
                return self.apply(ufunc, *inputs)
            return self.__array_function__(ufunc, (), inputs, {})
        if method == "reduce" and ufunc in REDUCTIONS:
            return REDUCTIONS[ufunc](*inputs, **{"axis": 0, **keywords})
        if method != "__call__":
            raise NotDifferentiableError(f"np.{ufunc.__name__}.{method} has no automatic gradient.")
        target = keywords.get("out", [None])[0]
        if len(keywords) > 1 or type(target) is not Tensor:
            raise NotDifferentiableError(
                f"np.{ufunc.__name__} with {', '.join(f'{name}=' for name in keywords)} has no automatic gradient. "
                "If this is an in-place operator on a plain array, write y = y + z in place of y += z."
            )
        if isinstance(target.value, np.generic):  # a numpy scalar is immutable, so += creates a new one
            return ufunc(*inputs)
        target[...] = ufunc(*inputs)  # y += b
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if function in COMPOSITES:
            try:
                return COMPOSITES[function](*arguments, **keywords)
            except TypeError:
                _check_signature(function, arguments, keywords)
                raise
        if "out" in keywords or keywords.get("order", "C") != "C":
            raise NotDifferentiableError(f"{_get_name(function)} with out= or order= has no automatic gradient.")
        if function in rules.REARRANGEMENTS and arguments and arguments[0] is self:
            keeps_order = function in (np.expand_dims, np.squeeze, np.copy)
            options = map_nested(_copy_array, arguments[1:])
            return self.rearrange(lambda a: function(a, *options, **keywords), keeps_order)
        if function in rules.PIECEWISE_CONSTANT_FUNCTIONS:
            result = function(*get_values(arguments), **get_values(keywords))
            if isinstance(result, np.ndarray) and result.dtype.kind == "f":  # a Tensor may be assigned to it
                return Tensor(result, self.tape)
            return result
        raise NotDifferentiableError(f"{_get_name(function)} has no automatic gradient.")

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotDifferentiableError(
            "Conversion to a plain array would lose the gradient. np.asarray, np.array, scipy functions, methods of "
            "plain arrays and assignment into a plain array all convert. Use np.stack to join values, a @ b for "
            "a.dot(b), and np.zeros_like(x, shape=...) for an array to assign into."
        )

    def __float__(self) -> NoReturn:
        raise NotDifferentiableError(
            "float(), math functions and assignment into a plain array would lose the gradient. Use numpy functions, "
            "and mt.stop_gradient(x) for a value that needs no gradient."
        )

    # Views and assignment. The tape needs the old values, so an assignment creates a new array.

    def __getitem__(self, key: Any) -> Any:
        key = map_nested(_copy_array, key)
        return self._register_view(self.apply(rules.get_items, self, key=key), operator.itemgetter(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        is_replacement = key is ... and type(value) is Tensor and value.base is None
        if not (is_replacement and value.shape == self.shape and value.dtype == self.dtype):
            value = self.apply(rules.replace_items, self, value, key=map_nested(_copy_array, key))
        if self.is_read_only:
            raise NotDifferentiableError("An input or a parameter is changed in place. Write x = x + b, or copy it.")
        if self.base is None:
            self._set_value(value)
            return
        element_ids = self.create_view(np.arange(self.base.size).reshape(self.base.shape))
        self.base[np.unravel_index(element_ids, self.base.shape)] = value

    def _register_view(self, result: "Tensor", create_view: Callable[[Any], Any]) -> "Tensor":
        if np.may_share_memory(result.value, self.value):
            result.base = self
            result.create_view = create_view
            self.views = (*(view for view in self.views if view() is not None), weakref.ref(result))
        return result

    def _set_value(self, source: "Tensor") -> None:
        """Take the value of ``source``. As in numpy, the views of this tensor show it too."""
        self.value = source.value
        self.index = source.get_index(self.tape)
        for reference in self.views:
            view = reference()
            if view is not None:
                view._set_value(view.create_view(self))

    # The attributes and methods of an array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: Any) -> Any:
        return self.rearrange(lambda a: a.transpose(*axes))

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        if order != "C":
            raise NotDifferentiableError(f"reshape with order={order!r} has no automatic gradient.")
        return self.rearrange(lambda a: a.reshape(*shape), keeps_order=True)

    def flatten(self) -> Any:
        return self.reshape(-1).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def clip(self, min: Any = None, max: Any = None) -> Any:
        """The method's bounds are optional, and in numpy 2.0 those of ``np.clip`` are not."""
        return np.clip(self, min, max)

    def __getattr__(self, name: str) -> Any:
        if name in METHOD_NAMES:
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise NotDifferentiableError(f"ndarray.{name} has no automatic gradient.")
        raise AttributeError(f"An array has no attribute {name!r}.")

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec)

    def __repr__(self) -> str:
        return f"Tensor({self.value!r})"


def create_variable(value: Array, tape: Tape) -> Tensor:
    """A tensor with respect to which the backward pass differentiates."""
    tensor = Tensor(value, tape, tape.append())
    tensor.is_read_only = True
    return tensor


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply ``function`` to the items of nested lists, tuples and dicts. An unchanged container is not copied."""
    if type(value) is dict:
        items = list(value.values())
    elif isinstance(value, (list, tuple)):
        items = list(value)
    else:
        return function(value)
    results = [map_nested(function, item) for item in items]
    if all(map(operator.is_, results, items)):
        return value
    if type(value) is dict:
        return dict(zip(value, results, strict=True))
    return getattr(value, "_make", type(value))(results)  # a named tuple has _make


def get_values(value: Any) -> Any:
    """``value``, with a plain array in place of each Tensor in it."""
    return map_nested(_get_value, value)


def _get_value(value: Any) -> Any:
    if type(value) is Tensor:
        return value.value
    return value


def _copy_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return value


def _get_name(function: Any) -> str:
    name = function.__name__
    module_name = getattr(function, "__module__", "")
    if getattr(np, name, None) is function:
        return f"np.{name}"
    if isinstance(function, np.ufunc):
        return f"The ufunc {name}"
    return f"{module_name}.{name}".replace("numpy", "np")


def _check_signature(function: Any, arguments: Any, keywords: dict[str, Any]) -> None:
    try:
        inspect.signature(COMPOSITES[function]).bind(*arguments, **keywords)
    except TypeError as error:
        raise NotDifferentiableError(f"{_get_name(function)} has no automatic gradient here: {error}.") from None
