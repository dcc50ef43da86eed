"""Find the mistakes in a layer or a loss that are not a wrong formula, and that finite differences would not name."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import Loss
from mltoolkit.nn.lowering import NodeOperations, create_node_operations, lower_backward, lower_forward
from mltoolkit.nn.recorded_calls import as_tuple
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import LayerRNG

SAMPLE_COUNT = 5


class ContractError(Exception):
    """Ends the check at the first violation."""


def _call_and_check(name: str, method: Callable[..., Any], arguments: dict[str, Any], has_result: bool = True) -> Any:
    """Call ``method``. Raise ContractError if it changes one of ``arguments`` or returns nothing."""
    originals = {key: [np.copy(array) for array in as_tuple(value)] for key, value in arguments.items()}
    try:
        result = method(*arguments.values())
    except TypeError as error:
        if "returned None" not in str(error):
            raise
        raise ContractError(str(error)) from error
    if has_result and result is None:
        raise ContractError(f"{name} returned None. Add a return statement.")
    for key, value in arguments.items():
        for array, original in zip(as_tuple(value), originals[key], strict=True):
            if not np.array_equal(array, original, equal_nan=True):
                raise ContractError(
                    f"{name} changes {key} in place, and other code still reads it. Create a new array."
                )
    return result


def find_loss_violations(loss: Loss, output_dim: int, rng: RandomState) -> list[str]:
    output = rng.standard_normal((SAMPLE_COUNT, output_dim))
    target = np.eye(output_dim)[rng.randint(output_dim, size=SAMPLE_COUNT)]
    if loss.is_built_in():
        return []
    try:
        for name in "value", "grad":
            _call_and_check(f"{type(loss).__name__}.{name}", getattr(loss, name), {"output": output, "target": target})
    except ContractError as error:
        return [str(error)]
    return []


def find_layer_violations(network: Sequential, rng: RandomState) -> list[str]:
    """Run two training passes on one batch, with a check around each method of a user's layer."""
    layers = network.get_leaf_layers()
    if all(layer.is_built_in() for layer in layers):
        return []
    x = rng.standard_normal((SAMPLE_COUNT, *(network.input_shape or ())))
    if isinstance(layers[0], Embedding):
        x = np.zeros_like(x)
    dy = rng.standard_normal((SAMPLE_COUNT, *network.output_shape))
    for layer in layers:
        layer.bind_grads({name: np.zeros_like(layer.get_tensor(name)) for name in layer.param_shapes})
    try:
        _run_checked_pass(network, x, dy, training=False)
        first_grads = _run_checked_pass(network, x, dy, training=True)
        second_grads = _run_checked_pass(network, x, dy, training=True)
    except ContractError as error:
        return [str(error)]
    return [
        f"{type(layer).__name__}.param_grads accumulates the gradient of {name!r} between calls. Assign it with =."
        for (layer, name), grad in first_grads.items()
        if not layer.automatic_methods
        and np.abs(grad).max() > 1e-6
        and np.allclose(second_grads[layer, name], 2 * grad)
    ]


def _run_checked_pass(network: Sequential, x: Array, dy: Array, training: bool) -> dict[tuple[Layer, str], Array]:
    """Run the forward pass and, in training mode, the backward pass. Return copies of the parameters' gradients."""
    layers = network.get_leaf_layers()
    noise = LayerRNG([0])
    for layer in layers:
        layer.set_training(training, noise)
    nodes = create_node_operations(network.get_nodes(), layers, x.dtype, input_requires_grad=True)
    for node in nodes:
        if not node.layer.is_built_in():
            _attach_checks(node)
    for forward in lower_forward(nodes):
        x = forward(x)
    if not training:
        return {}
    for param_grads, input_grad in lower_backward(nodes, input_requires_grad=True):
        if param_grads:
            param_grads(dy)
        if input_grad:
            dy = input_grad(dy)
    return {(layer, name): grad.copy() for layer in layers for name, grad in layer.grads.items()}


def _attach_checks(node: NodeOperations) -> None:
    last_input = {}

    def wrap_method(method_name: str, argument_name: str) -> None:
        method = getattr(node, method_name)
        name = f"{type(node.layer).__name__}.{method_name}"

        def call_method(value: Any) -> Any:
            if method_name == "forward":
                last_input["x"] = value
            arguments = {**last_input, argument_name: value}
            return _call_and_check(name, lambda *_: method(value), arguments, method_name != "param_grads")

        setattr(node, method_name, call_method)

    wrap_method("forward", "x")
    wrap_method("param_grads", "dy")
    wrap_method("input_grad", "dy")
