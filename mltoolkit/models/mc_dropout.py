"""Monte Carlo dropout: predictions with dropout active (Gal and Ghahramani 2016)."""

import math
from typing import Any

import numpy as np

from mltoolkit.data.label_arrays import MultiLabelEncoder
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.targets import TargetScaler
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.models.model_protocol import ModelProtocol
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import propagate
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.byte_sizes import check_available_memory
from mltoolkit.utils.rng import LayerRNG
from mltoolkit.utils.validation import check_int


def _enable_dropout(model: ModelProtocol, seed: int) -> ModelProtocol:
    """Return a copy of ``model`` in which only the stochastic layers are in training mode."""
    model = model.with_weights(model.network.weights())
    layers = [sublayer for layer in model.network.get_leaf_layers() for sublayer in layer.get_all_layers()]
    stochastic_layers = [layer for layer in layers if layer.is_stochastic]
    if all(isinstance(layer, Dropout) and layer.rate == 0 for layer in stochastic_layers):
        raise ValueError(
            "sample_predictions needs a model with dropout, and this one has none. "
            "Train it with mt.Dropout(0.2) layers, or use ensemble=5 and predict_std."
        )
    noise = LayerRNG([seed])
    for layer in stochastic_layers:
        layer.set_training(True, noise)
    return model


def _run_forward(layer: Layer, x: Array) -> Array:
    y = layer.forward(x)
    layer.clear_saved_tensors()
    return y


def _predict_once(model: ModelProtocol, inputs: LazyArray) -> Array:
    """Return one pass's predictions in the target's units, or its class probabilities."""
    nodes = model.get_nodes()
    batches = inputs.iter_batches(model.get_inference_batch_size(nodes))
    output = np.concatenate([propagate(nodes, batch, _run_forward) for batch in batches], dtype=np.float64)
    if not np.isfinite(output).all():
        raise ValueError("The model's outputs are not finite. Its run diverged, or x is far beyond the training data.")
    if isinstance(model.targets, TargetScaler):
        return model.task.decode(output, model.output_format)
    model.check_probabilities()
    probabilities = model.compute_probabilities(output)
    if isinstance(model.targets, MultiLabelEncoder):
        return model.targets.target_shape.unflatten(probabilities)
    return probabilities


def sample_predictions(model: ModelProtocol, x: Any, passes: int, seed: int) -> Array:
    passes = check_int("passes", passes)
    if isinstance(model.targets, Tokenizer):
        raise ValueError("sample_predictions does not support models of text. Use generate, which samples tokens.")
    model = _enable_dropout(model, check_int("seed", seed, minimum=0))
    encoded = model.inputs.encode(x)
    model.inputs.warn_about_imputation(encoded)
    inputs = model.transform_inputs(encoded)
    byte_count = 8 * passes * len(encoded) * math.prod(model.network.output_shape)
    check_available_memory(2 * byte_count, f"Sampling with passes={passes:,}", "Use fewer passes or samples.")
    if not len(encoded):
        raise ValueError("x has no samples.")
    return np.stack([_predict_once(model, inputs) for _ in range(passes)])
