"""Post-training quantization to int8."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.tokenizer import Tokenizer, check_same_tokenizer
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import get_lora_layers
from mltoolkit.nn.nodes import propagate
from mltoolkit.nn.normalization import BatchNorm
from mltoolkit.nn.quantization import (
    QUANTIZED_CLASSES,
    QuantizedLayer,
    dequantize_layer,
    get_input_channel_axis,
    quantize_layer,
)
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_type

RANGE_MARGIN = 1.1  # new samples exceed the calibrated range
MIN_RELATIVE_BOUND = 0.25  # of the median bound of a layer's channels
Range = tuple[Array, Array]  # the minimum and the maximum of each input channel


def quantize(model: Model, data: Dataset, *, max_samples: int = 1024) -> Model:
    """A copy of ``model`` whose Dense and convolution layers have int8 weights and int8 inputs.

    Weights have a scale for each output channel. Inputs have a scale and a zero point for each channel, calibrated on
    at most ``max_samples`` training samples of ``data``. Its targets are not used.
    If ``data`` is from ``read_images(size=...)``, the copy is calibrated at that size, and resizes images to it.
    ``train`` dequantizes the layers whose weights it trains, so ``train_last=1`` gives a float head on an int8 prefix.
    """
    check_type("model", model, Model, "run.model")
    check_type("data", data, Dataset, "mt.Dataset(x, y) or run.data")
    max_samples = check_int("max_samples", max_samples)
    if model.swap:
        raise ValueError("quantize needs the weights in memory. Save the run, and load it without swap.")
    if get_lora_layers(model.get_leaf_layers()):
        raise ValueError("model has LoRA adapters. Quantize mt.merge_lora(model).")
    inputs = model.inputs.with_image_size(data.requested_image_size)
    result = replace(model, network=model.network.copy(), inputs=inputs)
    if inputs is not model.inputs:
        result.network.build_and_infer_shape(inputs.shape, create_rng(0, "init"), model.dtype)
    for layer in result.get_leaf_layers():
        if isinstance(layer, QuantizedLayer):
            dequantize_layer(layer)
    float_model = result.with_weights(result.weights())
    samples = _select_calibration_samples(result, data, max_samples)
    ranges = _measure_input_ranges(result, samples)
    if not ranges:
        raise ValueError("model has no built-in Dense or convolution layer to quantize.")
    for layer, (input_min, input_max) in ranges.items():
        if not all(np.isfinite(array).all() for array in (input_min, input_max, layer.get_tensor("weight"))):
            raise ValueError(
                f"The weight or the input of {layer.name} is not finite. "
                "If the run diverged, train again with a lower learning rate."
            )
        quantize_layer(layer, -_widen_bounds(-input_min), _widen_bounds(input_max))
    _correct_biases(result, float_model, samples)
    return result


def _select_calibration_samples(model: Model, data: Dataset, max_samples: int) -> LazyArray:
    """Return a fixed random subset of the training samples, as the network reads them."""
    if isinstance(model.targets, Tokenizer) or isinstance(data.targets, Tokenizer):
        check_same_tokenizer(model.targets, data.targets)
    encoded = data.encoded
    if model.inputs is not data.inputs:
        encoded = model.inputs.encode(data.source)
    indices = create_rng(0, "shuffle").permutation(data.train.rows)[:max_samples]
    return model.transform_inputs(encoded).subset(indices)


def _measure_input_ranges(model: Model, samples: LazyArray) -> dict[Layer, Range]:
    """Return the range of each quantizable layer's input, over all of its uses. Each range contains 0."""
    ranges: dict[Layer, Range] = {}

    def record_and_infer(layer: Layer, x: Array) -> Array:
        if type(layer) in QUANTIZED_CLASSES:
            channel_axis = x.ndim + get_input_channel_axis(layer)
            other_axes = tuple(axis for axis in range(x.ndim) if axis != channel_axis)
            zeros = np.zeros(x.shape[channel_axis], model.dtype)
            input_min, input_max = ranges.get(layer, (zeros, zeros))
            ranges[layer] = (np.minimum(input_min, x.min(other_axes)), np.maximum(input_max, x.max(other_axes)))
        return layer.run_inference(x)

    nodes = model.get_nodes()
    with np.errstate(all="ignore"):
        for batch in samples.iter_batches(model.get_inference_batch_size(nodes)):
            propagate(nodes, batch, record_and_infer)
    return ranges


def _correct_biases(model: Model, float_model: Model, samples: LazyArray) -> None:
    """b = b − mean(ŷ − y) for each channel, in layer order, where y is the float model's output on one batch.

    Rounding errors do not average to zero, least of all in the small kernels of a depthwise convolution.
    The corrected biases are those of quantized layers and of BatchNorm, except in layers that are used twice.
    """
    nodes = model.get_nodes()
    float_layers = dict(zip(model.get_leaf_layers(), float_model.get_leaf_layers(), strict=True))
    use_counts = Counter(node.layer for node in nodes)

    def infer_and_correct(layer: Layer, inputs: Any) -> tuple[Array, Array]:
        if layer.has_multiple_inputs:
            inputs = zip(*inputs, strict=True)
        x, float_x = inputs
        y = layer.run_inference(x)
        float_y = float_layers[layer].run_inference(float_x)
        has_correctable_class = isinstance(layer, QuantizedLayer) or type(layer) is BatchNorm
        if has_correctable_class and "bias" in layer.param_shapes and use_counts[layer] == 1:
            channel_axis = y.ndim + get_input_channel_axis(layer)
            if isinstance(layer, BatchNorm):
                channel_axis = y.ndim + layer.feature_axis
            other_axes = tuple(axis for axis in range(y.ndim) if axis != channel_axis)
            mean_error = (y - float_y).mean(axis=other_axes, keepdims=True)
            layer.set_tensor("bias", layer.get_tensor("bias") - mean_error.ravel())
            y -= mean_error
        return y, float_y

    batch = next(iter(samples.iter_batches(model.get_inference_batch_size(nodes))))
    propagate(nodes, (batch, batch), infer_and_correct)


def _widen_bounds(bounds: Array) -> Array:
    """RANGE_MARGIN·max(bound, MIN_RELATIVE_BOUND·median of the positive bounds), for non-negative ``bounds``.

    A channel that is inactive on the calibration samples would otherwise be clipped to 0 on all later samples.
    """
    positive_bounds = bounds[bounds > 0]
    if not len(positive_bounds):
        return bounds
    return RANGE_MARGIN * np.maximum(bounds, MIN_RELATIVE_BOUND * np.median(positive_bounds))
