"""One layer's decisions to skip, and the gradient that it accumulates in between."""

import math
import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.random import RandomState

from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.nn.layer import Layer
from mltoolkit.storage.disk_array import iter_chunks
from mltoolkit.training.parameters import LayerParameters
from mltoolkit.utils.arrays import Array

ADAPTATION_RATE = 0.3  # how far one decision moves the logarithm of a calibrated threshold
MIN_BUFFER_SIZE = 2**14  # the elements that a small layer's buffered batches may take


class BatchReductions(Protocol):
    """The quantities of a decision that cover the entire batch, which several workers may share."""

    def count_samples(self, dy: Array) -> int: ...

    def multiply_magnitudes(self, magnitudes: tuple[float, float], reduce: str) -> float:
        """R(dY)·R(X), from the local R(dY) and R(X)."""

    def reduce_decision(self, should_update: bool) -> bool: ...

    def reduce_gradients(self, layers: list[LayerParameters]) -> None: ...


class LocalReductions:
    """In one process, the local batch is the entire batch."""

    def count_samples(self, dy: Array) -> int:
        return len(dy)

    def multiply_magnitudes(self, magnitudes: tuple[float, float], reduce: str) -> float:
        return magnitudes[0] * magnitudes[1]

    def reduce_decision(self, should_update: bool) -> bool:
        return should_update

    def reduce_gradients(self, layers: list[LayerParameters]) -> None:
        pass

    def all_reduce(self, values: Array) -> Array:
        return values


def get_buffer_capacity(layer: Layer, parameter_count: int, batch_size: int, max_size: int = sys.maxsize) -> int:
    """How many skipped samples may be buffered for one joint product.

    They are full batches, in about the gradient's own memory, and never more than ``max_size`` elements.
    """
    sample_size = math.prod(layer.input_shape or ()) + math.prod(layer.output_shape)
    batch_count = min(max_size, max(parameter_count, MIN_BUFFER_SIZE)) // (sample_size * batch_size)
    if not layer.supports_batch_merging or batch_count < 2:
        return 0
    return batch_count * batch_size


class LayerSkipper:
    """Carrying needs Σₖ xₖᵀ·dyₖ over the skipped batches.

    That is one product of the concatenated batches, which is faster than a product for each. So batches are buffered,
    and are added to the gradient array only when the buffer is full or the layer updates.
    """

    x: Any  # the layer's input in this step

    def __init__(
        self,
        rule: SkipUpdates,
        parameters: LayerParameters,
        grads: Array,
        param_grads: Callable[[Array], None],
        rng: RandomState,
        reductions: BatchReductions,
    ) -> None:
        self.rule = rule
        self.parameters = parameters
        self.grads = grads
        self.param_grads = param_grads
        self.draw_uniform = rng.random_sample
        self.reductions = reductions
        self.threshold = rule.threshold
        self.update_fraction = rule.update_fraction
        self.has_accumulated_grad = False
        self.buffered_sample_count = 0
        self.dropped_sample_count = 0
        self.log_ratio_sum = 0.0
        self.decision_count = 0
        self._weight_magnitudes: list[float] = []

    def allocate_batch_buffer(self, batch_size: int, max_size: int) -> None:
        layer = self.parameters.layer
        self.capacity = 0
        if self.rule.carry and self.rule.mode != "gradient":
            self.capacity = get_buffer_capacity(layer, self.grads.size, batch_size, max_size)
        self.buffered_x = np.empty((self.capacity, *(layer.input_shape or ())), self.grads.dtype)
        self.buffered_dy = np.empty((self.capacity, *layer.output_shape), self.grads.dtype)

    def should_update(self, dy: Array, lr: float, step_index: int) -> bool:
        """Whether the layer updates in this step. If so, its gradient is ready."""
        rule = self.rule
        if rule.mode == "gradient":
            self._accumulate_grad(dy)
        should_update = step_index < rule.warmup or self._decide(dy, lr)
        if rule.mode != "gradient":
            if should_update or rule.carry:
                self._buffer_batch(dy, should_update)
            else:
                self.dropped_sample_count += self.reductions.count_samples(dy)
        if should_update or not rule.carry:
            self.has_accumulated_grad = False
        if should_update:
            self._weight_magnitudes = []
        return should_update

    def _decide(self, dy: Array, lr: float) -> bool:
        if self.rule.mode == "random" or self.update_fraction == 1:
            return self.draw_uniform() < self.update_fraction
        ratios = self._compute_ratios(dy)
        min_ratio = min(ratios) * lr
        if not 0 < min_ratio < math.inf:  # no gradient, or no weights to compare it with
            return self.reductions.reduce_decision(min_ratio != 0)
        threshold = self.threshold or min_ratio / self.update_fraction
        should_update = True
        for ratio in ratios:
            should_update &= self.draw_uniform() < ratio * lr / threshold
        if self.rule.threshold is None:  # up after an update and down after a skip, in balance at the rate
            self.threshold = threshold * math.exp(ADAPTATION_RATE * (should_update - self.update_fraction))
        else:
            self.log_ratio_sum += math.log(min_ratio)
            self.decision_count += 1
        return self.reductions.reduce_decision(should_update)

    def _compute_ratios(self, dy: Array) -> list[float]:
        """r for each tensor. Zero over zero is 0, and anything else over zero is infinite."""
        rule = self.rule
        blocks = self.parameters.views.values()
        if rule.mode == "gradient":
            return [self._compute_gradient_ratio(w, g) for w, g, *_ in blocks]
        if not self._weight_magnitudes:  # they change only in an update
            self._weight_magnitudes = [self._compute_weight_magnitude(w) for w, *_ in blocks]
        x = self.x
        if type(x) is tuple:
            x = x[0]
        magnitudes = (rule.compute_magnitude(dy), rule.compute_magnitude(x))
        grad_magnitude = self.reductions.multiply_magnitudes(magnitudes, rule.reduce)
        ratios = []
        for weight_magnitude in self._weight_magnitudes:
            if weight_magnitude:
                ratios.append(grad_magnitude / weight_magnitude)
            elif grad_magnitude:
                ratios.append(math.inf)
            else:
                ratios.append(0.0)
        return ratios

    def _compute_gradient_ratio(self, weights: Array, grads: Array) -> float:
        ratios = (np.divide(g, w, out=np.zeros_like(g), where=g != 0) for w, g in iter_chunks(weights, grads))
        return self.rule.compute_chunked_magnitude(ratios)

    def _compute_weight_magnitude(self, weights: Array) -> float:
        if type(weights) is np.ndarray:
            return self.rule.compute_magnitude(weights)
        return self.rule.compute_chunked_magnitude(chunk for (chunk,) in iter_chunks(weights))

    def _buffer_batch(self, dy: Array, should_update: bool) -> None:
        start = self.buffered_sample_count
        stop = start + len(dy)
        fits_buffer = stop <= self.capacity and self.x.shape[1:] == self.buffered_x.shape[1:]
        if not fits_buffer or (should_update and not start):
            self._accumulate_grad(dy)
        else:
            self.buffered_x[start:stop] = self.x
            self.buffered_dy[start:stop] = dy
            self.buffered_sample_count = stop
        count = self.buffered_sample_count
        if count and (should_update or count + len(dy) > self.capacity):
            self.parameters.layer.restore_input(self.buffered_x[:count])
            self._accumulate_grad(self.buffered_dy[:count])
            self.buffered_sample_count = 0

    def _accumulate_grad(self, dy: Array) -> None:
        accumulated = None
        if self.has_accumulated_grad:
            accumulated = self.grads.copy()
        self.param_grads(dy)
        if self.rule.mode == "gradient":  # the decision needs the gradient of the entire batch
            self.reductions.reduce_gradients([self.parameters])
        if accumulated is not None:
            self.grads += accumulated
        self.has_accumulated_grad = True

    def get_geometric_mean_ratio(self) -> float:
        """Of r·lr so far: the threshold at which a typical update just passes."""
        if not self.decision_count:
            return math.inf
        return math.exp(self.log_ratio_sum / self.decision_count)

    def state_dict(self) -> dict[str, Any]:
        carried = None
        if self.has_accumulated_grad:
            carried = self.grads.copy()
        return {
            "threshold": self.threshold,
            "dropped_sample_count": self.dropped_sample_count,
            "log_ratio_sum": self.log_ratio_sum,
            "decision_count": self.decision_count,
            "carried": carried,
            "buffered_x": self.buffered_x[: self.buffered_sample_count].copy(),
            "buffered_dy": self.buffered_dy[: self.buffered_sample_count].copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.threshold = state["threshold"]
        self.dropped_sample_count = state["dropped_sample_count"]
        self.log_ratio_sum = state["log_ratio_sum"]
        self.decision_count = state["decision_count"]
        self.load_accumulated_grad(state["carried"])
        x = state["buffered_x"]
        dy = state["buffered_dy"]
        if len(x) > self.capacity:  # as under another swap budget, or with workers
            self.parameters.layer.forward(x)
            self._accumulate_grad(dy)
        elif len(x):
            self.buffered_sample_count = len(x)
            self.buffered_x[: len(x)] = x
            self.buffered_dy[: len(x)] = dy

    def load_accumulated_grad(self, grad: Array | None) -> None:
        self.has_accumulated_grad = grad is not None
        if grad is not None:
            self.grads[...] = grad
