"""Select the samples on which scaling is fitted, if samples have weights."""

import numpy as np

from mltoolkit.utils.arrays import Array

MAX_MEAN_REPEAT_COUNT = 4
MIN_INDEX_LIMIT = 2**16  # this many indices are cheap at any mean weight


def repeat_by_weight(indices: Array, weights: Array) -> Array:
    """Repeat each index by its weight, so that statistics equal those of repeated samples.

    If the weights are fractional, or their sum is too large to enumerate, each nonzero weight counts once.
    """
    index_limit = max(MAX_MEAN_REPEAT_COUNT * len(indices), MIN_INDEX_LIMIT)
    if not weights.any():
        return indices  # training raises the error for this
    if weights.sum() <= index_limit and (weights == np.round(weights)).all():
        return np.repeat(indices, weights.astype(np.intp))
    return np.asarray(indices[weights > 0])
