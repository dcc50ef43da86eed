"""Record the call of a sublayer, or of ``super().forward``, as one operation with that layer's own gradients."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from mltoolkit.autodiff.tape import NotDifferentiableError, Tape
from mltoolkit.autodiff.tensor import Tensor, get_values, map_nested
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.sublayers import compute_param_grads
from mltoolkit.utils.arrays import Array

#: The attributes of every layer. They hold no Tensor, so each step saves the time of searching them.
ENGINE_ATTRIBUTES = {*Layer.__annotations__, *vars(Layer), "_init_args", "_persistent_attributes"}


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The inputs of a layer, or their gradients, whether it has one or several."""
    if isinstance(value, (tuple, list)):
        return tuple(value)
    return (value,)


class RecordedCall:
    """One call of ``forward``. It keeps the attributes that the call saved, so a layer may be called many times.

    ``cls`` has the gradient methods: the layer's class, or the parent whose ``forward`` this is.
    """

    def __init__(self, layer: Layer, cls: Any, tape: Tape, dtype: np.dtype[Any]) -> None:
        self.layer = layer
        self.cls = cls
        self.tape = tape
        self.dtype = dtype
        self.leaves = layer.get_leaf_layers()
        self.layers = list(dict.fromkeys([layer, *(each for leaf in self.leaves for each in leaf.get_all_layers())]))

    def run(self, forward: Any, x: Any) -> Tensor:
        inputs = as_tuple(x)
        parameters = [(leaf, name) for leaf in self.leaves for name in leaf.param_shapes]
        indices = [self._get_index(leaf.get_tensor(name)) for leaf, name in parameters]
        self.parameters = [each for each, index in zip(parameters, indices, strict=True) if index is not None]
        indices = [*map(self._get_index, inputs), *(index for index in indices if index is not None)]

        arrays: Any = tuple(np.asarray(array, self.dtype) for array in get_values(inputs))
        if not self.layer.has_multiple_inputs:
            arrays = arrays[0]
        replaced = [(layer, replace_tensor_attributes(layer)) for layer in self.layers]
        previous_attributes = [dict(vars(layer)) for layer in self.layers]
        y = forward(self.layer, arrays)
        self.saved_attributes = [dict(vars(layer)) for layer in self.layers]
        for layer, attributes in replaced:
            vars(layer).update(attributes)
        output = Tensor(y, self.tape, self.tape.append(indices, self._backpropagate))
        known_values = {id(array): value for array, value in zip(as_tuple(arrays), inputs, strict=True)}
        known_values[id(y)] = output
        self._wrap_saved_arrays(previous_attributes, known_values)
        return output

    def _wrap_saved_arrays(self, previous_attributes: list[dict[str, Any]], known_values: dict[int, Any]) -> None:
        """Replace each array that the call saved by a Tensor, because the caller may read it, as in ``child.y``.

        ``known_values`` maps the ids of the input and output arrays to their Tensors. The gradient of any other saved
        array is unknown, so a backward pass that reaches it raises an error.
        """

        def wrap_array(name: str, value: Any) -> Any:
            if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
                return value
            if id(value) in known_values:
                return known_values[id(value)]
            tensor = Tensor(value, self.tape, self.tape.append((), partial(self._reject_gradient, name)))
            tensor.is_read_only = True
            return tensor

        for layer, previous, saved in zip(self.layers, previous_attributes, self.saved_attributes, strict=True):
            for name in saved.keys() - ENGINE_ATTRIBUTES:
                is_known = id(saved[name]) in known_values
                if (is_known or saved[name] is not previous.get(name)) and name not in layer.buffer_shapes:
                    vars(layer)[name] = map_nested(partial(wrap_array, name), saved[name])

    def _reject_gradient(self, name: str, dy: Array) -> NoReturn:
        raise NotDifferentiableError(
            f"A forward method uses the attribute {name!r} that {self.cls.__name__}.forward saved. Only the input and "
            "the output of that call have a gradient. Compute the value from those, or pass it to mt.stop_gradient "
            "if it is a constant."
        )

    def _get_index(self, value: Any) -> int | None:
        if isinstance(value, Tensor):
            return value.get_index(self.tape)
        return None

    def _backpropagate(self, dy: Array) -> list[Array]:
        dy = np.asarray(dy, self.dtype)
        current_attributes = [vars(layer) for layer in self.layers]
        for layer, attributes in zip(self.layers, self.saved_attributes, strict=True):
            layer.__dict__ = dict(attributes)
        try:
            grads: dict[Layer, dict[str, Array]] = {leaf: {} for leaf in self.leaves}
            for leaf, name in self.parameters:
                grads[leaf][name] = np.zeros(leaf.get_tensor(name).shape, self.dtype)
            for leaf in self.leaves:
                leaf.bind_grads(grads[leaf])
            if self.parameters and self.layer.registered_sublayers and self.cls is type(self.layer):
                compute_param_grads(self.layer, dy)
            elif self.parameters:
                self.cls.param_grads(self.layer, dy)
            dx = self.cls.input_grad(self.layer, dy)
            if dx is None:
                raise TypeError(f"{self.cls.__name__}.input_grad returned None. Add a return statement.")
            return [*as_tuple(dx), *(grads[leaf][name] for leaf, name in self.parameters)]
        finally:
            for layer, attributes in zip(self.layers, current_attributes, strict=True):
                layer.__dict__ = attributes


def replace_tensor_attributes(layer: Layer) -> dict[str, Any]:
    """Replace each Tensor in the attributes of ``layer`` by its value. Return the attributes as they were."""
    attributes = vars(layer)
    replaced = {}
    for name in attributes.keys() - ENGINE_ATTRIBUTES:
        value = get_values(attributes[name])
        if value is not attributes[name]:
            replaced[name] = attributes[name]
            attributes[name] = value
    return replaced
