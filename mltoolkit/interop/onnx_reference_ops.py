"""Operators for ONNX's reference evaluator, which checks each import.

The evaluator's own MaxPool misreads ``pads`` at stride 1, and its AveragePool differs from ONNX Runtime
on ``ceil_mode`` with ``count_include_pad``. Its BatchNormalization uses the batch's statistics
before opset 14. These share no code with the layers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from mltoolkit.utils.arrays import Array


def _reduce_windows(x: Array, reduce: Callable[..., Array], attributes: dict[str, Any]) -> Array:
    """Apply ``reduce`` to each window, one spatial axis at a time. ``auto_pad`` was converted to ``pads`` before."""
    axis_count = x.ndim - 2
    strides = attributes["strides"] or [1] * axis_count
    pads = attributes["pads"] or [0] * 2 * axis_count
    for index, size in enumerate(attributes["kernel_shape"]):
        axis = index + 2
        length = x.shape[axis]
        padded_stop = length + pads[axis_count + index]
        stride = strides[index]
        step_count = (pads[index] + padded_stop - size) / stride
        if attributes["ceil_mode"]:
            step_count = math.ceil(step_count)
        starts = range(-pads[index], length, stride)[: int(step_count) + 1]
        outputs = []
        for start in starts:
            window = x.take(range(max(start, 0), min(start + size, length)), axis)
            output = reduce(window, axis)
            if attributes.get("count_include_pad"):
                output *= window.shape[axis] / (min(start + size, padded_stop) - start)
            outputs.append(output)
        x = np.stack(outputs, axis)
    return x


class BatchNormalization(OpRun):
    def _run(self, x: Array, *tensors: Array, **attributes: Any) -> tuple[Array]:
        scale, bias, mean, variance = (tensor.reshape(-1, *[1] * (x.ndim - 2)) for tensor in tensors)
        return (((x - mean) / np.sqrt(variance + attributes["epsilon"]) * scale + bias).astype(x.dtype),)


class MaxPool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> tuple[Array]:
        return (_reduce_windows(x, np.max, attributes),)


class AveragePool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> tuple[Array]:
        return (_reduce_windows(x, np.mean, attributes),)
