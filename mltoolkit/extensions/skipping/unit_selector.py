"""One layer's decisions for each unit, and what it accumulates between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState

from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.unit_buffer import RowUpdate, UnitBuffer
from mltoolkit.extensions.skipping.units import Batch, Rows
from mltoolkit.storage.disk_array import DiskArray
from mltoolkit.training.parameters import LayerParameters, LearningRate
from mltoolkit.utils.arrays import Array


class UnitSelector:
    """A unit's score is Σ dy² over the samples whose gradient it would apply. Those with the highest scores update.

    With carrying, a unit that has waited n steps passes g = Σ gᵢ / s to the optimizer, at the learning rate lr·s,
    with s = n^¼. SGD then applies the sum of the gradients. Adam ignores the scale of g, so it moves s times as far.
    """

    batch: Batch  # of this step

    def __init__(
        self,
        rule: SkipUpdates,
        parameters: LayerParameters,
        buffer: UnitBuffer,
        max_buffered_elements: int,
        max_chunk_elements: int,
        all_reduce: Callable[[Array], Array],
    ) -> None:
        """``all_reduce`` sums an array over the workers, each of which accumulates its own shard."""
        layer = parameters.layer
        self.rule = rule
        self.decision_interval = rule.decision_interval
        self.parameters = parameters
        self.units = buffer.units[layer]
        self.names = list(buffer.rows[layer])
        self.carried = buffer.carried.get(layer, {})
        self.max_buffered_elements = max_buffered_elements
        self.rows_per_chunk = buffer.count_rows_per_chunk(layer, max_chunk_elements)
        self.all_reduce = all_reduce
        self.dtype = buffer.weights.dtype

        shape = (*buffer.weights.shape[:-1], self.units.count)
        self.run_count = math.prod(shape[:-1])
        self.scores = np.zeros(shape, self.dtype)  # of the carried gradients
        self.last_update_steps = np.zeros(shape, np.int64)
        self.step_count = 0
        self.batches: list[Batch] = []  # those that are not yet in the carried gradients
        self.update_quota = 0.0  # the unit updates that ``rate`` has granted, less those that were selected

    def capture_batch(self, dy: Array) -> None:
        """This replaces the layer's ``param_grads``."""
        self.batch = self.units.capture_batch(dy)

    def select_units(self, is_warmup: bool, rngs: Sequence[RandomState]) -> Array | None:
        """Take in this step's batch. Return a mask of the units that update, or None if the step has no decision."""
        rule = self.rule
        self.step_count += 1
        is_deciding = is_warmup or self.step_count % self.decision_interval == 0
        if rule.carry:
            self._carry_batch(is_deciding)
        else:
            self.scores = self.units.compute_scores(self.batch)
        if is_warmup or rule.rate == 0:
            return np.ones(self.scores.shape, bool)
        if not is_deciding:
            return None
        scores = self.all_reduce(self.scores.copy())
        if rule.mode == "random":
            draws = np.array([rng.random_sample(self.units.count) for rng in rngs]).reshape(scores.shape)
            scores = (1 + draws) * (scores > 0)
        if rule.threshold is not None:
            return (scores >= rule.threshold * rule.threshold) & (scores > 0)  # the square may round to 0 or inf
        return (scores >= self._calibrate_threshold(scores)) & (scores > 0)

    def _calibrate_threshold(self, scores: Array) -> Array | float:
        """The score that the fraction 1 − rate of the units reaches, for each step since the last decision."""
        self.update_quota += self.rule.update_fraction * self.decision_interval * self.units.count
        update_count = int(self.update_quota + 1e-9)  # 1 − rate may be rounded down
        self.update_quota -= update_count
        if not update_count:
            return math.inf
        index = self.units.count - update_count
        return np.partition(scores, index)[..., index, None]

    def _carry_batch(self, is_deciding: bool) -> None:
        """Batches are buffered until a decision, since one product of all is faster than a product for each."""
        batch = self.batch
        if self.units.can_merge_batches:
            self.batches.append(batch)
            batch_size = (batch.x.size + batch.dy.size) // self.run_count
            if not is_deciding and (len(self.batches) + 1) * batch_size <= self.max_buffered_elements:
                return
            batch = _merge_batches(self.batches)
            self.batches = []
        batch_scores = self.units.compute_scores(batch)
        self.scores += batch_scores
        if not isinstance(self.carried["weight"], DiskArray):
            grads = self.units.compute_grads(batch, slice(None))
            for name, carried in self.carried.items():
                carried += grads[name]
            return
        for units in self._split_into_chunks(np.flatnonzero(batch_scores)):
            grads = self.units.compute_grads(batch, units)
            for name, carried in self.carried.items():
                carried[units] = carried[units] + grads[name]

    def _split_into_chunks(self, indices: Array) -> list[Array]:
        return [indices[start : start + self.rows_per_chunk] for start in range(0, len(indices), self.rows_per_chunk)]

    def iter_updates(self, is_selected: Array, lr: LearningRate) -> Iterator[RowUpdate]:
        """Compute the gradients of the selected units, a chunk of rows at a time."""
        for flat_indices in self._split_into_chunks(np.flatnonzero(is_selected)):
            index: Any = flat_indices
            rows_lr = lr
            if is_selected.ndim == 2:
                index = np.divmod(flat_indices, self.units.count)
                rows_lr = lr[index[0]]
            if self.rule.carry:
                scale = self._pop_wait_scale(index)
                grads = self._pop_carried_grads(index, scale)
                rows_lr = rows_lr * scale
            else:
                grads = self._compute_batch_grads(index)
            grads = {name: self.all_reduce(np.ascontiguousarray(grads[name])) for name in self.names}
            yield RowUpdate(index, grads, rows_lr)

    def _pop_wait_scale(self, index: Any) -> Array:
        """s = n^¼ for each unit, as a column, where n counts the steps since its last update."""
        waited_steps = self.step_count - self.last_update_steps[index]
        self.last_update_steps[index] = self.step_count
        return waited_steps.astype(self.dtype)[:, None] ** 0.25

    def _pop_carried_grads(self, index: Any, scale: Array) -> Rows:
        grads = {}
        for name, carried in self.carried.items():
            grads[name] = carried[index]
            grads[name] /= scale
            carried[index] = 0
        self.scores[index] = 0
        return grads

    def _compute_batch_grads(self, index: Any) -> Rows:
        if not isinstance(index, tuple):
            return self.units.compute_grads(self.batch, index)
        runs, units = index
        distinct_units, rows = np.unique(units, return_inverse=True)  # one product for the units of all runs
        grads = self.units.compute_grads(self.batch, distinct_units)
        return {name: grad[runs, rows] for name, grad in grads.items()}

    def get_accumulated(self) -> dict[str, Array]:
        """Copies of the arrays that each worker accumulates by itself. Their sum is that of one process."""
        if not self.rule.carry:
            return {}
        return {"scores": self.scores.copy()} | {name: carried.copy() for name, carried in self.carried.items()}

    def set_accumulated(self, arrays: dict[str, Any]) -> None:
        for name, array in ({"scores": self.scores} | self.carried).items():
            array[...] = arrays.get(name, 0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "last_update_steps": self.last_update_steps.copy(),
            "step_count": self.step_count,
            "update_quota": self.update_quota,
            "batches": [[batch.x.copy(), batch.dy.copy()] for batch in self.batches],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last_update_steps[...] = state["last_update_steps"]
        self.step_count = state["step_count"]
        self.update_quota = state["update_quota"]
        self.batches = [Batch(np.asarray(x), np.asarray(dy)) for x, dy in state["batches"]]


def _merge_batches(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    inputs, output_grads = zip(*batches, strict=True)
    return Batch(np.concatenate(inputs, -2), np.concatenate(output_grads, -2))
