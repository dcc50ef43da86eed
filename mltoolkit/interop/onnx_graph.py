"""Convert the nodes of an ONNX graph to a network, in topological order."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.random import RandomState
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from mltoolkit.interop.onnx_node import Node
from mltoolkit.interop.onnx_preparation import ONNX_DOMAINS, get_opset
from mltoolkit.interop.onnx_readers import READERS, ImportedLayer
from mltoolkit.interop.onnx_tensor_readers import ARITHMETIC_OPERATORS, MERGE_OPERATORS, TENSOR_READERS, read_merge
from mltoolkit.nn.activations import Sigmoid, SiLU
from mltoolkit.nn.building import build_layer
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.nodes import PREVIOUS_NODE
from mltoolkit.nn.reshape import Flatten, Reshape
from mltoolkit.nn.symbols import Input, Symbol
from mltoolkit.utils.arrays import Array, Shape

ALL_READERS = READERS | TENSOR_READERS
#: These preserve the order of the elements, so they add a layer only when a later one needs another shape.
RESHAPING_OPERATORS = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
#: These are evaluated on import if all their inputs are constants.
CONSTANT_OPERATORS = {"Constant", "ConstantOfShape", "Gather", "Slice", "Concat", "Transpose", "Sqrt", "Neg"}
CONSTANT_OPERATORS |= {*RESHAPING_OPERATORS, *ARITHMETIC_OPERATORS}
ELEMENTWISE_OPERATORS = {"Relu", "LeakyRelu", "Elu", "Selu", "Softplus", "Sigmoid", "Tanh", "Gelu", "Dropout"}
ELEMENTWISE_OPERATORS |= {"Clip", "HardSigmoid", "HardSwish", "Swish", "Neg"}
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError)


@dataclass
class Activation:
    symbol: Symbol
    shape: Shape  # of one sample in the network. The ONNX value has the same elements, possibly in another shape.


class GraphConverter:
    def __init__(self, proto: Any, input_name: str, batch_shape: Shape, element_type: int) -> None:
        self.proto = proto
        self.opset = get_opset(proto)
        self.batch_size = batch_shape[0]
        self.input = Activation(Input(), batch_shape[1:])
        self.activations = {input_name: self.input}
        self.types = {input_name: helper.make_tensor_type_proto(element_type, batch_shape)}
        self.constants: dict[str, Array] = {}
        for tensor in proto.graph.initializer:
            self._add_constant(tensor.name, numpy_helper.to_array(tensor))
        self.consumer_counts = Counter(name for node in proto.graph.node for name in node.input)
        self.matmul_outputs = {node.output[0] for node in proto.graph.node if node.op_type == "MatMul"}

    def convert(self, nodes: list[Any], output_name: str) -> Graph:
        for proto in nodes:
            self._check_operator(proto)
            try:
                self._convert_node(proto)
            except (TypeError, ValueError, *ONNX_ERRORS) as error:
                reason = str(error).rstrip(".")
                raise ValueError(f"the operator {proto.op_type} is not supported in this form: {reason}.") from error
        if output_name not in self.activations:
            raise ValueError(f"its output {output_name!r} is not computed from its input by supported operators.")
        output = self._convert_output(output_name)
        assert isinstance(self.input.symbol, Input)
        network = Graph(self.input.symbol, output.symbol)
        if all(node.inputs == PREVIOUS_NODE for node in network.get_nodes()):
            network = Sequential(*network.layers)
        network.build_and_infer_shape(self.input.shape, RandomState(0), np.float32)
        return network

    def _convert_output(self, name: str) -> Activation:
        """A model's outputs lie along the last axis: (K, 1, 1) → (K). A final Sigmoid stays last, for the loss."""
        output = self.activations[name]
        shape = self._get_shape(name)[1:]
        if not shape or max(shape) == math.prod(shape):
            shape = (math.prod(shape),)
        if output.shape != shape and isinstance(output.symbol.layer, Sigmoid):
            logits = Activation(output.symbol.inputs[0], output.shape)
            return _apply_layer(Sigmoid(), [_reshape(logits, shape)])
        if output is self.input and output.shape == shape:
            return _apply_layer(Reshape(shape), [output])
        return _reshape(output, shape)

    def _check_operator(self, proto: Any) -> None:
        operator = proto.op_type
        if proto.domain not in ONNX_DOMAINS and (proto.domain, operator) != ("ai.onnx.ml", "Scaler"):
            raise ValueError(f"the operator {operator} of the domain {proto.domain} is not supported.")
        supported = {*ALL_READERS, *MERGE_OPERATORS, *RESHAPING_OPERATORS, "Shape"}
        is_constant = operator in CONSTANT_OPERATORS and self.activations.keys().isdisjoint(proto.input)
        if operator not in supported and not is_constant:
            raise ValueError(f"the operator {operator} is not supported. Supported: {', '.join(sorted(supported))}.")

    def _add_constant(self, name: str, value: Array) -> None:
        self.constants[name] = value
        self.types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    def _get_shape(self, name: str) -> Shape:
        return tuple(axis.dim_value for axis in self.types[name].tensor_type.shape.dim)

    def _infer_output_shape(self, proto: Any) -> Shape:
        """Return the shape of one output sample."""
        if proto.op_type == "Scaler":  # it has no shape inference
            self.types[proto.output[0]] = self.types[proto.input[0]]
        else:
            names = [name for name in proto.input if name in self.constants and self.constants[name].ndim <= 1]
            values = {name: numpy_helper.from_array(self.constants[name], name) for name in names}
            schema = onnx.defs.get_schema(proto.op_type, self.opset)
            self.types |= onnx.shape_inference.infer_node_outputs(schema, proto, self.types, values)
        shape = self._get_shape(proto.output[0])
        if shape[:1] != (self.batch_size,) or min(shape) < 1:
            attributes = [f"{item.name}={helper.get_attribute_value(item)}" for item in proto.attribute]
            raise ValueError(
                f"with {', '.join(attributes) or 'its inputs'}, its output is shaped {shape}; "
                f"expected positive sizes after a batch axis of {self.batch_size}"
            )
        check_sample_size("output", shape[1:])
        return shape[1:]

    def _convert_node(self, proto: Any) -> None:
        operator = proto.op_type
        input_names = [name for name in proto.input if name]
        if any(self.consumer_counts[name] for name in proto.output[1:] if name):
            raise ValueError("only its first output is supported")
        source_names = [name for name in input_names if name not in self.constants]
        if operator == "Shape":
            bounds = {item.name: item.i for item in proto.attribute}
            shape = self._get_shape(input_names[0])[bounds.get("start") : bounds.get("end")]
            self._add_constant(proto.output[0], np.array(shape, np.int64))
        elif source_names:
            self.activations[proto.output[0]] = self._convert_layer_node(proto, source_names)
        elif operator in CONSTANT_OPERATORS:
            operands = {name: self.constants[name] for name in input_names}
            if operator == "ConstantOfShape":
                check_sample_size("output", tuple(operands[input_names[0]].tolist()))
            outputs: Any = ReferenceEvaluator(proto, opsets={"": self.opset}).run(None, operands)
            self._add_constant(proto.output[0], np.asarray(outputs[0]))
        else:
            raise ValueError("all its inputs are constants")

    def _convert_layer_node(self, proto: Any, source_names: list[str]) -> Activation:
        operator = proto.op_type
        sources = [self.activations[name] for name in source_names]
        shapes = [self._get_shape(name)[1:] for name in source_names]
        constants = [self.constants[name] for name in proto.input if name in self.constants]
        node = Node(proto, constants, shapes[0], self.opset)
        node.operands = [self.constants.get(name) for name in proto.input]
        output_shape = self._infer_output_shape(proto)

        if operator in MERGE_OPERATORS and not constants:
            for x, gate in zip(sources, sources[::-1], strict=True):
                is_own_gate = isinstance(gate.symbol.layer, Sigmoid) and gate.symbol.inputs == (x.symbol,)
                if operator == "Mul" and is_own_gate and shapes[0] == shapes[1]:
                    return _apply_layer(SiLU(), [x])
            if len(sources) == 1:
                return sources[0]
            return _apply_layer(read_merge(node, shapes), list(map(_reshape, sources, shapes)))
        if len(sources) > 1 or (operator not in ALL_READERS and operator not in RESHAPING_OPERATORS):
            raise ValueError(f"it has {len(sources)} computed and {len(constants)} constant inputs")
        if node.operands[0] is not None and operator not in (*ARITHMETIC_OPERATORS, "Gather"):
            raise ValueError(f"its first input is a constant, and {source_names[0]!r} is computed")
        source = sources[0]
        if operator in RESHAPING_OPERATORS:
            if operator == "Cast" and node.read_attribute("to") not in FLOAT_TYPES:
                type_name = onnx.TensorProto.DataType.Name(node.read_attribute("to"))
                raise ValueError(f"it has to={type_name}, and only FLOAT and DOUBLE are supported")
            return source
        is_matmul_output = source_names[0] in self.matmul_outputs and self.consumer_counts[source_names[0]] == 1
        if operator == "Add" and is_matmul_output and output_shape == source.shape:
            layer = source.symbol.layer
            if isinstance(layer, Dense) and constants[0].shape[-1:] == (constants[0].size,):
                layer.bias += constants[0].ravel()
                return source

        imported = ALL_READERS[operator](node)
        node.check_all_attributes_read()
        layers = imported.layer.get_leaf_layers()
        if operator not in ELEMENTWISE_OPERATORS:
            shape = shapes[0]
            if isinstance(layers[0], Flatten):
                layers.pop(0)
                shape = (math.prod(shape),)
            source = _reshape(source, shape)
        for layer in layers:
            source = _apply_layer(layer, [source])
        _load_weights(imported)
        if math.prod(source.shape) != math.prod(output_shape):  # shape inference ignores one rule of ceil_mode
            element_type = self.types[proto.output[0]].tensor_type.elem_type
            self.types[proto.output[0]] = helper.make_tensor_type_proto(element_type, (self.batch_size, *source.shape))
        return source


def _apply_layer(layer: Layer, sources: list[Activation]) -> Activation:
    shape: Any = sources[0].shape
    if layer.has_multiple_inputs:
        shape = tuple(source.shape for source in sources)
    output_shape = build_layer(layer, shape, RandomState(0), np.float32)
    layer.trained = True
    return Activation(layer(*[source.symbol for source in sources]), output_shape)


def _reshape(source: Activation, shape: Shape) -> Activation:
    if source.shape == shape:
        return source
    if len(shape) == 1:
        return _apply_layer(Flatten(), [source])
    return _apply_layer(Reshape(shape), [source])


def _load_weights(imported: ImportedLayer) -> None:
    tensors = [tensor for layer in imported.layer.get_leaf_layers() for tensor in layer.get_tensors().values()]
    for tensor, values in zip(tensors, imported.tensors, strict=True):
        tensor[...] = values
