"""Shuffle the training samples, and cut them into batches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.utils.arrays import Array

Batch = tuple[Array, Array, int]  # x, the targets, and the number of samples


class Samples(NamedTuple):
    """One split, as the network and the loss read it."""

    x: LazyArray
    targets: LazyArray


def pack_targets(targets: Array, weights: Array, weight_dtype: np.dtype) -> Array:
    """A structured array with the fields "target" and "weight", and one element for each sample."""
    packed = np.empty(len(targets), [("target", targets.dtype, targets.shape[1:]), ("weight", weight_dtype)])
    packed["target"] = targets
    packed["weight"] = weights
    return packed


def unpack_targets(targets: Array) -> Array:
    """The targets without their weights, if they have any."""
    if targets.dtype.names:
        return targets["target"]
    return targets


class BatchSampler:
    """Serves batches, epoch after epoch. It gathers ``chunk_size`` samples at a time, to keep that out of the step."""

    def __init__(self, samples: Samples, batch_size: int, chunk_size: int, rng: RandomState, shuffle: bool) -> None:
        self.samples = samples
        self.sample_count = samples.x.sample_count
        self.batch_size = batch_size
        self.chunk_size = chunk_size
        self.rng = rng
        self.shuffle = shuffle
        self.unshuffled_order = np.arange(self.sample_count)
        self.start_epoch()

    def draw_order(self, rng: RandomState) -> Array:
        if self.shuffle:
            return rng.permutation(self.sample_count)
        return self.unshuffled_order

    def set_unshuffled_order(self, order: Array) -> None:
        """Set the order of every epoch without ``shuffle``. Call it before the first batch."""
        if not self.shuffle:
            self.unshuffled_order = order
            self.start_epoch()

    def start_epoch(self) -> None:
        self.order = self.draw_order(self.rng)
        self.position = 0  # the samples of this epoch that have been served
        self.chunk_start = 0

    def iter_batches(self) -> Iterator[Batch]:
        """The caller calls ``start_epoch`` when ``position`` reaches ``sample_count``."""
        while True:
            indices = self.order[..., self.chunk_start : self.chunk_start + self.chunk_size]
            x = self.gather(self.samples.x, indices)
            targets = self.gather(self.samples.targets, indices)
            chunk_size = indices.shape[-1]
            for start in range(self.position - self.chunk_start, chunk_size, self.batch_size):
                stop = start + self.batch_size
                if stop >= chunk_size:
                    stop = chunk_size
                    self.chunk_start += chunk_size
                self.position += stop - start
                yield x[start:stop], targets[start:stop], stop - start

    def gather(self, array: LazyArray, indices: Array) -> Any:
        return array.gather(indices)

    def gather_served_targets(self) -> Array:
        """The targets of the current chunk that have been served."""
        return self.samples.targets.gather(self.order[self.chunk_start : self.position])

    def state_dict(self) -> dict[str, Any]:
        return {
            "order": self.order.copy(),
            "position": self.position,
            "chunk_start": self.chunk_start,
            "rng": self.rng.get_state(legacy=False),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.set_unshuffled_order(state["order"].copy())  # a resumed run keeps the order that it was saved with
        self.order = state["order"].copy()
        self.position = state["position"]
        self.chunk_start = state["chunk_start"]
        self.rng.set_state(state["rng"])
