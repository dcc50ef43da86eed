"""Find exact copies of a sample, and distinguish them from samples that are equal by coincidence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mltoolkit.data.hashing import Source, count_features, hash_samples, read_values
from mltoolkit.data.image_array import ImageArray
from mltoolkit.utils.arrays import Array

MAX_COINCIDENCE_RATE = 0.01
MIN_DISTINCT_SAMPLES = 10  # fewer distinct samples are the levels of a category
MAX_REFERENCE_SAMPLES = 5000  # for estimating the frequencies of values
MAX_INFORMATIVE_FREQUENCY = 0.6  # a more frequent value, such as a one-hot zero, is implied by other columns
NEGLIGIBLE_MATCH_COUNT = 1e-12
COLUMN_BLOCK_SIZE = 8


def estimate_match_counts(source: Source, indices: Array, distinct_indices: Array) -> Array:
    """For each sample in ``indices``, how many of ``distinct_indices`` are expected to equal it by coincidence.

    With n distinct samples and independent columns, that is n · Πⱼ fⱼ(xⱼ), where fⱼ is a value's frequency in column j.
    """
    if isinstance(source, ImageArray):
        return np.zeros(len(indices))  # equal image files are always copies
    if len(distinct_indices) < MIN_DISTINCT_SAMPLES:
        return np.ones(len(indices))
    reference_indices = _select_reference(distinct_indices)
    match_counts = np.full(len(indices), float(len(distinct_indices)))
    for columns in _iter_column_blocks(source):
        undecided = np.flatnonzero(match_counts > NEGLIGIBLE_MATCH_COUNT)
        if not len(undecided):
            break
        references = np.sort(read_values(source, reference_indices, columns).T)
        sample_values = read_values(source, indices[undecided], columns).T
        for reference, values in zip(references, sample_values, strict=True):
            counts = reference.searchsorted(values, "right") - reference.searchsorted(values, "left")
            frequencies = np.maximum(counts, 1) / len(reference)
            match_counts[undecided] *= np.where(frequencies > MAX_INFORMATIVE_FREQUENCY, 1, frequencies)
    return match_counts


def find_copy_groups(source: Source, indices: Array) -> Array | None:
    """A group id for each sample in ``indices``, shared by exact copies. None if there are no copies."""
    first_indices = _find_first_occurrences(source, indices)
    identity_indices = np.arange(len(indices))
    distinct = np.flatnonzero(first_indices == identity_indices)
    if len(distinct) == len(indices):
        return None
    copied = np.flatnonzero(np.bincount(first_indices) > 1)
    copied = copied[estimate_match_counts(source, indices[copied], indices[distinct]) < MAX_COINCIDENCE_RATE]
    copied = copied[~_find_constant_samples(source, indices[copied])]
    if not len(copied):
        return None
    # Among many high-entropy samples, a few pairs are still equal by coincidence.
    match_counts = estimate_match_counts(source, _select_reference(indices[distinct]), indices[distinct])
    expected_pair_count = np.mean(match_counts * (match_counts < MAX_COINCIDENCE_RATE)) * len(distinct) / 2
    if expected_pair_count >= MAX_COINCIDENCE_RATE * len(copied):
        return None
    return np.where(np.isin(first_indices, copied), first_indices, identity_indices)


def _select_reference(indices: Array) -> Array:
    """At most MAX_REFERENCE_SAMPLES of ``indices``, evenly spaced."""
    return indices[:: 1 + len(indices) // MAX_REFERENCE_SAMPLES]


def _find_constant_samples(source: Source, indices: Array) -> Array:
    """Whether all features of each sample are equal, as in a blank image or a placeholder row."""
    first_values = read_values(source, indices, np.arange(1))
    is_constant = np.ones(len(indices), bool)
    for columns in _iter_column_blocks(source):
        if not is_constant.any():
            break
        values = read_values(source, indices[is_constant], columns)
        is_constant[is_constant] = (values == first_values[is_constant]).all(axis=1)
    return is_constant


def _iter_column_blocks(source: Source) -> Iterator[Array]:
    feature_count = count_features(source)
    for start in range(0, feature_count, COLUMN_BLOCK_SIZE):
        yield np.arange(start, min(start + COLUMN_BLOCK_SIZE, feature_count))


def _find_first_occurrences(source: Source, indices: Array) -> Array:
    """For each sample, the index in ``indices`` of the first sample with equal features."""
    feature_count = count_features(source)
    first_indices = np.arange(len(indices))
    candidates = np.arange(len(indices))
    for column_count in sorted({min(count, feature_count) for count in (4, 64, feature_count)}):
        # A few columns rule out most samples, so that the others are rarely read.
        columns = (2 * np.arange(column_count) + 1) * feature_count // (2 * column_count)
        hashes = hash_samples(source, indices[candidates], columns)
        is_repeated = pd.Index(hashes).duplicated(keep=False)
        candidates = candidates[is_repeated]
        hashes = hashes[is_repeated]
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    first_indices[candidates] = candidates[first[inverse]]
    return first_indices
