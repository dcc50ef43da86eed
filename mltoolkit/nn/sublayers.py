"""Layers that a user's layer holds as attributes, directly or in lists, tuples and dicts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array


def find_children(layer: Layer) -> dict[str, Layer]:
    """Attribute path → layer, such as "parts.0". A layer that has several paths gets the first."""
    paths: dict[Layer, str] = {}
    for name, value in vars(layer).items():
        if name not in ("registered_sublayers", "_init_args"):
            for path, child in _iter_layers(name, value):
                paths.setdefault(child, path)
    return {path: child for child, path in paths.items()}


def _iter_layers(path: str, value: Any) -> Iterator[tuple[str, Layer]]:
    if isinstance(value, Layer):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iter_layers(f"{path}.{key}", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _iter_layers(f"{path}.{index}", item)
    elif isinstance(value, set | frozenset) and any(isinstance(item, Layer) for item in value):
        raise TypeError(f"The attribute {path!r} holds layers in a set, which has no fixed order. Use a list.")


@contextmanager
def replace_method(layers: list[Layer], name: str, function: Callable[[Layer, Array], Any]) -> Iterator[None]:
    """Within the block, ``layer.<name>(array)`` calls ``function(layer, array)`` for each of ``layers``."""
    for layer in layers:
        setattr(layer, name, partial(function, layer))
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop(name, None)


def find_output_sublayer(layer: Layer, x: Array) -> Layer | None:
    """Return the innermost sublayer whose output ``layer.forward(x)`` returns unchanged, if there is one."""
    outputs = {}

    def record_output(sublayer: Layer, sublayer_x: Array) -> Array:
        outputs[sublayer] = type(sublayer).forward(sublayer, sublayer_x)
        return outputs[sublayer]

    with replace_method(layer.get_all_layers()[1:], "forward", record_output):
        y = layer.run_inference(x)
    return next((sublayer for sublayer, output in outputs.items() if output is y), None)


def register_sublayers(layer: Layer, children: Mapping[str, Layer]) -> None:
    """Make the tensors of the built ``children`` the tensors of ``layer``."""
    layer.registered_sublayers = {}
    for child_path, child in children.items():
        for leaf in child.get_leaf_layers():
            if leaf.input_shape is None:  # forward does not use it
                continue
            path = child_path
            if leaf is not child:
                path = f"{child_path}.{leaf.name}"
            layer.registered_sublayers[path] = leaf
            layer.param_shapes |= {f"{path}.{name}": shape for name, shape in leaf.param_shapes.items()}
            layer.buffer_shapes |= {f"{path}.{name}": shape for name, shape in leaf.buffer_shapes.items()}


def compute_param_grads(layer: Layer, dy: Array) -> None:
    """Compute the gradients of the parameters of ``layer`` and of its children.

    ``layer.param_grads`` need not mention the children: each one's ``dy`` is what ``layer.input_grad`` passes to it.
    """
    if layer.automatic_methods:
        if "param_grads" not in layer.automatic_methods and layer.registered_sublayers:
            Layer.param_grads(layer, dy)  # for the children
        type(layer).param_grads(layer, dy)
        return
    children = find_children(layer)
    pending = [child for child in children.values() if any(leaf.grads for leaf in child.get_leaf_layers())]

    def compute_child_grads(child: Layer, child_dy: Array) -> None:
        vars(child).pop("param_grads", None)
        vars(child).pop("input_grad", None)
        pending.remove(child)
        if child.registered_sublayers:
            compute_param_grads(child, child_dy)
        else:
            child.param_grads(child_dy)

    def backpropagate_child(child: Layer, child_dy: Array) -> Array:
        compute_child_grads(child, child_dy)
        return child.input_grad(child_dy)

    with replace_method(list(pending), "param_grads", compute_child_grads):
        layer.param_grads(dy)
    if pending:
        with replace_method(list(pending), "input_grad", backpropagate_child):
            layer.input_grad(dy)
    for path, child in children.items():
        if child in pending:
            raise TypeError(
                f"No gradient reaches {type(layer).__name__}.{path}, so it would never train. "
                f"Call its input_grad in {type(layer).__name__}.input_grad."
            )
