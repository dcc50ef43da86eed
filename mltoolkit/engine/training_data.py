"""The samples that a job trains on: preprocessed, and passed through the frozen prefix."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.tokenizer import Tokenizer, check_same_tokenizer
from mltoolkit.engine.sample_weights import SampleWeighting
from mltoolkit.extensions.freezing import PREFIX_BATCH_SIZE
from mltoolkit.models.model import Model
from mltoolkit.nn.nodes import Node, run_inference
from mltoolkit.nn.threaded_inference import run_threaded_inference
from mltoolkit.training.batches import Samples, pack_targets
from mltoolkit.utils.arrays import Array

MAX_PRELOADED_BYTES = 32 * 2**20  # larger data is preprocessed as it is used


def get_split_arrays(model: Model, data: Dataset, names: Sequence[str]) -> list[tuple[LazyArray, Array]]:
    """Each split's features as the network reads them, and its encoded targets."""
    if isinstance(model.targets, Tokenizer) or isinstance(data.targets, Tokenizer):
        check_same_tokenizer(model.targets, data.targets)
    encoded = data.encoded
    if model.inputs is not data.inputs:
        encoded = model.inputs.encode(data.source)
    features = model.transform_inputs(encoded)
    splits = [data.split(name) for name in names]
    return [(features.subset(split.rows), model.targets.encode_targets(split.y)) for split in splits]


def map_frozen_prefix(
    model: Model, prefix: Sequence[Node], x: LazyArray, batch_size: int = PREFIX_BATCH_SIZE
) -> LazyArray:
    """The prefix's output in the storage dtype. It is computed ``batch_size`` samples at a time."""
    shape = prefix[-1].layer.output_shape
    if x.shape != model.network.input_shape:
        shape = run_inference(prefix, np.zeros((1, *x.shape), x.dtype)).shape[1:]
    outputs = x.map(partial(run_threaded_inference, prefix), shape, model.storage_dtype or x.dtype)
    return LazyArray(lambda indices: outputs.subset(indices).to_numpy(batch_size), x.sample_count, shape, outputs.dtype)


@dataclass
class TrainingData:
    """Training and validation samples. Runs that have the same frozen prefix can share one."""

    train: Samples
    validation: Samples
    is_cached: bool  # whether the features are held in memory
    seconds: float  # spent on creating it
    unweighted: "TrainingData | None" = None  # set by ``with_weights``
    images: LazyArray | None = None  # with augmentation, the training features before the frozen prefix

    @classmethod
    def from_dataset(
        cls, model: Model, data: Dataset, prefix: Sequence[Node], cache_limit: int, is_augmented: bool = False
    ) -> Self:
        """A frozen prefix gives the same output in every epoch, so within ``cache_limit`` it is computed once.

        If ``is_augmented``, that holds only for the validation samples.
        """
        start_time = time.perf_counter()
        splits = get_split_arrays(model, data, ("train", "validation"))
        targets = _preload([model.transform_targets(y) for _, y in splits], MAX_PRELOADED_BYTES)
        features = [x for x, _ in splits]
        images = None
        if prefix and is_augmented:
            [images] = _preload(features[:1], MAX_PRELOADED_BYTES)
            batch_size = model.get_inference_batch_size(prefix)
            features = [map_frozen_prefix(model, prefix, x, batch_size) for x in (images, features[1])]
            features[1:] = _preload(features[1:], cache_limit, batch_size)
        elif prefix:
            batch_size = model.get_inference_batch_size(prefix)
            outputs = [map_frozen_prefix(model, prefix, x, batch_size) for x in features]
            if _count_bytes(outputs) <= cache_limit:
                features = _preload(outputs, cache_limit, batch_size)
            else:
                features = [map_frozen_prefix(model, prefix, x) for x in features]
        else:
            features = _preload(features, MAX_PRELOADED_BYTES)
            if is_augmented:
                images = features[0]
        is_cached = features[0].cached_array is not None
        if features[0].dtype != model.dtype:
            features = [x.map(lambda batch: batch.astype(model.dtype), x.shape, model.dtype) for x in features]
        train, validation = map(Samples, features, targets)
        return cls(train, validation, is_cached, time.perf_counter() - start_time, images=images)

    def with_weights(self, weighting: SampleWeighting | None, data: Dataset) -> "TrainingData":
        """The same samples, with the weights of ``weighting`` in place of any earlier ones."""
        unweighted = self.unweighted or self
        if weighting is None:
            return unweighted
        dtype = weighting.model.dtype
        train = _add_weights(unweighted.train, weighting.compute_training_weights(data), dtype)
        validation = _add_weights(unweighted.validation, weighting.compute_validation_weights(data), dtype)
        return replace(unweighted, train=train, validation=validation, unweighted=unweighted)


def _add_weights(samples: Samples, weights: Array, weight_dtype: np.dtype) -> Samples:
    targets = samples.targets

    def take_packed(indices: Array) -> Array:
        return pack_targets(targets.take(indices), weights[indices], weight_dtype)

    packed_dtype = pack_targets(np.empty((0, *targets.shape), targets.dtype), weights[:0], weight_dtype).dtype
    [packed] = _preload([LazyArray(take_packed, targets.sample_count, (), packed_dtype)], MAX_PRELOADED_BYTES)
    return Samples(samples.x, packed)


def _count_bytes(arrays: list[LazyArray]) -> int:
    return sum(array.sample_count * array.sample_bytes for array in arrays)


def _preload(arrays: list[LazyArray], max_bytes: int, batch_size: int | None = None) -> list[LazyArray]:
    if _count_bytes(arrays) > max_bytes:
        return arrays
    return [LazyArray.from_array(array.to_numpy(batch_size)) for array in arrays]
