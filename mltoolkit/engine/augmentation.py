"""Connect augmentation to a job. It replaces the sampler's arrays, so the step is the plain one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.engine.training_data import get_split_arrays, map_frozen_prefix
from mltoolkit.extensions.augmentation.augmenter import Augmenter, draw_parameters
from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.models.model import Model
from mltoolkit.nn.nodes import Node
from mltoolkit.training.batches import Samples
from mltoolkit.training.step import ScheduledStep
from mltoolkit.utils.arrays import Array


def create_augmenter(model: Model, data: Dataset, augment: Augment | None) -> Augmenter | None:
    """Raise ValueError if ``augment`` cannot be applied to ``data``."""
    if augment is None:
        return None
    [(images, _)] = get_split_arrays(model, data, ["train"])
    return Augmenter(augment, model.inputs, model.targets, images)


@dataclass(frozen=True)
class SeededArray(LazyArray):
    """Samples that depend on the run's seed. ``take`` gives those of the first run."""

    seeds: Sequence[int] = ()
    take_for_seed: Callable[[int, Array], Array] | None = None

    def gather(self, indices: Array) -> Array:
        """In a stack, ``indices`` has a row for each run. Runs with equal seeds have equal rows."""
        if indices.ndim == 1:
            return self.take(indices)
        assert self.take_for_seed is not None
        rows_by_seed = dict(zip(self.seeds, indices, strict=True))
        batches = {seed: self.take_for_seed(seed, row) for seed, row in rows_by_seed.items()}
        return np.array([batches[seed] for seed in self.seeds])


def augment_samples(
    augmenter: Augmenter,
    images: LazyArray,
    samples: Samples,
    model: Model,
    prefix: Sequence[Node],
    seeds: Sequence[int],
    step: ScheduledStep,
) -> Samples:
    """Return ``samples`` with features that are computed from augmented ``images``, through the frozen ``prefix``.

    A sample's transformation is a function of the seed, the epoch and its index. There is therefore no state
    to save, and it does not depend on the batch, the stack or the worker.
    """
    sample_count = images.sample_count
    draw_epoch_parameters = lru_cache(len(set(seeds)))(partial(draw_parameters, sample_count))

    def get_draws(seed: int, indices: Array) -> Array:
        epoch = step.sample_count // sample_count
        return draw_epoch_parameters(seed, epoch)[indices]

    def take_features(seed: int, indices: Array) -> Array:
        x = augmenter.transform_images(images.take(indices), get_draws(seed, indices))
        if prefix:
            x = map_frozen_prefix(model, prefix, LazyArray.from_array(x)).take(np.arange(len(x)))
        return x.astype(model.dtype, copy=False)

    def take_targets(seed: int, indices: Array) -> Array:
        return augmenter.transform_targets(samples.targets.take(indices), get_draws(seed, indices))

    def create_array(take: Callable[[int, Array], Array], original: LazyArray) -> SeededArray:
        return SeededArray(partial(take, seeds[0]), sample_count, original.shape, original.dtype, None, seeds, take)

    return Samples(create_array(take_features, samples.x), create_array(take_targets, samples.targets))


def describe_prefix_cost(augment: Augment | None, prefix: Sequence[Node], sample_count: int, epochs: int) -> list[str]:
    """A note on what ``epochs`` passes of the frozen ``prefix`` cost against one cached pass, if it applies."""
    if augment is None or not prefix or not epochs:
        return []
    epoch_flops = sample_count * sum(node.layer.flops() for node in prefix)
    return [
        f"With augment=, the frozen layers run on every training batch: {epoch_flops:,} FLOPs per epoch, "
        f"and {(epochs - 1) * epoch_flops:,} more up to epoch {epochs} than with their outputs cached."
    ]
