"""Load OpenAI's GPT-2 (Radford et al. 2019) from Hugging Face's files into mltoolkit layers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.scaler import Scaler
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.mixed_precision import get_storage_dtype
from mltoolkit.extensions.swapping import Swap, open_swap_storage, predict_from_storage
from mltoolkit.interop.model_files import resolve_model_file
from mltoolkit.models.language_model import LanguageModel
from mltoolkit.nn.architectures import gpt
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.losses import SequenceCrossEntropy
from mltoolkit.serialization.components import build_uninitialized, with_saved_weights
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.storage.tensor_file import FileError, open_safetensors
from mltoolkit.utils.arrays import Array

FILE_NAMES = ("config.json", "tokenizer.json", "model.safetensors")
BLOCK_MODULE_NAMES = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
#: The values that the layers implement. A key that config.json omits has this value by default.
REQUIRED_CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def load_model(name: FilePath, dtype: Any, swap: Swap | None) -> LanguageModel:
    """Load the model ``name``, a directory or a Hugging Face repository, with its weights in ``dtype``."""
    swap_storage = open_swap_storage(swap)
    dtype_name = Settings(dtype=dtype).dtype or "float32"
    storage_dtype = get_storage_dtype(dtype_name)
    compute_dtype: np.dtype[Any] = np.dtype("float32")
    if dtype_name == "float64":
        compute_dtype = np.dtype("float64")

    paths = {file_name: resolve_model_file(name, file_name, FILE_NAMES, "gpt") for file_name in FILE_NAMES}
    try:
        config = _read_config(paths["config.json"])
        tensors = _read_tensors(paths["model.safetensors"], config["n_layer"], dtype_name, swap_storage)
        network = _build_network(config, tensors, compute_dtype)
    except (SafetensorError, KeyError, ValueError) as error:
        raise FileError(f"{name} is damaged, or is not a GPT-2 model: {error}") from error
    network.name = Path(name).name
    for layer in network.get_leaf_layers():
        layer.trained = True

    preprocessor = FeaturePreprocessor((1,), None, {}, "tokens")
    preprocessor.scaler = Scaler.fit(np.zeros((1, 1)), np.arange(1), standardize=False)
    tokenizer = Tokenizer(tokenizer=paths["tokenizer.json"].read_text(encoding="utf-8"))
    model = LanguageModel(network, preprocessor, tokenizer, SequenceCrossEntropy(), compute_dtype, storage_dtype)
    if swap_storage:
        predict_from_storage(model, swap_storage)
    return model


def _read_config(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(path.read_bytes())
    for key, expected in REQUIRED_CONFIG.items():
        if config.get(key, expected) != expected:
            raise ValueError(f"config.json has {key}={config[key]!r}; expected {expected!r}")
    return config


def _read_tensors(path: Path, block_count: int, dtype_name: str, swap_storage: SwapStorage | None) -> list[Array]:
    """Return the weights in the order of the layers that ``gpt`` creates."""
    module_names = []
    for block_index in range(block_count):
        module_names += [f"h.{block_index}.{module_name}" for module_name in BLOCK_MODULE_NAMES]
    module_names.append("ln_f")
    tensor_names = ["wte.weight", "wpe.weight"]
    for module_name in module_names:
        tensor_names += [f"{module_name}.weight", f"{module_name}.bias"]

    _, read_tensor, stored_names = open_safetensors(path, swap_storage, bool)
    if "wte.weight" not in stored_names:
        tensor_names = [f"transformer.{tensor_name}" for tensor_name in tensor_names]
    tensors = [read_tensor(tensor_name).astype(dtype_name, copy=False) for tensor_name in tensor_names]

    # The output layer's weight is a transposed view of the token embedding, until training copies it. Its bias is 0.
    token_embedding = tensors[0]
    return [*tensors, token_embedding.T, np.zeros(len(token_embedding), dtype_name)]


def _build_network(config: dict[str, Any], tensors: list[Array], compute_dtype: np.dtype[Any]) -> Graph:
    vocab_size, embedding_dim = tensors[0].shape
    context_length = len(tensors[1])
    network = gpt(
        embedding_dim, layers=config["n_layer"], heads=config["n_head"], tokens=vocab_size, context=context_length
    )
    uninitialized = build_uninitialized(network, (1,), compute_dtype, tensors)
    weights = dict(zip(uninitialized.weights(), tensors, strict=True))
    return with_saved_weights(uninitialized, weights)
