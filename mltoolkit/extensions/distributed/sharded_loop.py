"""The parts of the training loop that differ with several workers: the sampler, the metrics and the runner."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.extensions.distributed.data_parallel import DataParallel
from mltoolkit.nn.nodes import Node
from mltoolkit.training.batches import Batch, BatchSampler, Samples
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.training.loop import TrainingLoop
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.training.runner import Runner
from mltoolkit.training.step import ScheduledStep
from mltoolkit.utils.arrays import Array


class ShardedSampler(BatchSampler):
    """Every worker has the entire dataset and the same order, and gathers its shard of each batch."""

    def __init__(self, data_parallel: DataParallel, step: ScheduledStep, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.data_parallel = data_parallel
        self.step = step

    def iter_batches(self) -> Iterator[Batch]:
        while True:
            indices = self.order[self.position : self.position + self.batch_size]
            sample_count = len(indices)
            self.position += sample_count
            self.chunk_start = self.position
            if self.data_parallel.update_sharding(self.step.sample_count):
                indices = indices[self.data_parallel.group.get_shard_slice(sample_count)]
            yield self.gather(self.samples.x, indices), self.gather(self.samples.targets, indices), sample_count

    def gather(self, array: LazyArray, indices: Array) -> Array:
        if not len(indices):
            return np.empty((0, *array.shape), array.dtype)
        return array.gather(indices)


class DistributedMetrics(MetricAccumulator):
    """The training sums come from the syncs. Validation is sharded too."""

    def __init__(self, data_parallel: DataParallel, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.data_parallel = data_parallel
        data_parallel.sync_listeners.append(self._add_synced_sums)

    def _add_synced_sums(self, sums: Array) -> None:
        if self.first_batch_loss is None:
            self.first_batch_loss = sums[1] / sums[0]
        self.add_sums(list(sums[1:]))

    def flush(self) -> None:
        self.pending.clear()

    def pop_means(self, sample_count: int) -> list[Any]:
        self.data_parallel.sync()
        return super().pop_means(sample_count)

    def evaluate(self, nodes: Sequence[Node], samples: Samples, batch_size: int) -> list[Any]:
        group = self.data_parallel.group
        sample_count = samples.x.sample_count
        if sample_count < group.world_size or not self.loss.is_per_sample_mean:
            return group.broadcast_object(super().evaluate(nodes, samples, batch_size))
        indices = np.arange(sample_count)[group.get_shard_slice(sample_count)]
        shard = Samples(samples.x.subset(indices), samples.targets.subset(indices))
        sums = np.array(super().evaluate(nodes, shard, batch_size)) * len(indices)
        return list(np.sum(group.all_gather_object(sums), axis=0) / sample_count)

    def compute_outputs(self, nodes: Sequence[Node], x: LazyArray, batch_size: int) -> Array:
        group = self.data_parallel.group
        if x.sample_count < group.world_size:
            return super().compute_outputs(nodes, x, batch_size)
        shard = x.subset(np.arange(x.sample_count)[group.get_shard_slice(x.sample_count)])
        return np.concatenate(group.all_gather_object(super().compute_outputs(nodes, shard, batch_size)))

    def load_state_dict(self, state: dict[str, Any], pending_targets: Array) -> None:
        super().load_state_dict(state, pending_targets)
        super().flush()  # a run of one process leaves batches pending


class DistributedRunner(Runner):
    """Clocks differ, so the workers agree on a number of steps for each time slice. They pause only at a sync."""

    def __init__(self, data_parallel: DataParallel) -> None:
        self.data_parallel = data_parallel
        self.steps_per_second = data_parallel.group.broadcast_object(0.0)  # a barrier, to keep start-up off the clock

    def advance(
        self, loop: TrainingLoop, last_step: int, seconds: float, interrupt: Interrupt, until_step: float
    ) -> bool:
        start_time = time.perf_counter()
        first_step = loop.step.step_count
        if math.isfinite(seconds):
            until_step = min(until_step, first_step + self.steps_per_second * seconds)
        try:
            for _ in loop.iter_steps(last_step):
                if loop.step.step_count >= until_step and not self.data_parallel.unsynced_step_count:
                    break
        except SystemExit as error:  # a quiet exit would leave the other workers waiting
            raise RuntimeError(f"sys.exit({error.code!r}) was called. To stop, return True instead.") from error
        self.data_parallel.sync()
        speed = (loop.step.step_count - first_step) / (time.perf_counter() - start_time)
        speeds, requests = zip(*self.data_parallel.group.all_gather_object((speed, interrupt.requested)), strict=True)
        self.steps_per_second = min(speeds)
        return any(requests)
