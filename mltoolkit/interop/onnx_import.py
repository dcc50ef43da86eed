"""Read a network from an ONNX file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.random import RandomState
from onnx import helper
from onnx.reference import ReferenceEvaluator

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.image_array import MODES_BY_CHANNEL_COUNT
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.scaler import Scaler
from mltoolkit.data.targets import LabelEncoder, TargetScaler
from mltoolkit.interop.onnx_graph import GraphConverter
from mltoolkit.interop.onnx_own_models import restore_network
from mltoolkit.interop.onnx_preparation import remove_unused_nodes, select_output, upgrade_opset
from mltoolkit.interop.onnx_reference_ops import AveragePool, BatchNormalization, MaxPool
from mltoolkit.models.model import Model
from mltoolkit.models.tasks import create_task
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.limits import check_sample_size
from mltoolkit.nn.losses import MSE
from mltoolkit.nn.nodes import run_inference
from mltoolkit.serialization.components import deserialize_preprocessing, deserialize_value
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.tensor_file import FileError
from mltoolkit.utils.arrays import Array, Shape

#: number of axes of a sample → its layout; "NCHW" otherwise
LAYOUTS = {1: "NF", 2: "NCL"}


def read_model(path: FilePath, mean: Sequence[float] | None = None, std: Sequence[float] | None = None) -> Model:
    try:
        proto = onnx.load(path, format="protobuf")
        onnx.checker.check_model(proto)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise FileError(f"{path} is damaged or not an ONNX file ({str(error)[:200]}).") from error
    try:
        model = _convert_model(proto)
    except ValueError as error:
        raise FileError(f"Cannot import {path}: {error}") from error
    if mean is None and std is None:
        return model
    if any(entry.key == "mltoolkit" for entry in proto.metadata_props):
        raise ValueError(f"{path} is from export_onnx, and includes its preprocessing. Remove mean and std.")
    return replace(model, inputs=_create_image_preprocessor(model.inputs.raw_shape, mean, std))


def _create_image_preprocessor(sample_shape: Shape, mean: Any, std: Any) -> FeaturePreprocessor:
    if len(sample_shape) != 3 or sample_shape[0] not in MODES_BY_CHANNEL_COUNT:
        raise ValueError(
            f"mean and std need an input shaped (1, H, W) or (3, H, W); the file's input is shaped {sample_shape}. "
            "Remove them, and pass scaled arrays."
        )
    channel_count, height, width = sample_shape
    for name, values in {"mean": mean, "std": std}.items():
        array = np.asarray(values)
        if array.shape != (channel_count,) or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} must be a list of {channel_count} numbers, one for each channel; got {values!r}.")
    if min(mean) < 0 or max(mean) > 1:
        raise ValueError(
            f"mean must be in 0..1, since it applies to pixel / 255; got {mean}. Divide mean and std by 255."
        )
    return FeaturePreprocessor.for_images(ImageResize((height, width)), mean, std)


def _convert_model(proto: Any) -> Model:
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    metadata = json.loads(properties.get("mltoolkit") or "{}")
    if metadata:
        return _restore_exported_model(proto, metadata)

    constant_names = {tensor.name for tensor in proto.graph.initializer}
    graph_inputs = [value for value in proto.graph.input if value.name not in constant_names]
    if len(graph_inputs) != 1:
        raise ValueError(f"it has the inputs {[value.name for value in graph_inputs]}, and only one is supported.")
    graph_input = graph_inputs[0]
    tensor_type = graph_input.type.tensor_type
    sizes = [max(axis.dim_value, 0) for axis in tensor_type.shape.dim]  # 0 if dynamic
    if len(sizes) < 2 or not all(sizes[1:]):
        raise ValueError("its input needs a batch axis first, and fixed sizes after it.")
    batch_shape = (sizes[0] or 2, *sizes[1:])
    check_sample_size("input", batch_shape)

    proto = upgrade_opset(proto)
    output_name, labels = select_output(proto.graph)
    remove_unused_nodes(proto.graph, output_name)
    converter = GraphConverter(proto, graph_input.name, batch_shape, tensor_type.elem_type)
    network = converter.convert(list(proto.graph.node), output_name)
    model = _create_external_model(network, batch_shape[1:], labels)
    _check_against_reference(model, proto, graph_input, batch_shape)
    return model


def _restore_exported_model(proto: Any, metadata: dict[str, Any]) -> Model:
    """Restore a model that ``export_onnx`` wrote. Its preprocessing is read from ``metadata``, not from its nodes."""
    preprocessor, target_encoder = deserialize_preprocessing(metadata)
    if "network" in metadata:
        network = restore_network(proto.graph, metadata["network"], preprocessor.shape)
    else:  # an earlier release exported it
        nodes = [node for node in proto.graph.node if not node.name.startswith(("inputs.", "outputs."))]
        converter = GraphConverter(proto, nodes[0].input[0], (2, *preprocessor.shape), onnx.TensorProto.FLOAT)
        network = converter.convert(nodes, nodes[-1].output[0])
    loss = deserialize_value(metadata["loss"], ())
    loss = create_task(target_encoder).resolve_loss(loss, network.get_nodes()[-1].layer)
    return Model(network, preprocessor, target_encoder, loss, np.dtype(np.float32))


def _create_external_model(network: Graph, sample_shape: Shape, labels: Array | None) -> Model:
    """Wrap another library's network, without scaling. Without ``labels``, its first dataset determines the task."""
    layout = LAYOUTS.get(len(sample_shape), "NCHW")
    if isinstance(network.layers[0], Embedding) and layout == "NF":
        layout = "tokens"
    preprocessor = FeaturePreprocessor(sample_shape, None, {}, layout)
    preprocessor.scaler = Scaler.fit(np.zeros((1, *sample_shape)), np.arange(1), standardize=False)
    if labels is not None:
        label_encoder = LabelEncoder([], labels)
        loss = create_task(label_encoder).resolve_loss(None, network.layers[-1])
        return Model(network, preprocessor, label_encoder, loss, np.dtype(np.float32))
    output_dim = network.output_shape[-1]
    target_scaler = TargetScaler([], np.zeros(output_dim), np.ones(output_dim), is_task_unknown=True)
    return Model(network, preprocessor, target_scaler, MSE(), np.dtype(np.float32))


def _check_against_reference(model: Model, proto: Any, graph_input: Any, batch_shape: Shape) -> None:
    """Compare ``model`` with ONNX's reference evaluator on a random batch, to detect a misread attribute."""
    x: Array = RandomState(0).standard_normal(batch_shape)
    dtype = helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
    if dtype.kind in "iu":  # possibly the ids of an embedding
        x = x > 0
    x = x.astype(dtype)
    evaluator = ReferenceEvaluator(proto, new_ops=[AveragePool, BatchNormalization, MaxPool])
    with np.errstate(all="ignore"):
        reference_outputs: Any = evaluator.run(None, {graph_input.name: x})
        actual = run_inference(model.network.get_nodes(), x.astype(np.float32)).ravel()
    expected = reference_outputs[0].ravel()
    tolerance = 1e-3 * (1 + abs(actual).max())
    if actual.size != expected.size or abs(actual - expected).max() > tolerance:
        operators = ", ".join(dict.fromkeys(node.op_type for node in proto.graph.node))
        raise ValueError(f"the imported layers' outputs differ from those of its operators ({operators}).")
