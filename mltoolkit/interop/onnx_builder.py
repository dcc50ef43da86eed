"""Collect the nodes and constants of an ONNX graph."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper


class OnnxBuilder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.last_output = "input"
        self.scope = "inputs"  # the prefix of the next nodes' names
        self.float_dtype: type[np.floating] = np.float32  # of the next constants

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output. Each input is an earlier value's name, or a constant."""
        name = f"{self.scope}.{len(self.nodes)}"
        input_names = []
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                input_names.append(value)
            else:
                input_names.append(self._add_constant(f"{name}.{index}", value))
        self.nodes.append(helper.make_node(operator, input_names, [name], name, **attributes))
        self.last_output = name
        return name

    def append_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node whose first input is ``last_output``."""
        return self.add_node(operator, self.last_output, *inputs, **attributes)

    def select_second_output(self) -> None:
        """Make the last node's optional second output ``last_output``."""
        self.last_output = f"{self.last_output}.second"
        self.nodes[-1].output.append(self.last_output)

    def _add_constant(self, name: str, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "i":
            array = array.astype(np.int64)
        else:
            array = array.astype(self.float_dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name
