"""The mean loss and metric of an epoch, on training and on validation samples."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.models.model import Model
from mltoolkit.nn.losses import Loss
from mltoolkit.nn.nodes import Node, run_inference
from mltoolkit.training.batches import Samples, unpack_targets
from mltoolkit.utils.arrays import Array


class MetricAccumulator:
    """Sums the loss and the metric over samples. It evaluates many batches in one call, outside the step."""

    sample_axis = 0

    def __init__(self, model: Model, batch_size: int, loss: Loss) -> None:
        self.model = model
        self.loss = loss  # the model's, or its weighted form
        self.batch_size = batch_size
        self.first_batch_loss: Any = None  # the reference for divergence
        self.sums: list[Any] = [0.0, 0.0]  # of the loss and of the metric
        self.pending: list[tuple[Array, Array]] = []  # the (output, target) batches that are not in the sums yet

    def flush(self) -> None:
        """Add the pending batches to the sums."""
        if not self.pending:
            return
        batches = self.pending
        self.pending = []
        if self.first_batch_loss is None:
            self.first_batch_loss = np.asarray(self.loss.value(*batches[0]), np.float64)[()]
        if self.loss.is_per_sample_mean:
            batches = [self._concatenate(batches)]
        self.add_sums(self._sum_batches(batches))

    def add_sums(self, sums: Sequence[Any]) -> None:
        self.sums = [self.sums[0] + sums[0], self.sums[1] + sums[1]]

    def pop_means(self, sample_count: int) -> list[Any]:
        """Return the epoch's mean loss and metric, and start the next epoch."""
        self.flush()
        means = [total / sample_count for total in self.sums]
        self.sums = [0.0, 0.0]
        return means

    def evaluate(self, nodes: Sequence[Node], samples: Samples, batch_size: int) -> list[Any]:
        """Return the mean loss and metric of ``nodes`` on ``samples``, which pass through in batches."""
        sample_count = samples.x.sample_count
        if not sample_count:
            return [np.float64(np.nan)] * 2
        pairs = zip(samples.x.iter_batches(batch_size), samples.targets.iter_batches(batch_size), strict=True)
        batches: Iterable[tuple[Array, Array]] = (self.predict_batch(nodes, x, target) for x, target in pairs)
        if not self.loss.is_per_sample_mean:
            batches = [self._concatenate(list(batches))]
        return [total / sample_count for total in self._sum_batches(batches)]

    def predict_batch(self, nodes: Sequence[Node], x: Array, target: Array) -> tuple[Array, Array]:
        return self.compute_batch_output(nodes, x), target

    def compute_batch_output(self, nodes: Sequence[Node], x: Array) -> Array:
        return run_inference(nodes, x)

    def compute_outputs(self, nodes: Sequence[Node], x: LazyArray, batch_size: int) -> Array:
        """Return the outputs of ``nodes`` for all of ``x``, which has at least one sample."""
        outputs = [self.compute_batch_output(nodes, batch) for batch in x.iter_batches(batch_size)]
        return np.concatenate(outputs, self.sample_axis)

    def _concatenate(self, batches: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        outputs, targets = zip(*batches, strict=True)
        return np.concatenate(outputs, self.sample_axis), np.concatenate(targets, self.sample_axis)

    def _sum_batches(self, batches: Iterable[tuple[Array, Array]]) -> list[Any]:
        loss_sum: Any = 0.0
        metric_sum: Any = 0.0
        for output, target in batches:
            sample_count = np.float64(output.shape[self.sample_axis])
            loss_sum = loss_sum + self.loss.value(output, target) * sample_count
            metric_sum = metric_sum + self.model.compute_batch_metric(output, unpack_targets(target)) * sample_count
        return [loss_sum, metric_sum]

    def state_dict(self) -> dict[str, Any]:
        """The pending targets are left out, because a file holds no samples."""
        outputs = None
        if self.pending:
            outputs = self._concatenate(self.pending)[0]
        return {"sums": list(self.sums), "first_batch_loss": self.first_batch_loss, "pending_outputs": outputs}

    def load_state_dict(self, state: dict[str, Any], pending_targets: Array) -> None:
        self.sums = list(state["sums"])
        self.first_batch_loss = state["first_batch_loss"]
        self.pending = []
        if state["pending_outputs"] is None:
            return
        for start in range(0, len(pending_targets), self.batch_size):
            batch = slice(start, start + self.batch_size)
            self.pending.append((state["pending_outputs"][batch], pending_targets[batch]))
