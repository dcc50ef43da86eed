"""Train several runs that differ only in seed and learning rate as one, on a leading axis R of the same arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node, run_inference
from mltoolkit.training.batches import BatchSampler, Samples
from mltoolkit.training.callbacks import Callback, DivergenceCheck, EarlyStopping, TrainerView
from mltoolkit.training.history import RunState
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.training.parameters import BLOCK_SIZE, Block, LearningRate, ParameterBuffer
from mltoolkit.utils.arrays import Array, aligned_zeros
from mltoolkit.utils.rng import create_rng


def stack_layers(layers_by_run: Sequence[Sequence[Layer]], shared_layers: set[Layer]) -> None:
    """Give the first run's layers the tensors of all runs. ``shared_layers`` are equal in all, and keep one copy."""
    for copies in zip(*layers_by_run, strict=True):
        if copies[0] not in shared_layers:
            copies[0].stack_tensors(copies)


def broadcast_tensors(layer: Layer, run_count: int) -> None:
    """Give each run its own copy of a layer that was shared until now."""
    for name, shape in (layer.param_shapes | layer.buffer_shapes).items():
        if layer.get_tensor(name).shape == shape:
            layer.set_tensor(name, np.array([layer.get_tensor(name)] * run_count))


class StackedParameterBuffer(ParameterBuffer):
    """Flat arrays shaped (R, P). The learning rate is a column (R, 1)."""

    def __init__(self, run_count: int, *arguments: Any) -> None:
        self.run_count = run_count
        self._run_blocks: dict[tuple[int, int], list[Any]] = {}
        super().__init__(*arguments)

    def get_size(self, tensor: Array) -> int:
        return tensor.size // self.run_count

    def allocate(self, size: int, dtype: np.dtype) -> Array:
        return aligned_zeros((self.run_count, size), dtype)

    def is_finite(self, run_index: int) -> bool:
        return math.isfinite(self.weights[run_index].sum())

    def split_into_blocks(self, start: int, stop: int) -> Iterable[Any]:
        """Pairs of a slice of the runs and its blocks. A block has about ``BLOCK_SIZE`` elements."""
        if (start, stop) not in self._run_blocks and self.optimizer.uses_matrices:
            self._run_blocks[start, stop] = [(slice(None), self.get_tensor_blocks(start, stop))]
        elif (start, stop) not in self._run_blocks:
            group_count = math.ceil(self.run_count / max(1, BLOCK_SIZE // (stop - start)))
            group_size = math.ceil(self.run_count / group_count)
            groups = [slice(index, index + group_size) for index in range(0, self.run_count, group_size)]
            spans = [slice(index, min(index + BLOCK_SIZE, stop)) for index in range(start, stop, BLOCK_SIZE)]
            self._run_blocks[start, stop] = [(runs, self._get_blocks(runs, spans)) for runs in groups]
        return self._run_blocks[start, stop]

    def _get_blocks(self, runs: slice, spans: list[slice]) -> list[Block]:
        return [[array[runs, span] for array in self.arrays] for span in spans]

    def update_blocks(self, blocks: Iterable[Any], lr: LearningRate, t: int) -> None:
        for runs, run_blocks in blocks:
            super().update_blocks(run_blocks, lr[runs], t)


class _SampleSlicer:
    """Makes ``chunk[start:stop]`` select samples, which lie along the second axis."""

    def __init__(self, chunk: Array) -> None:
        self.chunk = chunk

    def __getitem__(self, samples: slice) -> Array:
        return self.chunk[:, samples]


class StackedSampler(BatchSampler):
    """Batches shaped (R, B, ...). Each run gets the order that it would get alone."""

    def __init__(self, samples: Samples, batch_size: int, chunk_size: int, seeds: Sequence[int], shuffle: bool) -> None:
        self.seeds = seeds
        self.rngs = {seed: create_rng(seed, "shuffle") for seed in dict.fromkeys(seeds)}
        super().__init__(samples, batch_size, chunk_size, self.rngs[seeds[0]], shuffle)

    def draw_order(self, rng: Any) -> Array:
        draw_order = super().draw_order
        orders = {seed: draw_order(seed_rng) for seed, seed_rng in self.rngs.items()}
        return np.array([orders[seed] for seed in self.seeds])

    def gather(self, array: LazyArray, indices: Array) -> Any:
        return _SampleSlicer(array.gather(indices))


class StackedMetrics(MetricAccumulator):
    """Each loss and metric is a vector with an element for each run."""

    sample_axis = 1

    def __init__(self, run_count: int, *arguments: Any) -> None:
        self.run_count = run_count
        super().__init__(*arguments)

    def evaluate(self, nodes: Sequence[Node], samples: Samples, batch_size: int) -> list[Any]:
        return [np.full(self.run_count, mean) for mean in super().evaluate(nodes, samples, batch_size)]

    def predict_batch(self, nodes: Sequence[Node], x: Array, target: Array) -> tuple[Array, Array]:
        return self.compute_batch_output(nodes, x), np.broadcast_to(target, (self.run_count, *target.shape))

    def compute_batch_output(self, nodes: Sequence[Node], x: Array) -> Array:
        return run_inference(nodes, np.broadcast_to(x, (self.run_count, *x.shape)))


class StackStopConditions(Callback):
    """Ends each run of a stack by its own conditions. The loop stops when all runs have ended."""

    def __init__(
        self,
        run_states: Sequence[RunState],
        divergence_check: DivergenceCheck,
        early_stoppings: Sequence[EarlyStopping],
        end_run: Callable[[int, str], None],
    ) -> None:
        self.run_states = run_states
        self.divergence_check = divergence_check
        self.early_stoppings = early_stoppings
        self.end_run = end_run

    def on_epoch(self, trainer: TrainerView, row: dict[str, Any]) -> bool:
        row["lr"] = np.ravel(row["lr"]).astype(np.float64)
        row["seconds"] /= len(self.run_states)
        is_bounded = self.divergence_check.is_bounded(row)
        if is_bounded.all() and not self.early_stoppings:
            return False
        for index, state in enumerate(self.run_states):
            if state.status != "running":
                continue
            should_stop = False
            if self.early_stoppings:
                column = self.early_stoppings[index].criterion.validation_column
                run_row = {"epoch": row["epoch"], column: row[column][index]}
                should_stop = self.early_stoppings[index].on_epoch(trainer, run_row)
            if not is_bounded[index]:
                self.end_run(index, DivergenceCheck.stop_status)
            elif should_stop:
                self.end_run(index, EarlyStopping.stop_status)
        return all(state.status != "running" for state in self.run_states)
