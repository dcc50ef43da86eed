"""The units of a layer, their scores, and the gradient of a subset of them.

A unit is a column of a Dense layer, a filter of a convolution, or a token's row of an embedding. Each function returns
one row for each unit, in the layout of ``UnitBuffer``.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mltoolkit.nn.conv_ops import conv2d_weight_grad, to_hcwb
from mltoolkit.nn.convolution import Conv1d, Conv2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node
from mltoolkit.nn.pruning import get_packed_mask
from mltoolkit.utils.arrays import Array, Shape, merge_batch_and_time

MIN_OUTPUT_LAYER_FRACTION = 0.2  # an output layer with a smaller fraction of the trainable weights always updates

UnitIndex = Array | slice
Rows = dict[str, Array]  # parameter name → (..., units, elements of one unit)


class Batch(NamedTuple):
    """What a layer's parameter gradients are computed from."""

    x: Array
    dy: Array


class Units:
    """The interface between one layer and unit skipping."""

    is_transposed = True  # whether the unit axis is the last of each parameter, so that its axes are stored reversed
    can_merge_batches = False  # whether batches may be concatenated along the second last axis
    can_skip_products = True  # whether the gradient of some units costs only their fraction of the product

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.count: int = layer.param_shapes["weight"][-1]

    def capture_batch(self, dy: Array) -> Batch:
        raise NotImplementedError

    def compute_scores(self, batch: Batch) -> Array:
        """Σ dy² for each unit, over samples and positions: (..., U)"""
        raise NotImplementedError

    def compute_grads(self, batch: Batch, units: UnitIndex) -> Rows:
        raise NotImplementedError


class DenseUnits(Units):
    can_merge_batches = True

    def capture_batch(self, dy: Array) -> Batch:
        if self.layer.has_time_axis:
            return Batch(merge_batch_and_time(self.layer.x), merge_batch_and_time(dy))
        return Batch(self.layer.x, dy)

    def compute_scores(self, batch: Batch) -> Array:
        return np.add.reduce(np.square(batch.dy), -2)

    def compute_grads(self, batch: Batch, units: UnitIndex) -> Rows:
        """dWᵀ[u] = dy[:, u]ᵀ·x,  db[u] = Σ dy[:, u]"""
        dy = batch.dy.mT[..., units, :]
        bias_grad = np.add.reduce(dy, -1, keepdims=True)
        if dy.ndim == 2:
            return {"weight": dy.dot(batch.x), "bias": bias_grad}  # dot is much faster than @ for one sample
        return {"weight": dy @ batch.x, "bias": bias_grad}


class ConvolutionUnits(Units):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self.can_skip_products = layer.group_count == 1  # a group's filters share one product

    def capture_batch(self, dy: Array) -> Batch:
        if isinstance(self.layer, Conv1d):
            dy = dy[..., None, :]
        return Batch(self.layer.unfolded, to_hcwb(dy))

    def compute_scores(self, batch: Batch) -> Array:
        return np.einsum("...huwb,...huwb->...u", batch.dy, batch.dy)

    def compute_grads(self, batch: Batch, units: UnitIndex) -> Rows:
        dy = batch.dy[..., units, :, :]
        if self.can_skip_products:
            kernel_grad = conv2d_weight_grad(batch.x, dy, self.layer.window)
        else:
            kernel_grad = conv2d_weight_grad(batch.x, batch.dy, self.layer.window)[..., units]
        filter_grads = reverse_axes(kernel_grad, 4)
        bias_grad = np.einsum("...huwb->...u", dy)[..., None]
        return {"weight": filter_grads.reshape(*filter_grads.shape[:-3], -1), "bias": bias_grad}


class EmbeddingUnits(Units):
    """A token that is absent from a batch has the score 0."""

    is_transposed = False

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self.count = layer.tokens

    def capture_batch(self, dy: Array) -> Batch:
        stack_shape = self.layer.weight.shape[:-2]
        return Batch(self.layer.ids.reshape(*stack_shape, -1), dy.reshape(*stack_shape, -1, dy.shape[-1]))

    def compute_scores(self, batch: Batch) -> Array:
        squares = np.vecdot(batch.dy, batch.dy)[..., None]
        return self._sum_by_token(batch.x, squares, slice(None))[..., 0]

    def compute_grads(self, batch: Batch, units: UnitIndex) -> Rows:
        return {"weight": self._sum_by_token(batch.x, batch.dy, units)}

    def _sum_by_token(self, ids: Array, vectors: Array, tokens: UnitIndex) -> Array:
        """For each of ``tokens``, the sum of the ``vectors`` at its occurrences."""
        token_ids = np.arange(self.count)[tokens]
        rows_by_id = np.full(self.count, -1)
        rows_by_id[token_ids] = np.arange(len(token_ids))
        rows = rows_by_id[ids]
        occurrences = np.nonzero(rows >= 0)
        sums = np.zeros((*ids.shape[:-1], len(token_ids), vectors.shape[-1]), vectors.dtype)
        np.add.at(sums, (*occurrences[:-1], rows[occurrences]), vectors[occurrences])
        return sums


UNITS_BY_LAYER_CLASS: dict[type, type[Units]] = {
    Dense: DenseUnits,
    RelativeWidthDense: DenseUnits,
    Conv1d: ConvolutionUnits,
    Conv2d: ConvolutionUnits,
    DepthwiseConv2d: ConvolutionUnits,
    PointwiseConv2d: ConvolutionUnits,
    Embedding: EmbeddingUnits,
}


def reverse_axes(array: Array, axis_count: int) -> Array:
    """A view with the last ``axis_count`` axes in reverse order."""
    stack_ndim = array.ndim - axis_count
    if not stack_ndim:
        return array.transpose()
    return array.transpose(*range(stack_ndim), *range(array.ndim - 1, stack_ndim - 1, -1))


def find_units(nodes: Sequence[Node], trainable: Mapping[Layer, Mapping[str, Shape]]) -> dict[Layer, Units]:
    """The layers that decide for each unit. Every other trainable layer updates in every step."""
    use_counts = Counter(node.layer for node in nodes)
    weight_counts = {layer: sum(map(np.prod, shapes.values())) for layer, shapes in trainable.items()}
    output_layer = [node.layer for node in nodes if node.layer.param_shapes][-1]
    units = {}
    for layer, shapes in trainable.items():
        if type(layer) not in UNITS_BY_LAYER_CLASS or shapes.get("weight") != layer.param_shapes["weight"]:
            continue
        is_small = weight_counts[layer] < MIN_OUTPUT_LAYER_FRACTION * sum(weight_counts.values())
        if use_counts[layer] > 1 or get_packed_mask(layer) is not None or (layer is output_layer and is_small):
            continue
        units[layer] = UNITS_BY_LAYER_CLASS[type(layer)](layer)
    if not units:
        raise ValueError(
            'granularity="unit" needs a Dense, convolution or Embedding layer whose entire weight trains, and that is '
            'neither shared nor pruned. Train such a layer, or use granularity="layer".'
        )
    return units
