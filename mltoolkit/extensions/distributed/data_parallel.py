"""The training step on several workers, each with its shard of the batch (CNTK's distributed trainer)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.extensions.distributed.reducers import AllReduce, BlockMomentum, GradientReducer
from mltoolkit.models.model import Model
from mltoolkit.nn.losses import Loss
from mltoolkit.training.batches import unpack_targets
from mltoolkit.training.parameters import LayerParameters, ParameterBuffer
from mltoolkit.training.step import ScheduledStep, StepBuilder
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import LayerRNG, create_bit_generator


class DataParallel:
    """A worker's gradient is weighted by its samples, so the sum over the workers is the gradient of the batch.

    Until ``distribute_after`` samples, each worker takes the entire batch, and nothing is sent.
    """

    def __init__(
        self, group: ProcessGroup, model: Model, loss: Loss, reducer: GradientReducer | None, distribute_after: int
    ) -> None:
        self.group = group
        self.model = model
        self.loss = loss
        self.reducer = reducer or AllReduce()
        self.distribute_after = distribute_after
        self.is_sharding = False
        self.local_sample_count = 0  # in this step
        self.total_sample_count = 0
        self.unsynced_step_count = 0
        self.means = [math.nan, math.nan]  # of the loss and the metric between the last two syncs
        self.sharding_listeners: list[Callable[[], None]] = []
        self.sync_listeners: list[Callable[[Array], None]] = []  # each gets the sums of each sync
        self._sums = np.zeros(3)  # of samples, the loss and the metric, since the last sync

    def bind_buffer(
        self, buffer: ParameterBuffer, publish_weights: Callable[[Sequence[LayerParameters]], None]
    ) -> None:
        """``publish_weights`` is called when the flat weights change outside an update."""
        self.buffer = buffer
        self.publish_weights = publish_weights
        self.reducer_state = np.zeros_like(buffer.weights)
        self.block_start_weights = buffer.weights.copy()

    def attach(self, builder: StepBuilder, reduce_after_backward: bool) -> None:
        self._layers = list(dict.fromkeys(node.layer for node in builder.nodes))
        builder.loss_grad = partial(self._compute_weighted_grad, builder.loss_grad)
        if reduce_after_backward:
            builder.after_backward.append(lambda dy: self.reduce_gradients(builder.layers_to_update))

    def update_sharding(self, sample_count: int) -> bool:
        """Return whether the next batch is sharded, after ``sample_count`` samples so far."""
        if not self.is_sharding and sample_count >= self.distribute_after:
            self.is_sharding = True
            for array in self.buffer.arrays:  # different processors may have rounded differently so far
                self.group.comm.Bcast(array)
            self.block_start_weights = self.buffer.weights.copy()
            for listener in self.sharding_listeners:
                listener()
        return self.is_sharding

    def _is_training_alone(self) -> bool:
        """Whether this worker's steps are independent of the others' until the next sync."""
        return not self.is_sharding or isinstance(self.reducer, BlockMomentum)

    def _compute_weighted_grad(self, loss_grad: Callable[..., Array], output: Array, target: Array) -> Array:
        count = self.local_sample_count
        loss_arguments = (output, target)
        start = 0
        if not self._is_training_alone() and not self.loss.is_per_sample_mean:  # the loss needs every sample
            outputs, targets = zip(*self.group.all_gather_object((output[:count], target[:count])), strict=True)
            self.group.bytes_sent += 2 * output[:count].nbytes
            loss_arguments = (np.concatenate(outputs), np.concatenate(targets))
            start = sum(map(len, outputs[: self.group.rank]))
        if not count:
            return np.zeros_like(output)
        loss = self.loss.value(*loss_arguments)
        self._sums += count * np.array([1, loss, self.model.compute_batch_metric(output, unpack_targets(target))])
        dy = loss_grad(*loss_arguments)[start : start + count]
        if self._is_training_alone():
            return dy
        return dy * (len(loss_arguments[0]) / self.total_sample_count)

    def finish_step(self) -> None:
        self.unsynced_step_count += 1
        if self.is_sharding and isinstance(self.reducer, BlockMomentum):  # noqa: SIM102
            if self.unsynced_step_count < self.reducer.steps:
                return
        self.sync()

    def sync(self) -> None:
        """Combine the metrics, BatchNorm's statistics and a block's weights. Then all workers are bitwise equal."""
        if not self.unsynced_step_count:
            return
        sums = self._sums
        self._sums = np.zeros(3)
        self.unsynced_step_count = 0
        if self.is_sharding:
            if isinstance(self.reducer, BlockMomentum):
                weights = self.buffer.weights
                self.reducer.reduce_weights(self.group, weights, self.block_start_weights, self.reducer_state)
                self.publish_weights(self.buffer.layers)
            sums = self._reduce_sums_and_statistics(sums)
        self.means = (sums[1:] / sums[0]).tolist()
        for listener in self.sync_listeners:
            listener(sums)

    def _reduce_sums_and_statistics(self, sums: Array) -> Array:
        """In one message, sum ``sums`` and average the layers' statistics, weighted by samples."""
        statistics = [
            layer.get_tensor(name) for layer in self._layers if layer.training for name in layer.buffer_shapes
        ]
        message = self.group.all_reduce(np.concatenate([sums, *(sums[0] * tensor.ravel() for tensor in statistics)]))
        start = len(sums)
        for tensor in statistics:
            tensor[...] = (message[start : start + tensor.size] / message[0]).reshape(tensor.shape)
            start += tensor.size
        return message[: len(sums)]

    # These five make a decision to skip cover the entire batch. Each worker carries its own part of a skipped gradient.

    def count_samples(self, dy: Array) -> int:
        return self.total_sample_count

    def multiply_magnitudes(self, magnitudes: tuple[float, float], reduce: str) -> float:
        if not self.is_sharding:
            return magnitudes[0] * magnitudes[1]
        values = np.array(magnitudes)
        if not self.local_sample_count:
            values[:] = 0
        if reduce == "max":
            return float(self.group.all_reduce(values, "MAX").prod())
        return math.sqrt(self.group.all_reduce(values**2 * (self.local_sample_count / self.total_sample_count)).prod())

    def reduce_decision(self, should_update: bool) -> bool:
        """The workers agree already, unless different processors round R(W) differently."""
        if self.is_sharding:
            return self.group.reduce_any(should_update)
        return should_update

    def all_reduce(self, values: Array) -> Array:
        if self.is_sharding:
            return self.group.all_reduce(values)
        return values

    def reduce_gradients(self, layers: list[LayerParameters]) -> None:
        if self.is_sharding:
            self.reducer.reduce_gradients(self.group, layers, self.buffer.grads, self.reducer_state)

    def state_dict(self, carried: list[Array | None]) -> list[dict[str, Any]]:
        """What differs between the workers, for each of them. ``carried`` has this worker's accumulated gradients."""
        state: dict[str, Any] = {"reducer_state": None, "slots": [], "carried": carried}
        state["bytes_sent"] = self.group.bytes_sent
        if type(self.reducer) is not AllReduce:
            state["reducer_state"] = self.reducer_state
        if isinstance(self.reducer, BlockMomentum):
            state["slots"] = self.buffer.slots
        return self.group.all_gather_object(state)

    def load_state_dict(self, states: list[dict[str, Any]]) -> list[Array | None] | None:
        """Return this worker's accumulated gradients, or None if the number of workers has changed."""
        is_same_size = len(states) == self.group.world_size
        state = states[0]
        if is_same_size:
            state = states[self.group.rank]
        self.group.bytes_sent = state["bytes_sent"]
        if state["reducer_state"] is not None:
            self.reducer_state[...] = state["reducer_state"]
            if not is_same_size and not isinstance(self.reducer, BlockMomentum):  # residuals keep their sum
                self.reducer_state[...] = sum(each["reducer_state"] for each in states) / self.group.world_size
        for slot, saved_slot in zip(self.buffer.slots, state["slots"], strict=False):
            slot[...] = saved_slot
        if is_same_size:
            return list(state["carried"])
        return None


class DistributedStep(ScheduledStep):
    """``run`` gets this worker's shard, and the number of samples in the entire batch."""

    def __init__(self, data_parallel: DataParallel, noise: LayerRNG, seed: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.data_parallel = data_parallel
        self.noise = noise
        self.seed = seed

    def run(self, x: Array, target: Array, sample_count: int) -> Array:
        parallel = self.data_parallel
        parallel.local_sample_count = len(x)
        parallel.total_sample_count = sample_count
        if not len(x):  # a sample of zeros, with no weight, joins every collective call like the other shards
            x = np.zeros((1, *x.shape[1:]), x.dtype)
            target = np.zeros((1, *target.shape[1:]), target.dtype)
        if parallel.is_sharding:  # dropout's stream follows from the step and the rank, so there is none to save
            self.noise.bit_generators[0] = create_bit_generator(
                self.seed, "dropout", self.step_count, parallel.group.rank
            )
        output = super().run(x, target, sample_count)
        parallel.finish_step()
        return output
