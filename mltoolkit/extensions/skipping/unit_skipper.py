"""Attach the decisions for each unit to a training step."""

import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.random import RandomState

from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.unit_buffer import UnitBuffer
from mltoolkit.extensions.skipping.unit_counter import UnitCounter
from mltoolkit.extensions.skipping.unit_selector import UnitSelector
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.training.parameters import BLOCK_SIZE, LayerParameters
from mltoolkit.training.step import ScheduledStep, StepBuilder
from mltoolkit.utils.arrays import Array

MIN_BUFFER_SIZE = 2**16  # the elements that a small layer's buffered batches may take
SCORE_SAMPLING_INTERVAL = 16  # steps between the scores from which a warning derives its suggested threshold


class WorkerSums(Protocol):
    """The operations that span all workers. In one process they change nothing."""

    def all_reduce(self, values: Array) -> Array: ...

    def reduce_gradients(self, layers: list[LayerParameters]) -> None: ...


def get_max_buffered_elements(weight_count: int) -> int:
    """The limit on a Dense layer's buffered batches, which is on the order of its weights."""
    return max(2 * weight_count, MIN_BUFFER_SIZE)


class UnitSkipper:
    """The backward pass captures each layer's batch. The decisions follow it, and queue the updates in the buffer."""

    def __init__(
        self,
        rule: SkipUpdates,
        buffer: UnitBuffer,
        step: ScheduledStep,
        rngs: Sequence[RandomState],
        workers: WorkerSums,
        storage: SwapStorage | None,
        can_buffer_batches: bool,
    ) -> None:
        """``rngs`` has a generator for each run."""
        self.rule = rule
        self.buffer = buffer
        self.step = weakref.proxy(step)  # the step refers to this skipper
        self.rngs = rngs
        self.workers = workers
        self.entire_layers = [parameters for parameters in buffer.layers if parameters.layer not in buffer.units]

        buffer_limit = 0
        if can_buffer_batches:
            buffer_limit = sys.maxsize
        chunk_size = BLOCK_SIZE * len(buffer.arrays)
        if storage:
            itemsize = buffer.weights.dtype.itemsize
            buffer_limit = storage.free_budget_bytes // itemsize // len(buffer.units) // 2  # merging copies them
            chunk_size = storage.chunk_bytes // itemsize
        self.selectors = []
        for parameters in buffer.layers:
            if parameters.layer in buffer.units:
                buffer_size = min(buffer_limit, get_max_buffered_elements(parameters.stop - parameters.start))
                selector = UnitSelector(rule, parameters, buffer, buffer_size, chunk_size, workers.all_reduce)
                self.selectors.append(selector)

    def attach(
        self, builder: StepBuilder, counters: dict[str, UnitCounter], gradient_write_counts: Counter[str]
    ) -> None:
        """``counters`` gets an entry for each layer name that it lacks."""
        self.counters = counters
        self.gradient_write_counts = gradient_write_counts
        nodes = {node.layer: node for node in builder.nodes}
        for selector in self.selectors:
            layer = selector.parameters.layer
            nodes[layer].param_grads = selector.capture_batch
            if layer.name not in counters:
                counters[layer.name] = UnitCounter(selector.scores.shape)
                if selector.parameters.update_count == self.step.step_count:
                    counters[layer.name].record_unskipped_steps(range(self.step.step_count))
        self.layers_to_update = builder.layers_to_update
        builder.after_backward.append(self._queue_updates)

    def _queue_updates(self, _: Array) -> None:
        self.workers.reduce_gradients(self.entire_layers)
        self.layers_to_update[:] = self.entire_layers
        is_warmup = self.step.step_count < self.rule.warmup
        for selector in self.selectors:
            is_selected = selector.select_units(is_warmup, self.rngs)
            self._count_decision(selector, is_selected)
            if is_selected is not None and np.count_nonzero(is_selected):
                updates = selector.iter_updates(is_selected, self.step.current_lr)
                self.buffer.pending[selector.parameters.layer] = updates
                self.layers_to_update.append(selector.parameters)

    def _count_decision(self, selector: UnitSelector, is_selected: Array | None) -> None:
        name = selector.parameters.layer.name
        counter = self.counters[name]
        if self.rule.threshold and counter.step_count % SCORE_SAMPLING_INTERVAL == 0:
            counter.record_scores(self.workers.all_reduce(selector.units.compute_scores(selector.batch)))
        counter.record_step(is_selected, self.step.step_count)
        if self.rule.carry:
            if not selector.batches:  # they were added to the carried gradients
                self.gradient_write_counts[name] += 1
        elif is_selected is not None:
            is_computed = is_selected
            if not selector.units.can_skip_products:
                is_computed = np.logical_or.reduce(is_selected, -1, keepdims=True)
            counter.record_products(is_computed, self.step.batch_sample_count)

    def copy_carried_state(self, previous: "UnitSkipper") -> None:
        """After a change of the selection, a layer that trains the same tensors keeps its carried gradients."""
        previous_selectors = {selector.parameters.layer: selector for selector in previous.selectors}
        for selector in self.selectors:
            source = previous_selectors.get(selector.parameters.layer)
            if source and source.names == selector.names:
                selector.load_state_dict(source.state_dict())
                selector.set_accumulated({"scores": source.scores} | source.carried)

    def get_accumulated(self) -> list[dict[str, Array]]:
        return [selector.get_accumulated() for selector in self.selectors]

    def load_accumulated(self, parts: Sequence[list[dict[str, Array]]]) -> None:
        """Continue from the sum of ``parts``, each from one worker's ``get_accumulated``."""
        for index, selector in enumerate(self.selectors):
            sums: dict[str, Any] = {}
            for part in parts:
                for name, array in part[index].items():
                    if name in sums:
                        array = sums[name] + array
                    sums[name] = array
            selector.set_accumulated(sums)
            if not parts:
                selector.batches = []

    def state_dict(self) -> dict[str, Any]:
        """The caller adds each worker's ``get_accumulated``."""
        return {"layers": [selector.state_dict() for selector in self.selectors]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for selector, layer_state in zip(self.selectors, state["layers"], strict=True):
            selector.load_state_dict(layer_state)
