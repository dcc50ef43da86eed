"""Serialize the parts of a model: its components, its preprocessing and its weights.

Saved runs and the metadata of exported ONNX files both use these functions.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.scaler import Scaler
from mltoolkit.data.seen_samples import deserialize_seen_samples, serialize_seen_samples
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.targets import LabelEncoder, Targets, TargetScaler
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.extensions.mixed_precision import get_storage_dtype
from mltoolkit.models.language_model import get_model_class
from mltoolkit.models.model import Model
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.initializers import PlaceholderGenerator
from mltoolkit.serialization.compression import (
    get_float_structure,
    restore_masks,
    restore_quantized_layers,
    serialize_masks,
)
from mltoolkit.serialization.migrations import Tree, is_format_1_component, migrate_preprocessing, migrate_value
from mltoolkit.serialization.values import Deserializer, Serializer
from mltoolkit.storage.tensor_file import VERSION, FileError
from mltoolkit.utils.arrays import Array, Shape

MAX_SAMPLE_ELEMENTS = 2**26  # building a network runs a forward pass on two samples


def serialize_value(value: Any) -> Any:
    """Serialize a component, or the value of a setting."""
    return Serializer().serialize(value)


def deserialize_value(node: Any, classes: Iterable[type]) -> Any:
    """Deserialize a component, or the value of a setting. ``classes`` are the user's classes that it may name."""
    if is_format_1_component(node):  # the loss in an ONNX file that release 0.1.0 exported
        node = migrate_value(node)
    return Deserializer(classes).deserialize(node)


def serialize_preprocessing(model: Model) -> Tree:
    """Serialize the preprocessing. It has its own version, because ONNX metadata holds it too."""
    return {
        "version": VERSION,
        "features": _serialize_features(model.inputs),
        "targets": _serialize_targets(model.targets),
    }


def deserialize_preprocessing(tree: Mapping[str, Any]) -> tuple[FeaturePreprocessor, Targets]:
    if "version" not in tree:  # an ONNX file that release 0.1.0 exported
        tree = migrate_preprocessing(tree)
    if tree["version"] != VERSION:
        raise FileError(
            f"The preprocessing has format version {tree['version']}, and this release reads {VERSION}. "
            "Upgrade mltoolkit."
        )
    return _deserialize_features(tree["features"]), _deserialize_targets(tree["targets"])


def _serialize_features(features: FeaturePreprocessor) -> Tree:
    tree: Tree = {
        "sample_shape": features.raw_shape,
        "columns": features.columns,
        "categories": list(features.categories.items()),  # pairs, so that a column name is never a key
        "layout": features.layout,
        "table_schema": features.table_schema,
        "na_values": features.na_values,
        "scaler": _serialize_scaler(features.scaler),
    }
    resize = features.image_resize
    if resize is not None:
        tree["image_resize"] = {"crop_fraction": resize.crop_fraction, "interpolation": resize.interpolation}
    if features.flat_columns is not None:
        tree["flat_columns"] = features.flat_columns
    return tree


def _deserialize_features(tree: Tree) -> FeaturePreprocessor:
    features = FeaturePreprocessor(
        raw_shape=tuple(tree["sample_shape"]),
        columns=tree["columns"],
        categories=dict(tree["categories"]),
        layout=tree["layout"],
        table_schema=tree["table_schema"],
        na_values=tree["na_values"],
        flat_columns=tree.get("flat_columns"),
    )
    if "image_resize" in tree:
        _, height, width = features.raw_shape
        resize = tree["image_resize"]
        features.image_resize = ImageResize((height, width), resize["crop_fraction"], resize["interpolation"])
    features.scaler = _deserialize_scaler(tree["scaler"])
    return features


def _serialize_scaler(scaler: Scaler) -> Tree:
    arrays = {
        "mean": scaler.mean,
        "scale": scaler.scale,
        "imputation_value": scaler.imputation_value,
        "clip_min": scaler.low,
        "clip_max": scaler.high,
        "tail_min": scaler.tail_low,
        "tail_max": scaler.tail_high,
        "tail_scale": scaler.tail_scale,
        "min_peak": scaler.min_peak,
        "max_peak": scaler.max_peak,
    }
    # A file stores one array object once. With copies, digests do not depend on which fields share an object.
    return {key: array.copy() for key, array in arrays.items()}


def _deserialize_scaler(tree: Tree) -> Scaler:
    arrays = {key: np.asarray(values, np.float64) for key, values in tree.items()}
    return Scaler(
        mean=arrays["mean"],
        scale=arrays["scale"],
        imputation_value=arrays["imputation_value"],
        low=arrays["clip_min"],
        high=arrays["clip_max"],
        tail_low=arrays["tail_min"],
        tail_high=arrays["tail_max"],
        tail_scale=arrays["tail_scale"],
        min_peak=arrays["min_peak"],
        max_peak=arrays["max_peak"],
    )


def _serialize_targets(targets: Targets) -> Tree:
    if isinstance(targets, Tokenizer):
        return {
            "kind": "tokenizer",
            "names": targets.names,
            "characters": targets.characters,
            "tokenizer_json": targets.tokenizer,
        }
    if isinstance(targets, MultiLabelEncoder):
        return {"kind": "multilabel_encoder", "names": targets.names} | _serialize_shape(targets.target_shape)
    if isinstance(targets, StepLabelEncoder):
        tree = {"kind": "step_label_encoder", "names": targets.names, "step_count": targets.step_count}
        return tree | _serialize_labels(targets.labels)
    if isinstance(targets, LabelEncoder):
        tree = {"kind": "label_encoder", "names": targets.names} | _serialize_labels(targets.labels)
        tree["is_one_hot"] = targets.one_hot
        if targets.is_soft:
            tree["is_soft"] = True
        return tree
    return {
        "kind": "target_scaler",
        "names": targets.names,
        "mean": targets.mean,
        "scale": targets.scale,
        "is_task_unknown": targets.is_task_unknown,
        "standardization": targets.statistics,
    } | _serialize_shape(targets.target_shape)


def _serialize_labels(labels: Array) -> Tree:
    return {"labels": serialize_value(labels.tolist()), "label_dtype": labels.dtype.str}


def _serialize_shape(target_shape: TargetShape | None) -> Tree:
    if target_shape is None:
        return {}
    return {"sample_shape": list(target_shape.shape), "layout": target_shape.layout}


def _deserialize_targets(tree: Tree) -> Targets:
    if tree["kind"] == "tokenizer":
        return Tokenizer(characters=tree["characters"], tokenizer=tree["tokenizer_json"], names=tree["names"])
    if tree["kind"] == "label_encoder":
        return LabelEncoder(tree["names"], _deserialize_labels(tree), tree["is_one_hot"], tree.get("is_soft", False))
    if tree["kind"] == "step_label_encoder":
        return StepLabelEncoder(tree["names"], _deserialize_labels(tree), tree["step_count"])
    if tree["kind"] == "multilabel_encoder":
        return MultiLabelEncoder(tree["names"], _deserialize_shape(tree))
    target_shape = None
    if "sample_shape" in tree:
        target_shape = _deserialize_shape(tree)
    return TargetScaler(
        names=tree["names"],
        mean=np.asarray(tree["mean"]),
        scale=np.asarray(tree["scale"]),
        is_task_unknown=tree["is_task_unknown"],
        statistics=tree["standardization"],
        target_shape=target_shape,
    )


def _deserialize_labels(tree: Tree) -> Array:
    dtype: np.dtype = np.dtype(tree["label_dtype"])
    if dtype.kind not in "biufO":
        dtype = np.dtype(str)  # the labels determine the string length, so a file cannot request a huge one
    return np.array(tree["labels"], dtype)


def _deserialize_shape(tree: Tree) -> TargetShape:
    return TargetShape(tuple(tree["sample_shape"]), tree["layout"])


class _ZeroGenerator(PlaceholderGenerator):
    """Returns zeros for initial weights that saved weights will replace, up to ``max_element_count`` in total."""

    def __init__(self, max_element_count: int, dtype: np.dtype) -> None:
        super().__init__(0)
        self.remaining_element_count = max_element_count
        self.dtype = dtype

    def uniform(self, low: Any = 0, high: Any = 1, size: Any = None) -> Any:
        self.remaining_element_count -= math.prod(np.atleast_1d(size or 1).tolist())
        if self.remaining_element_count < 0:
            raise ValueError("its layers are larger than its weights.")
        return np.zeros(size or (), self.dtype)  # pages of zeros take no memory until they are written

    normal = uniform  # type: ignore[assignment]


def build_uninitialized(network: Graph, shape: Shape, dtype: np.dtype, tensors: Iterable[Array]) -> Graph:
    """Build a copy of ``network`` for samples of ``shape``, with zero weights no larger in total than ``tensors``."""
    if math.prod(shape) > MAX_SAMPLE_ELEMENTS:
        raise ValueError(f"its sample shape {shape} exceeds the limit of {MAX_SAMPLE_ELEMENTS:,} elements.")
    network = network.copy()
    rng = _ZeroGenerator(sum(tensor.size for tensor in tensors), dtype)
    network.build_and_infer_shape(shape, rng, dtype)
    return network


def with_saved_weights(network: Graph, weights: dict[str, Array]) -> Graph:
    """Match ``weights`` by name, because a user's class may have changed the order of its parameters."""
    expected_shapes = {name: tensor.shape for name, tensor in network.weights().items()}
    saved_shapes = {name: tensor.shape for name, tensor in weights.items()}
    if saved_shapes != expected_shapes:
        raise ValueError("its weights do not fit its layers. Check whether a class in classes= changed since saving.")
    return network.with_weights(weights)


def serialize_model(model: Model) -> Tree:
    """Serialize everything but the preprocessing, which the runs of a comparison share."""
    trained_layers = [layer.name for layer in model.network.get_leaf_layers() if layer.param_shapes and layer.trained]
    storage_dtype = None
    if model.storage_dtype is not None:
        storage_dtype = model.storage_dtype.name
    tree = {
        "name": model.network.name,
        "network": serialize_value(get_float_structure(model.network)),
        "weights": model.weights(),
        "trained_layers": trained_layers,
        "loss": serialize_value(model.loss),
        "compute_dtype": model.dtype.name,
        "storage_dtype": storage_dtype,
        "seen_samples": serialize_seen_samples(model.seen_samples),
    }
    if masks := serialize_masks(model.network):
        tree["pruning_masks"] = masks
    return tree


def deserialize_model(tree: Tree, preprocessing: Tree, classes: Iterable[type]) -> Model:
    features, targets = deserialize_preprocessing(preprocessing)
    dtype = np.dtype(tree["compute_dtype"])
    network = deserialize_value(tree["network"], classes)
    network = build_uninitialized(network, features.shape, dtype, tree["weights"].values())
    restore_quantized_layers(network, tree["weights"])
    network = with_saved_weights(network, tree["weights"])
    restore_masks(network, tree.get("pruning_masks", {}))
    network.name = tree["name"]
    trained_layers = set(tree["trained_layers"])
    for layer in network.get_leaf_layers():
        layer.trained = layer.name in trained_layers
    loss = deserialize_value(tree["loss"], classes)
    storage_dtype = get_storage_dtype(tree["storage_dtype"])
    seen_samples = deserialize_seen_samples(tree["seen_samples"])
    return get_model_class(targets)(network, features, targets, loss, dtype, storage_dtype, seen_samples=seen_samples)
