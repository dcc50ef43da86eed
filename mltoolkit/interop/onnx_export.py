"""Write a trained model as an ONNX graph."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.label_arrays import MultiLabelEncoder
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.targets import TargetScaler
from mltoolkit.interop.onnx_builder import OnnxBuilder
from mltoolkit.interop.onnx_writers import write_layer
from mltoolkit.models.language_model import LanguageModel
from mltoolkit.models.lora import merge_lora
from mltoolkit.models.model import Model
from mltoolkit.nn.activations import Sigmoid
from mltoolkit.nn.distribution_losses import Quantile
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.lora import get_lora_layers
from mltoolkit.nn.nodes import propagate
from mltoolkit.serialization.components import serialize_preprocessing, serialize_value
from mltoolkit.storage.atomic_files import FilePath, atomic_write
from mltoolkit.storage.tensor_file import read_metadata
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_type

OPSET = 20
IR_VERSION = 9


def _scale_inputs(graph: OnnxBuilder, inputs: FeaturePreprocessor) -> None:
    def pad_features(values: Any, one_hot_value: float) -> Any:
        """One value for each input feature, laid out as the input is."""
        if inputs.layout == "NTF":
            return values.T
        if not inputs.categories:
            return values
        return np.concatenate([values, np.full((inputs.shape[0] - len(values), *values.shape[1:]), one_hot_value)])

    if inputs.layout == "tokens":
        return
    scaler = inputs.scaler
    graph.float_dtype = inputs.onnx_dtype
    if inputs.layout == "NHWC":
        graph.append_node("Transpose", perm=[0, 3, 1, 2])
    elif inputs.layout == "NHW":
        graph.append_node("Unsqueeze", [1])
    source = graph.last_output
    graph.add_node("Where", graph.append_node("IsNaN"), pad_features(scaler.imputation_value, 0), source)
    if np.isfinite(scaler.low).any():
        graph.append_node("Max", pad_features(scaler.low, -np.inf))
        graph.append_node("Min", pad_features(scaler.high, np.inf))
    if scaler.has_heavy_tails:
        _compress_tails(
            graph,
            pad_features(scaler.tail_low, -np.inf),
            pad_features(scaler.tail_high, np.inf),
            pad_features(scaler.tail_scale, 1),
        )
    graph.append_node("Sub", pad_features(scaler.mean, 0))
    graph.append_node("Div", pad_features(scaler.scale, 1))
    if graph.float_dtype is np.float64:
        graph.append_node("Cast", to=TensorProto.FLOAT)
        graph.float_dtype = np.float32


def _compress_tails(graph: OnnxBuilder, low: Array, high: Array, scale: Array) -> None:
    """c + sign(x − c)·scale·log(1 + |x − c| / scale), with c = clip(x, low, high), as in ``Scaler``."""
    source = graph.last_output
    graph.append_node("Max", low)
    clipped = graph.append_node("Min", high)
    excess = graph.add_node("Sub", source, clipped)
    sign = graph.add_node("Sign", excess)
    graph.add_node("Abs", excess)
    graph.append_node("Div", scale)
    graph.append_node("Add", 1.0)
    graph.append_node("Log")
    graph.append_node("Mul", scale)
    graph.append_node("Mul", sign)
    graph.append_node("Add", clipped)


def _restore_shape(graph: OnnxBuilder, target_shape: TargetShape, level_shape: Shape = ()) -> Shape:
    """The same steps as ``TargetShape.unflatten``. ``level_shape`` is the axis of several quantiles."""
    graph.append_node("Reshape", [-1, *target_shape.network_shape, *level_shape])
    if target_shape.layout == "NHWC":
        graph.append_node("Transpose", perm=[0, 2, 3, 1, 4][: 4 + len(level_shape)])
    return (*target_shape.shape, *level_shape)


def _restore_regression_outputs(graph: OnnxBuilder, model: Model, targets: TargetScaler) -> Shape:
    """The same steps as ``Regression.decode``."""
    level_count = model.loss.outputs_per_target
    if model.loss.fused_activation is Sigmoid:
        graph.append_node("Sigmoid")
    elif level_count > 1 and not isinstance(model.loss, Quantile):
        graph.append_node("Gather", np.arange(model.loss.point_output_index, model.output_dim, level_count), axis=1)
        level_count = 1
    graph.append_node("Mul", np.repeat(targets.scale, level_count))
    graph.append_node("Add", np.repeat(targets.mean, level_count))
    if level_count > 1 and targets.output_dim > 1:
        return _restore_shape(graph, targets.target_shape or TargetShape((targets.output_dim,), "NF"), (level_count,))
    if targets.target_shape is not None:
        return _restore_shape(graph, targets.target_shape)
    return (targets.output_dim * level_count,)


def _restore_outputs(graph: OnnxBuilder, model: Model) -> Shape:
    """The same steps as ``predict_proba``, or ``predict`` for regression. Return the shape of one sample's output."""
    if isinstance(model.targets, TargetScaler):
        return _restore_regression_outputs(graph, model, model.targets)
    if isinstance(model.targets, MultiLabelEncoder):
        if model.output_format.holds_probabilities:
            graph.append_node("Clip", 0.0, 1.0)
        else:
            graph.append_node("Sigmoid")
        return _restore_shape(graph, model.targets.target_shape)
    if isinstance(model.loss, Hinge):  # the scores
        graph.append_node("Identity")
        return (model.output_dim,)
    if model.output_format.holds_probabilities:
        graph.append_node("Clip", 1e-12, 1.0)
    elif model.output_dim == 1 or model.loss.fused_activation is Sigmoid:
        graph.append_node("Sigmoid")
    else:
        graph.append_node("Softmax", axis=-1)
        return model.network.output_shape
    p = graph.last_output
    if model.output_dim == 1:
        graph.add_node("Concat", graph.add_node("Sub", 1.0, p), p, axis=-1)
    else:
        graph.add_node("Div", p, graph.add_node("ReduceSum", p, [-1]))
    return (model.targets.output_dim,)


def export_model(model: Model, path: FilePath) -> None:
    check_type("model", model, Model, "run.model")
    if isinstance(model, LanguageModel):
        raise ValueError("Models of text cannot be exported to ONNX. Save the run instead.")
    if "mltoolkit" in read_metadata(Path(path).expanduser()):
        raise ValueError(f"{path} holds a saved run or comparison. Choose another name for the ONNX file.")
    if get_lora_layers(model.get_leaf_layers()):
        model = merge_lora(model)
    graph = OnnxBuilder()
    _scale_inputs(graph, model.inputs)
    propagate(model.get_nodes(), graph.last_output, partial(write_layer, graph))
    graph.scope = "outputs"
    output_shape = _restore_outputs(graph, model)
    graph.nodes[-1].output[0] = "output"

    input_shape = model.inputs.raw_shape
    if model.inputs.categories:
        input_shape = model.inputs.shape
    input_type = helper.np_dtype_to_tensor_dtype(np.dtype(model.inputs.onnx_dtype))
    input_info = helper.make_tensor_value_info("input", input_type, ["rows", *input_shape])
    output_info = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["rows", *output_shape])
    body = helper.make_graph(graph.nodes, "mltoolkit", [input_info], [output_info], graph.constants)
    proto = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    metadata = serialize_preprocessing(model) | {"loss": None}
    if not any(node.op_type == "DequantizeLinear" for node in graph.nodes):  # import_onnx refuses int8 models
        metadata["network"] = serialize_value(model.network)
    if model.loss.is_built_in():
        metadata["loss"] = serialize_value(model.loss)
    helper.set_model_props(proto, {"mltoolkit": json.dumps(metadata, default=lambda array: array.tolist())})
    onnx.checker.check_model(proto)
    with atomic_write(path) as temporary:
        temporary.write_bytes(proto.SerializeToString())
