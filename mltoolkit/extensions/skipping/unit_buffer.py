"""A parameter buffer in which each unit is one contiguous row, so that an update touches only the selected rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mltoolkit.extensions.skipping.units import Rows, Units, reverse_axes
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.averaging import AveragingOptimizer
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer, flush_subnormals
from mltoolkit.utils.arrays import Array

FLUSH_INTERVAL = 16  # of a layer's updates. Each flush reaches only the units that update


class RowUpdate(NamedTuple):
    """The update of some units of one layer."""

    index: Any  # selects their rows: an array of units, or in a stack (runs, units)
    grads: Rows
    lr: LearningRate  # one for all rows, or a column


class UnitBuffer(ParameterBuffer):
    """The layers in ``units`` update from ``pending``, and the others as in any buffer.

    Without carrying, those layers have no part in the flat gradient array. With carrying, it holds their carried
    gradients. The class is combined with a buffer for one run, for a stack or on disk.
    """

    def __init__(self, units: Mapping[Layer, Units], is_carrying: bool, *arguments: Any, **keywords: Any) -> None:
        self.units = units
        self.is_carrying = is_carrying
        self.rows: dict[Layer, dict[str, list[Array]]] = {}  # parameter name → [w, *slots], each (..., U, width)
        self.carried: dict[Layer, Rows] = {}
        self.pending: dict[Layer, Iterable[RowUpdate]] = {}  # computed as the update reads them
        super().__init__(*arguments, **keywords)
        stack_shape = self.weights.shape[:-1]
        self.unit_update_counts = {layer: np.zeros((*stack_shape, units[layer].count), np.int64) for layer in units}

    def bind_layers(self, tensors: Mapping[Layer, Mapping[str, Array]]) -> list[LayerParameters]:
        """The layers with units come last in the flat arrays, so that the gradient array can end before them."""
        reordered = {layer: tensors[layer] for layer in sorted(tensors, key=self.units.__contains__)}
        parameters = {each.layer: each for each in super().bind_layers(reordered)}
        return [parameters[layer] for layer in tensors]

    def count_gradient_elements(self, tensors: Mapping[Layer, Mapping[str, Array]]) -> int:
        if not self.is_carrying:
            tensors = {layer: tensors[layer] for layer in tensors if layer not in self.units}
        return super().count_gradient_elements(tensors)

    def create_views(self, layer: Layer, name: str, span: slice, tensor: Array) -> list[Array]:
        if layer not in self.units:
            return super().create_views(layer, name, span, tensor)
        units = self.units[layer]
        axis_count = len(layer.param_shapes[name])
        row_shape = (*tensor.shape[:-axis_count], units.count, -1)
        rows = [array[..., span].reshape(row_shape) for array in (self.weights, *self.slots)]
        self.rows.setdefault(layer, {})[name] = rows
        if self.is_carrying:
            self.carried.setdefault(layer, {})[name] = self.grads[..., span].reshape(row_shape)

        if units.is_transposed:
            tensor = reverse_axes(tensor, axis_count)
        views = [array.reshape(tensor.shape) for array in rows]
        views[0][...] = tensor
        if isinstance(self.optimizer, AveragingOptimizer):  # the average of a unit that has not updated yet
            views[-1][...] = tensor
        if units.is_transposed:
            views = [reverse_axes(view, axis_count) for view in views]
        no_gradient = np.empty(0, self.weights.dtype)
        return [views[0], no_gradient, *views[1:]]

    def update(self, layers: Sequence[LayerParameters], lr: LearningRate) -> None:
        entire_layers = [parameters for parameters in layers if parameters.layer not in self.units]
        if self.clip is not None and layers and not entire_layers:
            self.clip_gradients([], self.clip)
        super().update(entire_layers, lr)
        for parameters in layers:
            if parameters.layer in self.units:
                parameters.update_count += 1
                for row_update in self.pending.pop(parameters.layer):
                    self._update_rows(parameters, row_update)

    def _update_rows(self, parameters: LayerParameters, update: RowUpdate) -> None:
        """Read the rows, apply the optimizer with each unit's own update count t, and write them back."""
        layer = parameters.layer
        index = update.index
        counts = self.unit_update_counts[layer][index] + 1
        self.unit_update_counts[layer][index] = counts
        t = counts.astype(self.weights.dtype)[:, None]
        for names in self._get_name_groups(layer):
            tensors = [self.rows[layer][name] for name in names]
            block = [
                _join_rows([_gather_rows(array, index) for array in arrays]) for arrays in zip(*tensors, strict=True)
            ]
            w, *slots = block
            g = _join_rows([update.grads[name] for name in names])
            if self.weight_decay:
                g += self.weight_decay * w
            self.select_group_options(layer, names[0])
            if self.optimizer.accepts_count_columns:
                self.update_rule(w, g, update.lr, t, *slots)
            else:
                self._update_by_count(block, g, update.lr, counts)
            if parameters.update_count % FLUSH_INTERVAL == 0:
                flush_subnormals(slots)
            start = 0
            for arrays in tensors:
                stop = start + arrays[0].shape[-1]
                for array, rows in zip(arrays, block, strict=True):
                    array[index] = rows[:, start:stop]
                start = stop

    def _get_name_groups(self, layer: Layer) -> list[list[str]]:
        """A unit's weights and bias share one call of the optimizer, unless their options may differ."""
        if self.optimizer.parameter_groups:
            return [[name] for name in self.rows[layer]]
        return [list(self.rows[layer])]

    def _update_by_count(self, block: list[Array], g: Array, lr: LearningRate, counts: Array) -> None:
        """One call for each distinct update count, for an optimizer that needs t as an integer."""
        lr = np.broadcast_to(lr, (len(g), 1)).astype(g.dtype)
        for t in np.unique(counts).tolist():
            is_selected = counts == t
            w, *slots = selected_rows = [rows[is_selected] for rows in block]
            self.update_rule(w, g[is_selected], lr[is_selected], t, *slots)
            for rows, updated in zip(block, selected_rows, strict=True):
                rows[is_selected] = updated

    def _compute_pending_gradients(self, layer: Layer) -> list[Array]:
        updates = self.pending[layer] = list(self.pending[layer])
        return [grad.reshape(-1) for update in updates for name, grad in update.grads.items()]

    def clip_gradients(self, grads: list[Array], max_norm: float) -> None:
        unit_grads = [grad for layer in self.pending for grad in self._compute_pending_gradients(layer)]
        super().clip_gradients(grads + unit_grads, max_norm)

    def count_rows_per_chunk(self, layer: Layer, max_elements: int) -> int:
        """How many units fit in ``max_elements``, with their gradient and optimizer state."""
        row_size = sum(math.prod(shape) for shape in layer.param_shapes.values()) // self.units[layer].count
        return max(1, max_elements // (row_size * len(self.arrays)))

    def copy_optimizer_state(self, previous: ParameterBuffer) -> None:
        super().copy_optimizer_state(previous)
        previous_counts = getattr(previous, "unit_update_counts", {})
        for parameters in self.layers:
            if parameters.layer in self.units and parameters.update_count:
                counts = previous_counts.get(parameters.layer, parameters.update_count)
                self.unit_update_counts[parameters.layer][...] = counts

    def state_dict(self, copy: bool) -> dict[str, Any]:
        counts = [each.copy() for each in self.unit_update_counts.values()]
        return super().state_dict(copy) | {"unit_update_counts": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for counts, saved_counts in zip(self.unit_update_counts.values(), state["unit_update_counts"], strict=True):
            counts[...] = saved_counts


def _gather_rows(array: Array, index: Any) -> Array:
    if type(array) is np.ndarray and array.ndim == 2:
        return array.take(index, 0)  # twice as fast as indexing
    return array[index]


def _join_rows(blocks: list[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks, 1)
