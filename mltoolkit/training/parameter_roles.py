"""Classify the parameters of a network, for parameter groups and for optimizers that update matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mltoolkit.nn.convolution import Conv2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node, get_layers, propagate
from mltoolkit.nn.normalization import BatchNorm, InstanceNorm, LayerNorm
from mltoolkit.nn.recurrent import RNN
from mltoolkit.utils.arrays import Shape

ParameterKey = tuple[Layer, str]  # a layer, and the name of one of its parameters


@dataclass
class ParameterRoles:
    """The roles of every parameter, frozen or not. A parameter can have several, such as "head" and "bias"."""

    roles_by_parameter: dict[ParameterKey, set[str]] = field(default_factory=dict)

    def get_selectors(self, key: ParameterKey) -> set[str]:
        """Return the keys of ``with_groups`` that select this parameter."""
        layer, name = key
        return {layer.name, f"{layer.name}.{name}", *self.roles_by_parameter.get(key, ())}

    def get_hidden_matrix_shape(self, key: ParameterKey) -> Shape | None:
        """Return (fan_in, fan_out) for a matrix or kernel outside the head, and None for any other parameter."""
        if self.roles_by_parameter.get(key) != {"weight"}:
            return None
        layer, name = key
        shape = layer.param_shapes[name]
        return (math.prod(shape[:-1]), shape[-1])


def find_parameter_roles(nodes: Sequence[Node]) -> ParameterRoles:
    """Return the roles of all parameters. The hidden matrices are those whose only role is "weight"."""
    output_layers: frozenset[Layer] = propagate(nodes, frozenset(), _find_last_matrix_layers)
    roles = ParameterRoles()
    for layer in get_layers(nodes):
        for name in layer.param_shapes:
            roles.roles_by_parameter[layer, name] = _infer_roles(layer, name)
            if layer in output_layers:
                roles.roles_by_parameter[layer, name].add("head")
    return roles


def _find_last_matrix_layers(layer: Layer, upstream_layers: Any) -> frozenset[Layer]:
    """Return the last layer that has a matrix, on each path from the input through ``layer``."""
    if any(len(shape) > 1 for shape in layer.param_shapes.values()):
        return frozenset([layer])
    if layer.has_multiple_inputs:
        return frozenset().union(*upstream_layers)
    return upstream_layers


def _infer_roles(layer: Layer, name: str) -> set[str]:
    """Return the roles that follow from the class of the layer or sublayer that owns the parameter."""
    for path, sublayer in layer.registered_sublayers.items():
        if name.startswith(f"{path}."):
            return _infer_roles(sublayer, name.removeprefix(f"{path}."))
    roles = set()
    if name == "bias":
        roles.add("bias")
    if isinstance(layer, Dense | Conv2d | RNN) and name in ("weight", "recurrent"):
        roles.add("weight")
    if isinstance(layer, BatchNorm | InstanceNorm | LayerNorm):
        roles.add("norm")
    if isinstance(layer, Embedding | Positions):
        roles.add("embedding")
    return roles
