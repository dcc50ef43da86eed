"""Dense and convolution layers with int8 weights and int8 inputs.

A layer is converted in place, by changing its class, so it keeps its name, its arguments and its position in a graph.
"""

import copy
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array

INT8_MIN = -128
INT8_MAX = 127
BUFFER_NAMES = ("weight_scale", "input_scale", "input_zero_point")


class QuantizedLayer(Layer):
    """The float layer's operation on x̂ and Ŵ, with a scale for each input channel and each output channel::

        x̂ = input_scale·(clip(round(x / input_scale) + input_zero_point, −128, 127) − input_zero_point)
        Ŵ = weight_scale·weight

    The bias stays a float. Gradients treat x̂ as x, which is the straight-through estimator.
    """

    float_class: ClassVar[type[Layer]]

    weight: Array  # int8, in [−127, 127]
    weight_scale: Array
    input_scale: Array
    input_zero_point: Array  # int8

    def forward(self, x: Array) -> Array:
        return self._call_with_float_weight(self.float_class.forward, self._round_input(x))

    def input_grad(self, dy: Array) -> Array:
        return self._call_with_float_weight(self.float_class.input_grad, dy)

    def get_workspace_size(self, backward: bool) -> int:
        """x̂ is a copy of the input."""
        return super().get_workspace_size(backward) + math.prod(self.input_shape or ())

    def _round_input(self, x: Array) -> Array:
        """Return x̂, in the memory layout of ``x``."""
        shape = (-1,) + (1,) * (-get_input_channel_axis(self) - 1)
        scale = self.input_scale.reshape(shape)
        zero_point = self.input_zero_point.astype(x.dtype).reshape(shape)
        rounded = np.divide(x, scale, out=np.empty_like(x))
        np.rint(rounded, out=rounded)
        np.maximum(rounded, INT8_MIN - zero_point, out=rounded)
        np.minimum(rounded, INT8_MAX - zero_point, out=rounded)
        rounded *= scale
        return rounded

    def _call_with_float_weight(self, method: Callable[[Layer, Array], Array], argument: Array) -> Array:
        """Call ``method`` on a shallow copy that has Ŵ, and keep the tensors that it saves. Ŵ is freed on return."""
        layer = copy.copy(self)
        layer.weight = read_float_weight(self)
        result = method(layer, argument)
        layer.weight = self.weight
        vars(self).update(vars(layer))
        return result


class QuantizedDense(QuantizedLayer, Dense):
    float_class = Dense
    name_prefix = "dense"
    supports_kv_cache = True


class QuantizedRelativeWidthDense(QuantizedLayer, RelativeWidthDense):
    float_class = RelativeWidthDense
    name_prefix = RelativeWidthDense.name_prefix
    supports_kv_cache = True


class QuantizedConv1d(QuantizedLayer, Conv1d):
    float_class = Conv1d
    name_prefix = "conv1d"


class QuantizedConv2d(QuantizedLayer, Conv2d):
    float_class = Conv2d
    name_prefix = "conv2d"


class QuantizedDepthwiseConv2d(QuantizedLayer, DepthwiseConv2d):
    float_class = DepthwiseConv2d
    name_prefix = "depthwiseconv2d"


class QuantizedPointwiseConv2d(QuantizedLayer, PointwiseConv2d):
    float_class = PointwiseConv2d
    name_prefix = "pointwiseconv2d"


class QuantizedConvTranspose2d(QuantizedLayer, ConvTranspose2d):
    float_class = ConvTranspose2d
    name_prefix = "convtranspose2d"


#: float class → quantized class
QUANTIZED_CLASSES = {cls.float_class: cls for cls in QuantizedLayer.__subclasses__()}


def get_input_channel_axis(layer: Layer) -> int:
    """Return a negative axis of a batch: the features of Dense, or the channels of a convolution."""
    return -(layer.input_ndim or 1)


def get_weight_scale_axis(layer: Layer) -> int:
    """Return the negative axis of the output channels. A grouped transposed kernel has none, and uses its inputs."""
    if isinstance(layer, ConvTranspose2d) and layer.group_count == 1:
        return -2
    return -1


def read_float_weight(layer: Layer) -> Array:
    """Return the weight that ``layer`` multiplies by: Ŵ if it is quantized, and otherwise W."""
    weight = np.asarray(layer.get_tensor("weight"))
    if not isinstance(layer, QuantizedLayer):
        return weight
    return weight * layer.weight_scale.reshape((-1,) + (1,) * (-get_weight_scale_axis(layer) - 1))


def quantize_layer(layer: Layer, input_min: Array, input_max: Array) -> None:
    """Convert ``layer`` in place. Each input channel has the range [input_min, input_max], which contains 0.

    ::

        weight_scale = max|W| / 127                    weight = round(W / weight_scale)
        input_scale = (input_max − input_min) / 255    input_zero_point = −128 − round(input_min / input_scale)
    """
    dtype = input_min.dtype
    weight = np.asarray(layer.get_tensor("weight"), dtype)
    scale_axis = weight.ndim + get_weight_scale_axis(layer)
    other_axes = tuple(axis for axis in range(weight.ndim) if axis != scale_axis)
    min_scale = np.finfo(dtype).tiny
    weight_scale = np.abs(weight).max(axis=other_axes, keepdims=True) / INT8_MAX
    weight_scale[weight_scale < min_scale] = 1
    input_scale = (input_max - input_min) / (INT8_MAX - INT8_MIN)
    input_scale[input_scale < min_scale] = 1

    layer.clear_saved_tensors()
    layer.__class__ = QUANTIZED_CLASSES[type(layer)]
    layer.buffer_shapes = {}
    layer.set_tensor("weight", np.rint(weight / weight_scale).astype(np.int8))
    layer.add_statistic("weight_scale", weight_scale.ravel())
    layer.add_statistic("input_scale", input_scale)
    layer.add_statistic("input_zero_point", (INT8_MIN - np.rint(input_min / input_scale)).astype(np.int8))
    layer.mark_attributes_persistent()


def dequantize_layer(layer: QuantizedLayer) -> None:
    """Convert ``layer`` in place to its float class, with the weight Ŵ. Its input is no longer rounded."""
    layer.weight = read_float_weight(layer)
    for name in BUFFER_NAMES:
        delattr(layer, name)
    layer.buffer_shapes = {}
    layer.__class__ = layer.float_class  # type: ignore[assignment]


def find_integer_tensor_names(layer: Layer) -> set[str]:
    """Return the names of the tensors of ``layer`` that must never be cast to a float dtype."""
    if isinstance(layer, QuantizedLayer):
        return {"weight", "input_zero_point"}
    sublayers = layer.registered_sublayers.items()
    return {f"{path}.{name}" for path, sublayer in sublayers for name in find_integer_tensor_names(sublayer)}
