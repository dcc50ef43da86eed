"""Load an image classifier from timm's config.json and model.safetensors into mltoolkit layers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.engine.fine_tuning import CHECKPOINT_TARGET_NAME
from mltoolkit.interop.model_files import resolve_model_file
from mltoolkit.models.model import Model
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.imagenet_architectures import ARCHITECTURES
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import CrossEntropy
from mltoolkit.serialization.components import build_uninitialized
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.tensor_file import FileError, open_safetensors
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_int, format_names

FILE_NAMES = ("config.json", "model.safetensors")
DTYPE: np.dtype = np.dtype(np.float32)
#: The values that the layers and the preprocessing implement. A key that config.json omits has this value by default.
REQUIRED_CONFIG = {"global_pool": "avg", "model_args": {}, "crop_mode": "center"}
FORMAT_ERRORS = (SafetensorError, KeyError, TypeError, ValueError)


def load_model(name: FilePath) -> Model:
    """Load the model ``name``, a directory or a Hugging Face repository."""
    config_path = resolve_model_file(name, "config.json", FILE_NAMES, "vision")
    try:
        config = _read_config(config_path)
        network = ARCHITECTURES[config["architecture"]](check_int("num_classes", config["num_classes"], minimum=2))
        preprocessor = _create_preprocessor(config)
    except FORMAT_ERRORS as error:
        raise FileError(f"Cannot load config.json of {name}: {_describe_error(error)}") from error

    # The weights are downloaded only after the architecture is known to be supported.
    weights_path = resolve_model_file(name, "model.safetensors", FILE_NAMES, "vision")
    try:
        built_network = _build_network(network, preprocessor.shape, _read_tensors(weights_path))
        targets = _create_targets(config)
    except FORMAT_ERRORS as error:
        raise FileError(
            f"{name} is damaged, or is not a {config['architecture']} model: {_describe_error(error)}"
        ) from error
    built_network.name = config["architecture"]
    return Model(built_network, preprocessor, targets, CrossEntropy(), DTYPE)


def _describe_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing."
    return str(error)


def _read_config(path: Path) -> dict[str, Any]:
    """Return the keys of config.json and those of its ``pretrained_cfg``, in one dictionary."""
    contents = {**json.loads(path.read_bytes())}
    architecture = contents.get("architecture")
    if architecture not in ARCHITECTURES:
        raise ValueError(
            f"its architecture is {architecture!r}, and the supported timm architectures are "
            f"{', '.join(ARCHITECTURES)}. For another network, export it as ONNX and use mt.import_onnx."
        )
    config = {**contents.get("pretrained_cfg", {}), **contents}
    for key, expected in REQUIRED_CONFIG.items():
        if config.get(key, expected) != expected:
            raise ValueError(f"it has {key}={config[key]!r}; expected {expected!r}.")
    return config


def _create_preprocessor(config: dict[str, Any]) -> FeaturePreprocessor:
    _, height, width = config["input_size"]
    resize = ImageResize((height, width), config["crop_pct"], config["interpolation"])
    return FeaturePreprocessor.for_images(resize, config["mean"], config["std"])


def _create_targets(config: dict[str, Any]) -> LabelEncoder:
    """The classes are the checkpoint's ``label_names``, or the indices of its outputs."""
    class_count = config["num_classes"]
    labels = np.array(config.get("label_names") or range(class_count))
    if labels.shape != (class_count,) or len(np.unique(labels)) != class_count:
        raise ValueError(f"label_names must be a list of {class_count} distinct names.")
    return LabelEncoder([CHECKPOINT_TARGET_NAME], labels)


def _read_tensors(path: Path) -> dict[str, Array]:
    _, read_tensor, names = open_safetensors(path, None, bool)
    return {name: read_tensor(name) for name in names if not name.endswith(".num_batches_tracked")}


def _convert_layout(layer: Layer, tensor: Array) -> Array:
    """Reorder PyTorch's (U, C, kh, kw) as (kh, kw, C, U), and its (U, C) or (U, C, 1, 1) as Dense's (C, U)."""
    if isinstance(layer, Dense) and tensor.ndim > 1:
        tensor = tensor.reshape(len(tensor), -1).T
    elif tensor.ndim == 4:
        tensor = tensor.transpose(2, 3, 1, 0)
    return np.ascontiguousarray(tensor, DTYPE)


def _build_network(network: Graph, input_shape: Shape, tensors: dict[str, Array]) -> Graph:
    """Return a built copy of ``network``, whose layers are named as timm's modules, with the weights ``tensors``."""
    module_names = [layer.name for layer in network.get_leaf_layers()]
    built_network = build_uninitialized(network, input_shape, DTYPE, tensors.values())
    for module_name, layer in zip(module_names, built_network.get_leaf_layers(), strict=True):
        layer.trained = True
        for tensor_name, placeholder in layer.get_tensors().items():
            stored_name = f"{module_name}.{tensor_name}"
            tensor = _convert_layout(layer, tensors.pop(stored_name))
            if tensor.shape != placeholder.shape:
                raise ValueError(
                    f"{stored_name} is shaped {tensor.shape} when reordered; expected {placeholder.shape}."
                )
            layer.set_tensor(tensor_name, tensor)
    if tensors:
        raise ValueError(f"no layer uses the tensors {format_names(list(tensors))}.")
    return built_network
