"""The automatic gradient of a loss that defines only ``value``."""

from typing import Any

import numpy as np

from mltoolkit.autodiff.gradient import grad
from mltoolkit.autodiff.tape import NotDifferentiableError
from mltoolkit.autodiff.tensor import Tensor
from mltoolkit.nn.inheritance import has_handwritten_gradient, replace_class_method
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.foreign_names import explain_tensor_errors


def discard_inherited_grad(cls: Any, base: Any) -> None:
    """A subclass that overrides only ``value`` gets the automatic ``grad`` of ``base``, not its parent's."""
    if not cls.is_built_in() and not has_handwritten_gradient(cls, base, "value", "grad"):
        cls.grad = base.grad


def compute_loss_grad(loss: Any, base: Any, output: Array, target: Array) -> Array:
    """∂value/∂output. A call of ``super().value`` contributes the parent's hand-written gradient."""
    if callable(getattr(loss, "backward", None)) and type(loss).grad is base.grad:
        raise TypeError(
            f"{type(loss).__name__}.backward would never be called. Define grad(self, output, target), or remove "
            "backward to get the automatic gradient."
        )

    def compute_value(tensor: Tensor) -> Any:
        with explain_tensor_errors(f"{type(loss).__name__}.value"):
            value = loss.value(tensor, target)
        if loss.stackable and np.ndim(value) == 1:  # one value for each run
            return value.sum()
        if np.size(value) != 1:
            raise ValueError(
                f"{type(loss).__name__}.value must return one number; got shape {np.shape(value)}. Return its .mean()."
            )
        return value

    ancestors: tuple[Any, ...] = type(loss).__mro__[1:]
    parents: list[Any] = [cls for cls in ancestors if base in cls.__mro__ and cls.grad is not base.grad]
    try:
        if not parents or parents[0].value is type(loss).value:
            return grad(compute_value)(output)
        with replace_class_method(parents[0], "value", _create_recorded_value(loss, parents[0])):
            return grad(compute_value)(output)
    except NotDifferentiableError as error:
        raise NotDifferentiableError(f"In {type(loss).__name__}.value: {error} Or define grad.") from error


def _create_recorded_value(loss: Any, parent: Any) -> Any:
    compute_value = parent.value

    def record_value(self: Any, output: Any, target: Any) -> Any:
        if self is not loss or not isinstance(output, Tensor) or isinstance(target, Tensor):
            return compute_value(self, output, target)
        array = output.value

        def backward(dy: Array) -> list[Array]:
            return [parent.grad(self, array, target) * dy.reshape(dy.shape + (1,) * (array.ndim - dy.ndim))]

        value = np.asarray(compute_value(self, array, target))
        return Tensor(value, output.tape, output.tape.append([output.index], backward))

    return record_value
