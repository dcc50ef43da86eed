"""Convert components and their arguments to JSON values and arrays, and back.

value                 node
a list                [...]
a tuple               {"tuple": [...]}
a mapping             {"mapping": [[key, value], ...]}
a container           {"class": name, "layers": [...], "keywords": {...}}
another component     {"class": name, "args": [...], "keywords": {...}}, and for a layer an "id"
a layer's later use   {"reference": id}

An optimizer also has "parameter_groups" and "l1_coefficient", if they are set.
A user's class has the key "custom_class" in place of "class". A node never names a module to import.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.serialization.argument_migration import migrate_arguments
from mltoolkit.serialization.registry import CLASSES_BY_STORED_NAME, STORED_NAMES_BY_CLASS
from mltoolkit.utils.component import Component


class UnknownClassError(ValueError):
    """A node names a class that is neither registered nor provided by the caller."""


class Serializer:
    """Serializes one value. It records the layers in it, so that a shared layer is stored once."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []  # keeps each layer alive, so that no other object gets its id()
        self.indices_by_object_id: dict[int, int] = {}

    def serialize(self, value: Any) -> Any:
        if isinstance(value, Component):
            return self._serialize_component(value)
        if isinstance(value, Mapping):
            return {"mapping": [[self.serialize(key), self.serialize(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": self.serialize(list(value))}
        if isinstance(value, list):
            return [self.serialize(item) for item in value]
        if value is None or isinstance(value, int | float | str | np.generic | np.ndarray):
            return value
        raise TypeError(
            f"{value!r} cannot be saved. Arguments of layers and optimizers must be numbers, strings or arrays."
        )

    def _serialize_component(self, component: Component) -> dict[str, Any]:
        if id(component) in self.indices_by_object_id:
            return {"reference": self.indices_by_object_id[id(component)]}

        if hasattr(component, "get_structure"):
            container_class, layers, keywords = component.get_structure()
            node = _serialize_class(container_class)
            node["layers"] = self.serialize(list(layers))
        else:
            args, keywords = component.get_config()
            node = _serialize_class(type(component))
            if isinstance(component, Layer):
                node["id"] = len(self.layers)
                self.indices_by_object_id[id(component)] = len(self.layers)
                self.layers.append(component)
            node["args"] = self.serialize(list(args))
        node["keywords"] = {name: self.serialize(value) for name, value in keywords.items()}
        if isinstance(component, Optimizer) and (component.parameter_groups or component.l1_coefficient):
            node["parameter_groups"] = self.serialize(component.parameter_groups)
            node["l1_coefficient"] = component.l1_coefficient
        return node


def _serialize_class(cls: type[Component]) -> dict[str, Any]:
    if cls in STORED_NAMES_BY_CLASS:
        return {"class": STORED_NAMES_BY_CLASS[cls]}
    if cls.is_built_in():
        raise TypeError(f"{cls.__name__} cannot be saved: it has no entry in mltoolkit/serialization/registry.py.")
    return {"custom_class": cls.__name__}


class Deserializer:
    """The inverse of ``Serializer``. It visits nodes in the same order, so a layer precedes its references."""

    def __init__(self, custom_classes: Iterable[type]) -> None:
        self.custom_classes = {cls.__name__: cls for cls in custom_classes}
        self.layers_by_id: dict[int, Layer] = {}

    def deserialize(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.deserialize(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "tuple" in node:
            return tuple(self.deserialize(node["tuple"]))
        if "mapping" in node:
            return dict(self.deserialize(node["mapping"]))
        if "reference" in node:
            return self.layers_by_id[node["reference"]]
        return self._deserialize_component(node)

    def _deserialize_component(self, node: dict[str, Any]) -> Any:
        cls = self._resolve_class(node)
        if "layers" in node:
            layers = self.deserialize(node["layers"])
            return cls.from_structure(layers, self._deserialize_keywords(node))
        args, keywords = migrate_arguments(cls, self.deserialize(node["args"]), self._deserialize_keywords(node))
        component = cls(*args, **keywords)
        if "parameter_groups" in node:
            component = component.with_groups(self.deserialize(node["parameter_groups"]))
            component = component.with_l1(node["l1_coefficient"])
        if "id" in node:
            self.layers_by_id[node["id"]] = component
        return component

    def _deserialize_keywords(self, node: dict[str, Any]) -> dict[str, Any]:
        return {name: self.deserialize(value) for name, value in node["keywords"].items()}

    def _resolve_class(self, node: dict[str, Any]) -> Any:
        if "class" in node:
            name = node["class"]
            if name not in CLASSES_BY_STORED_NAME:
                raise UnknownClassError(f"it uses the class {name}, which this release lacks. Upgrade mltoolkit.")
            return CLASSES_BY_STORED_NAME[name]
        name = node["custom_class"]
        if name not in self.custom_classes:
            raise UnknownClassError(f"it uses the class {name}. Define it, and pass it: load(path, classes=[{name}]).")
        return self.custom_classes[name]
