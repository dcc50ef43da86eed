"""Split samples that are in time order, so that no model is trained on the future."""

import numpy as np

from mltoolkit.data.splitting import count_held_out_samples
from mltoolkit.utils.arrays import Array


def split_in_order(sample_count: int, groups: Array | None, validation: float, test: float) -> list[Array]:
    """Consecutive training, validation and test indices. Both fractions are relative to ``sample_count``."""
    validation_count, test_count = count_held_out_samples(sample_count, validation, test)
    test_start = sample_count - test_count
    boundaries = _align_boundaries(np.array([test_start - validation_count, test_start]), sample_count, groups)
    return np.split(np.arange(sample_count), boundaries)


def split_forward_folds(
    sample_count: int, groups: Array | None, fold_count: int, validation: float
) -> list[list[Array]]:
    """Forward chaining: of ``fold_count + 1`` consecutive blocks, fold k tests on block k + 1.

    It trains on the earlier samples, apart from their last fraction ``validation``.
    """
    block_size = sample_count // (fold_count + 1)
    if block_size < 1:
        raise ValueError(
            f'folds={fold_count} with split="ordered" needs at least {fold_count + 1} samples; got {sample_count}.'
        )
    boundaries = sample_count - block_size * np.arange(fold_count, -1, -1)
    boundaries = _align_boundaries(boundaries, sample_count, groups)
    folds = []
    for start, stop in zip(boundaries[:-1].tolist(), boundaries[1:].tolist(), strict=True):
        earlier_groups = None
        if groups is not None:
            earlier_groups = groups[:start]
        train, held_out, _ = split_in_order(start, earlier_groups, validation, 0)
        folds.append([train, held_out, np.arange(start, stop)])
    return folds


def find_group_boundaries(groups: Array) -> Array:
    """Each index i, including 0 and ``len(groups)``, for which ``groups[:i]`` and ``groups[i:]`` are disjoint."""
    stops = np.arange(1, len(groups) + 1)
    group_stops = np.zeros(groups.max() + 1, int)
    np.maximum.at(group_stops, groups, stops)
    is_boundary = np.maximum.accumulate(group_stops[groups]) == stops
    return np.concatenate([[0], stops[is_boundary]])


def _align_boundaries(boundaries: Array, sample_count: int, groups: Array | None) -> Array:
    """Move each boundary to the nearest one between groups that leaves no block empty."""
    if groups is None:
        return boundaries
    candidates = find_group_boundaries(groups)[1:-1]
    inner_boundaries = np.unique(boundaries[boundaries < sample_count])
    if len(candidates) < len(inner_boundaries):
        raise ValueError(
            f'split="ordered" needs {len(inner_boundaries) + 1} consecutive blocks of samples that share no group, '
            f"but groups= allows only {len(candidates) + 1}. Remove groups= if the groups overlap in time, "
            "or remove split=, or use fewer splits or folds."
        )
    aligned = boundaries.copy()
    first_index = 0
    for rank, boundary in enumerate(inner_boundaries):
        remaining_count = len(inner_boundaries) - rank - 1
        available = candidates[first_index : len(candidates) - remaining_count]
        nearest_index = int(np.abs(available - boundary).argmin())
        aligned[boundaries == boundary] = available[nearest_index]
        first_index += nearest_index + 1
    return aligned
