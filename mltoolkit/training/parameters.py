"""The flat arrays of trainable weights, gradients and optimizer state, and the update over them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.training.matrix_state import MatrixState
from mltoolkit.training.parameter_groups import GroupedUpdate
from mltoolkit.training.parameter_roles import ParameterKey, ParameterRoles
from mltoolkit.utils.arrays import Array, aligned_zeros

BLOCK_SIZE = 2**15  # the elements that the optimizer gets at a time, so that its many passes stay in the cache
FLUSH_INTERVAL = 128  # the updates between two calls of flush_subnormals

LearningRate = Any  # a float, or a column with one rate for each run of a stack
Block = Sequence[Array]  # [w, g, *slots]: views of the same elements in each flat array


@dataclass(eq=False)
class LayerParameters:
    """One trainable layer, and its span [start, stop) of the flat arrays."""

    layer: Layer
    start: int
    stop: int
    views: dict[str, Block]  # by parameter name
    update_count: int = 0


class ParameterBuffer:
    """Moves the trainable parameters into one flat array, and leaves views of it in their layers.

    One optimizer call then updates many tensors. Frozen parameters stay outside, so no weight decay, momentum or
    clipping can touch them.
    """

    def __init__(
        self,
        tensors: Mapping[Layer, Mapping[str, Array]],
        dtype: np.dtype,
        optimizer: Optimizer,
        clip: float | None,
        roles: ParameterRoles | None = None,
    ) -> None:
        """``tensors`` has the values that train: each is a layer's own parameter, or a slice of one.

        ``roles`` is for an optimizer with parameter groups or ``uses_matrices``.
        """
        self.roles = roles or ParameterRoles()
        self.optimizer = optimizer
        self.update_rule: Callable[..., Any] = optimizer.update
        self.clip = clip
        self.weight_decay = optimizer.weight_decay
        if optimizer.decoupled:
            self.weight_decay = 0.0
        size = self._count_elements(tensors)
        self.weights = self.allocate(size, dtype)  # (..., P)
        self.grads = self.allocate(self.count_gradient_elements(tensors), dtype)
        self.slots = [self.allocate(size, dtype) for _ in optimizer.slots]
        self.arrays = [self.weights, self.grads, *self.slots]
        self.tensor_spans: dict[ParameterKey, slice] = {}
        self.layers = self.bind_layers(tensors)
        self._cached_blocks: dict[tuple[int, int], list[Block]] = {}  # by span; split_into_blocks fills it
        self.matrix_state = MatrixState(optimizer, self.roles, self.tensor_spans, dtype)
        self.slots = self.matrix_state.flat_arrays + self.slots  # saved and restored with the elementwise state
        # An unbound method, because a reference cycle would delay freeing the arrays.
        self._update_span = ParameterBuffer._update_uniform_span
        if optimizer.parameter_groups or optimizer.l1_coefficient:
            self.grouped_update = GroupedUpdate(optimizer, self.roles, self.tensor_spans)
            self.update_rule = self.grouped_update
            self.weight_decay = 0.0  # each group applies its own
            self._update_span = ParameterBuffer._update_grouped_span

    def _count_elements(self, tensors: Mapping[Layer, Mapping[str, Array]]) -> int:
        return sum(self.get_size(tensor) for named_tensors in tensors.values() for tensor in named_tensors.values())

    def bind_layers(self, tensors: Mapping[Layer, Mapping[str, Array]]) -> list[LayerParameters]:
        """Give each layer the next span of the flat arrays."""
        layers: list[LayerParameters] = []
        start = 0
        for layer, named_tensors in tensors.items():
            layers.append(self._bind_views(layer, named_tensors, start))
            start = layers[-1].stop
        return layers

    def _bind_views(self, layer: Layer, tensors: Mapping[str, Array], start: int) -> LayerParameters:
        views: dict[str, Block] = {}
        stop = start
        for name, tensor in tensors.items():
            span = slice(stop, stop + self.get_size(tensor))
            self.tensor_spans[layer, name] = span
            views[name] = self.create_views(layer, name, span, tensor)
            if tensor is layer.get_tensor(name):
                layer.set_tensor(name, views[name][0])
            stop = span.stop
        layer.bind_grads({name: block[1] for name, block in views.items()})
        return LayerParameters(layer, start, stop, views)

    def update(self, layers: Sequence[LayerParameters], lr: LearningRate) -> None:
        """Update ``layers`` from their gradients. Adjacent layers with equal update counts form one span."""
        spans: dict[int, tuple[int, int]] = {}  # start → (stop, t), where t counts the span's updates
        start = 0
        for parameters in layers:
            parameters.update_count += 1
            is_adjacent = start in spans and spans[start] == (parameters.start, parameters.update_count)
            if not is_adjacent:
                start = parameters.start
            spans[start] = (parameters.stop, parameters.update_count)
        if self.clip is not None and spans:
            self.clip_gradients([self.grads[..., start:stop] for start, (stop, _) in spans.items()], self.clip)
        for start, (stop, t) in spans.items():
            self._update_span(self, start, stop, lr, t)

    def _update_uniform_span(self, start: int, stop: int, lr: LearningRate, t: int) -> None:
        blocks = self._cached_blocks.get((start, stop)) or self.split_into_blocks(start, stop)
        self.update_blocks(blocks, lr, t)

    def _update_grouped_span(self, start: int, stop: int, lr: LearningRate, t: int) -> None:
        for segment in self.grouped_update.get_segments(start, stop):
            self.grouped_update.options = segment.options
            self._update_uniform_span(segment.start, segment.stop, lr, t)

    def select_group_options(self, layer: Layer, name: str) -> None:
        """Make ``update_rule`` apply the options of one parameter's group."""
        if self._update_span is ParameterBuffer._update_grouped_span:
            span = self.tensor_spans[layer, name]
            self.grouped_update.options = self.grouped_update.get_segments(span.start, span.stop)[0].options

    def update_blocks(self, blocks: Iterable[Block], lr: LearningRate, t: int) -> None:
        for w, g, *slots in blocks:
            if self.weight_decay:
                g += self.weight_decay * w
            if self.update_rule(w, g, lr, t, *slots) is not None:
                raise TypeError("update must change w in place, as in w -= lr * g, and return nothing.")
            if t % FLUSH_INTERVAL == 0:
                flush_subnormals(slots)

    def clip_gradients(self, grads: list[Array], max_norm: float) -> None:
        """g = g·min(1, max_norm / ‖g‖), with the norm over every layer that updates."""
        norm = np.sqrt(sum(np.vecdot(chunk, chunk) for g in grads for chunk in self.iter_chunks(g)))
        factor = np.minimum(max_norm / (norm + 1e-6), 1)[..., None]
        for g in grads:
            g *= factor

    def get_tensor_blocks(self, start: int, stop: int) -> list[Block]:
        """A block for each tensor in a span."""
        return [
            self._get_tensor_block(parameters, name)
            for parameters in self.layers
            for name in parameters.views
            if start <= self.tensor_spans[parameters.layer, name].start < stop
        ]

    def _get_tensor_block(self, parameters: LayerParameters, name: str) -> Block:
        """For an optimizer with ``uses_matrices``, a hidden matrix is (fan_in, fan_out) and any other tensor flat."""
        block = parameters.views[name]
        if not self.optimizer.uses_matrices:
            return block
        key = (parameters.layer, name)
        shape = self.roles.get_hidden_matrix_shape(key) or (self.get_size(block[0]),)
        run_axes = self.weights.shape[:-1]
        w, g, *slots = [view.reshape(*run_axes, *shape) for view in block]
        return [w, g, *self.matrix_state.views[key], *slots]

    def copy_optimizer_state(self, previous: "ParameterBuffer") -> None:
        """Take over the state of what trained in ``previous``. A layer that joins counts its updates from 0."""
        previous_layers = {parameters.layer: parameters for parameters in previous.layers}
        for parameters in self.layers:
            source = previous_layers.get(parameters.layer)
            if source is None or source.views.keys() != parameters.views.keys():
                continue
            if source.stop - source.start == parameters.stop - parameters.start:
                parameters.update_count = source.update_count
                for name, (_, _, *slots) in parameters.views.items():
                    for slot, source_slot in zip(slots, source.views[name][2:], strict=True):
                        slot[...] = source_slot
                self.matrix_state.copy_layer_state(parameters.layer, previous.matrix_state)

    def state_dict(self, copy: bool) -> dict[str, Any]:
        """``copy`` is needed if training continues while the state is in use."""
        slots = self.slots
        if copy:
            slots = [slot.copy() for slot in slots]
        return {"slots": slots, "update_counts": [parameters.update_count for parameters in self.layers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for slot, saved_slot in zip(self.slots, state["slots"], strict=True):
            slot[...] = saved_slot
        for parameters, update_count in zip(self.layers, state["update_counts"], strict=True):
            parameters.update_count = update_count

    # A buffer for a stack of runs, on disk or with a row for each unit overrides these.

    def count_gradient_elements(self, tensors: Mapping[Layer, Mapping[str, Array]]) -> int:
        return self._count_elements(tensors)

    def create_views(self, layer: Layer, name: str, span: slice, tensor: Array) -> list[Array]:
        """Copy ``tensor`` into ``span`` of the weights. Return that span of each flat array, in the tensor's shape."""
        views = [array[..., span].reshape(tensor.shape) for array in self.arrays]
        views[0][...] = tensor
        return views

    def get_size(self, tensor: Array) -> int:
        return tensor.size

    def allocate(self, size: int, dtype: np.dtype) -> Array:
        return aligned_zeros((size,), dtype)

    def iter_chunks(self, array: Array) -> Iterable[Array]:
        return [array]

    def is_finite(self, run_index: int) -> bool:
        return all(math.isfinite(chunk.sum()) for chunk in self.iter_chunks(self.weights))

    def split_into_blocks(self, start: int, stop: int) -> Iterable[Block]:
        """An elementwise optimizer gets flat blocks that span tensors. Any other gets one tensor at a time."""
        if self.optimizer.is_elementwise:
            spans = [slice(index, min(index + BLOCK_SIZE, stop)) for index in range(start, stop, BLOCK_SIZE)]
            self._cached_blocks[start, stop] = [[array[span] for array in self.arrays] for span in spans]
        else:
            self._cached_blocks[start, stop] = self.get_tensor_blocks(start, stop)
        return self._cached_blocks[start, stop]


def flush_subnormals(slots: list[Array]) -> None:
    """Zero the state that has nearly vanished, as it does behind a dead ReLU.

    Otherwise it decays into subnormal numbers, on which processors can be many times slower.
    """
    for slot in slots:
        slot *= np.abs(slot) > 1e8 * np.finfo(slot.dtype).tiny
