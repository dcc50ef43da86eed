"""One node of an imported ONNX graph. It records which attributes were read, so that the others raise an error."""

from typing import Any

import numpy as np
from onnx import helper

from mltoolkit.utils.arrays import Array, Shape


class Node:
    def __init__(self, proto: Any, constants: list[Array], input_shape: Shape, opset: int) -> None:
        self.proto = proto
        self.constants = constants  # the node's constant inputs
        self.operands: list[Array | None] = []  # by input index; None if computed or omitted
        self.input_shape = input_shape  # of one sample, in the ONNX graph
        self.opset = opset
        self.unread_attributes = {attribute.name for attribute in proto.attribute}

    def get_operand(self, index: int, default: Any) -> Array:
        """Return the constant input at ``index``, or ``default`` if that optional input is omitted."""
        if index < len(self.operands) and self.operands[index] is not None:
            default = self.operands[index]
        return np.asarray(default)

    def read_attribute(self, name: str, default: Any = None) -> Any:
        self.unread_attributes.discard(name)
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                if isinstance(value, bytes):
                    return value.decode()
                return value
        return default

    def require_attribute(self, name: str, supported: Any, default: Any = None) -> None:
        """Raise unless the attribute equals ``supported``. Pass ``default`` if ONNX's default is another value."""
        value = self.read_attribute(name, default)
        if value is not None and value != supported:
            raise ValueError(f"it has {name}={value!r}, and only {name}={supported!r} is supported")

    def replace_attribute(self, old_name: str, name: str, value: Any) -> None:
        """Replace the attribute ``old_name`` by ``name=value``, an explicit, equivalent form.

        ONNX's reference evaluator, which checks the import, misreads ``auto_pad``.
        """
        for attribute in list(self.proto.attribute):
            if attribute.name in (old_name, name):
                self.proto.attribute.remove(attribute)
        self.proto.attribute.append(helper.make_attribute(name, value))

    def check_all_attributes_read(self) -> None:
        if self.unread_attributes:
            raise ValueError(f"the attribute {', '.join(sorted(self.unread_attributes))} is not supported")

    def normalize_axis(self, axis: int) -> int:
        """Return ``axis`` as a non-negative index. Axis 0 is the batch."""
        return int(axis) % (len(self.input_shape) + 1)
