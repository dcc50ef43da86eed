"""Detect samples that are overlapping windows of a series, which a random split would leak.

In such data, some columns of sample i + 1 repeat other columns of sample i. Looking for those pairs of columns
covers every stride, axis order and order of lag columns. Only a fixed number of samples is read.
"""

import numpy as np

from mltoolkit.data.hashing import Source, count_features, mix_bits, read_values
from mltoolkit.utils.arrays import Array

BLOCK_COUNT = 4
BLOCK_SIZE = 32  # consecutive samples
SHORT_BLOCK_SIZE = 4  # fits between the ends of short series that were concatenated
MAX_COLUMNS = 4096
MIN_SAMPLE_COUNT = 8
MIN_SHIFTED_COLUMNS = 2  # a single one is common in ordinary tables, as in opening and closing balances
MIN_KAPPA = 0.7
MIN_LOG_EVIDENCE = 10
CHANCE_OFFSETS = (2, 3, 5, 7)


def has_sliding_windows(source: Source, indices: Array, y: Array) -> bool:
    """Whether the samples ``indices`` of ``source``, with the targets ``y``, are overlapping windows of a series."""
    return len(indices) >= MIN_SAMPLE_COUNT and _count_shifted_columns(source, indices, y) >= MIN_SHIFTED_COLUMNS


def check_no_sliding_windows(source: Source, indices: Array, y: Array) -> None:
    if has_sliding_windows(source, indices, y):
        raise ValueError(
            "The samples of x are overlapping windows of a series: each repeats values of the previous one, shifted. "
            "A random split would put nearly the same window in the training and the held-out samples, and "
            'understate the error on the future. Pass split="ordered" to hold out the last samples, use '
            'TimeSeriesDataset, or pass split="random" to accept the overlap.'
        )


def _count_shifted_columns(source: Source, indices: Array, y: Array) -> int:
    """The number of features that repeat another feature, or the target, of the previous sample."""
    block_starts = np.linspace(0, max(0, len(indices) - 1 - BLOCK_SIZE), BLOCK_COUNT).astype(int)
    pair_indices = np.unique(block_starts[:, None] + np.arange(min(BLOCK_SIZE, len(indices) - 1)))
    columns = np.arange(min(count_features(source), MAX_COLUMNS))
    values = read_values(source, indices[np.concatenate([pair_indices, pair_indices + 1])], columns)
    previous, following = np.split(values, 2)
    if y.ndim == 1 and y.dtype.kind in "iuf":
        previous = np.hstack([previous, read_values(y[:, None], pair_indices, np.arange(1))])

    destinations, origins = _find_candidate_pairs(previous, following)
    if len(destinations) < MIN_SHIFTED_COLUMNS:
        return 0
    is_shifted = _test_candidate_pairs(
        following[:, destinations], previous[:, destinations], previous[:, origins], previous.shape[1]
    )
    return min(len(np.unique(destinations[is_shifted])), len(np.unique(origins[is_shifted])))


def _find_candidate_pairs(previous: Array, following: Array) -> tuple[Array, Array]:
    """The column pairs (a, b) with following[:, a] = previous[:, b] throughout some block of samples."""
    column_count = previous.shape[1]
    keys = mix_bits(np.arange(1, len(previous) + 1, dtype=np.uint64))[:, None]
    previous_hashes = mix_bits(previous.view(np.uint64) + keys)
    following_hashes = mix_bits(following.view(np.uint64) + keys)
    is_informative = _find_informative_columns(previous[:, : following.shape[1]], following)
    pair_codes = []
    for start in range(0, len(previous), BLOCK_SIZE):
        for stop in start + SHORT_BLOCK_SIZE, start + BLOCK_SIZE:
            known_hashes, known_columns = np.unique(previous_hashes[start:stop].sum(axis=0), return_index=True)
            hashes = following_hashes[start:stop].sum(axis=0)
            matches = np.minimum(known_hashes.searchsorted(hashes), len(known_hashes) - 1)
            destinations = np.flatnonzero(is_informative & (known_hashes[matches] == hashes))
            pair_codes.append(destinations * column_count + known_columns[matches[destinations]])
    destinations, origins = np.divmod(np.unique(np.concatenate(pair_codes)), column_count)
    return destinations, origins


def _find_informative_columns(previous: Array, following: Array) -> Array:
    """False for counters and two-valued columns. Those shift in ordinary tables too, as one-hot weekdays do."""
    has_third_value = ((following > following.min(axis=0)) & (following < following.max(axis=0))).any(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = following - previous
    is_counter = (steps == steps[0]).all(axis=0)
    return np.asarray(has_third_value & ~is_counter)


def _test_candidate_pairs(values: Array, previous_values: Array, origin_values: Array, column_count: int) -> Array:
    """Whether each column of ``values`` equals that of ``origin_values`` far more often than by chance.

    With the match rate p and the chance rate q over n samples, Cohen's κ = (p − q) / (1 − q) must be large.
    The Chernoff bound exp(−n·KL(p‖q)) on a coincidence must be small, given column_count² possible pairs.
    """
    sample_count = len(values)
    match_rate = np.mean(values == origin_values, axis=0)
    unrelated_rates = [np.mean(values == np.roll(origin_values, offset, axis=0), axis=0) for offset in CHANCE_OFFSETS]
    chance_rate = np.mean(unrelated_rates, axis=0)
    chance_rate = np.maximum(chance_rate, np.mean(values == previous_values, axis=0))  # a sorted column
    chance_rate = np.maximum(chance_rate, np.mean(previous_values == origin_values, axis=0))  # equal columns
    chance_rate = np.clip(chance_rate, 1 / sample_count, 1 - 1e-6)
    match_rate = np.clip(match_rate, 1e-6, 1 - 1e-6)
    kappa = (match_rate - chance_rate) / (1 - chance_rate)
    divergence = match_rate * np.log(match_rate / chance_rate)
    divergence += (1 - match_rate) * np.log((1 - match_rate) / (1 - chance_rate))
    is_significant = sample_count * divergence > MIN_LOG_EVIDENCE + 2 * np.log(column_count)
    return np.asarray((kappa >= MIN_KAPPA) & is_significant)
