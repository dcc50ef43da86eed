"""The ways in which workers combine what they have learned (CNTK's distributed learners)."""

from collections.abc import Sequence

import numpy as np

from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.training.parameters import LayerParameters
from mltoolkit.utils.arrays import Array, get_cached_ones
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_int, check_positive


class GradientReducer(Component):
    """The engine owns ``state``, an array like the flat weights that starts at zero and is saved with the run."""

    def reduce_gradients(
        self, group: ProcessGroup, layers: Sequence[LayerParameters], grads: Array, state: Array
    ) -> None:
        """Replace the gradients of ``layers`` by their sum over the workers."""


class AllReduce(GradientReducer):
    """g = Σₖ gₖ, exactly: the workers take the step that one process would take on the entire batch."""

    def reduce_gradients(
        self, group: ProcessGroup, layers: Sequence[LayerParameters], grads: Array, state: Array
    ) -> None:
        spans: list[list[int]] = []
        for parameters in layers:  # adjacent layers go in one message
            if spans and spans[-1][1] == parameters.start:
                spans[-1][1] = parameters.stop
            else:
                spans.append([parameters.start, parameters.stop])
        for start, stop in spans:
            group.all_reduce(grads[start:stop])


class OneBit(GradientReducer):
    """Send a sign for each element, and two means for each column (Seide et al. 2014).

    x = g + residual. A column's negative elements are sent as their mean, and so are the others.
    residual = x − sent, so what one step leaves out is sent with a later one.
    """

    def reduce_gradients(
        self, group: ProcessGroup, layers: Sequence[LayerParameters], grads: Array, state: Array
    ) -> None:
        matrices = _get_matrices(layers, grads, state)
        parts = []
        for g, x in matrices:
            x += g
            parts += _encode_signs(x)
        if not parts:
            return
        boundaries = np.cumsum([part.size for part in parts])[:-1]
        for rank, message in enumerate(group.all_gather(np.concatenate(parts))):
            received = np.split(message, boundaries)
            for (g, x), means, bits in zip(matrices, received[::2], received[1::2], strict=True):
                sent = _decode_signs(means.copy().view(g.dtype), bits, g.shape)
                if rank == 0:
                    g[...] = 0
                g += sent
                if rank == group.rank:
                    x -= sent


def _get_matrices(layers: Sequence[LayerParameters], grads: Array, residuals: Array) -> list[tuple[Array, Array]]:
    """Each tensor's gradient and residual, shaped (rows, columns). A bias is one column."""
    matrices = []
    for parameters in layers:
        start = parameters.start
        for weights, *_ in parameters.views.values():
            span = slice(start, start + weights.size)
            column_count = 1
            if weights.ndim > 1:
                column_count = weights.shape[-1]
            matrices.append((grads[span].reshape(-1, column_count), residuals[span].reshape(-1, column_count)))
            start = span.stop
    return matrices


def _encode_signs(x: Array) -> list[Array]:
    """As bytes: each column's two means, and a bit for each element that says which mean stands for it."""
    is_negative = x < 0
    ones = get_cached_ones(len(x), x.dtype)
    negatives = is_negative.astype(x.dtype)
    negative_count = ones @ negatives
    negatives *= x
    negative_sum = ones @ negatives
    negative_mean = negative_sum / np.maximum(negative_count, 1)
    positive_mean = (ones @ x - negative_sum) / np.maximum(len(x) - negative_count, 1)
    return [np.concatenate([negative_mean, positive_mean]).view(np.uint8), np.packbits(is_negative)]


def _decode_signs(means: Array, bits: Array, shape: tuple[int, ...]) -> Array:
    negative_mean, positive_mean = means.reshape(2, -1)
    sent = np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).astype(means.dtype)
    sent *= negative_mean - positive_mean
    sent += positive_mean
    return sent


class BlockMomentum(GradientReducer):
    """Each worker trains alone for a block of ``steps``, and then their changes are combined (Chen and Huo 2016).

    D = Σₖ (w_before − wₖ),  S = η·S + (1 − η)·lr·D,  w = w_before − S, less a further η·S with ``nesterov``;
    η = 1 − 1 / workers. The end of an epoch ends a block too.
    """

    def __init__(self, steps: int = 8, *, lr: float = 1.0, nesterov: bool = False) -> None:
        self.steps = check_int("steps", steps)
        self.lr = check_positive("lr", lr)
        self.nesterov = nesterov

    def reduce_weights(self, group: ProcessGroup, w: Array, w_before: Array, smoothed: Array) -> None:
        momentum = 1 - 1 / group.world_size
        smoothed *= momentum
        smoothed += (1 - momentum) * self.lr * group.all_reduce(w_before - w)
        if self.nesterov:
            w_before -= (1 + momentum) * smoothed
        else:
            w_before -= smoothed
        w[...] = w_before
