"""Split samples into training, validation and test sets."""

import math
from typing import Any

import numpy as np

from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_fraction, check_int


def count_held_out_samples(sample_count: int, validation: float, test: Any) -> tuple[int, int]:
    """The sizes of the validation and test splits. Raise ValueError if they leave no training sample."""
    # Rounding to 9 digits keeps a floating-point error, as in 0.07 * 100, from adding a sample.
    validation_count = math.ceil(round(check_fraction("validation", validation) * sample_count, 9))
    test_count = math.ceil(round(check_fraction("test", test) * sample_count, 9))
    if test_count + validation_count >= sample_count:
        raise ValueError(
            f"validation={validation} and test={test} leave none of the {sample_count} samples to train on. "
            "Lower these fractions (either may be 0), or add samples."
        )
    return validation_count, test_count


def split_indices(sample_count: int, class_ids: Array | None, validation: float, test: Any, seed: int) -> list[Array]:
    """The shuffled training, validation and test indices. Both fractions are relative to ``sample_count``."""
    validation_count, test_count = count_held_out_samples(sample_count, validation, test)
    held_out_count = test_count + validation_count
    rng = create_rng(check_int("seed", seed, 0), "split")
    order = rng.permutation(sample_count)
    if class_ids is not None:
        order = order[_interleave_classes(class_ids[order])]
    splits = [order[held_out_count:], order[test_count:held_out_count], order[:test_count]]
    return [rng.permutation(indices) for indices in splits]


def split_groups(groups: Array, class_ids: Array | None, validation: float, test: Any, seed: int) -> list[Array]:
    """Like ``split_indices``, but samples with the same id in ``groups`` are in the same split."""
    splits = split_indices(len(groups), class_ids, validation, test, seed)
    _, first_indices, groups, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if sum(len(np.unique(groups[indices])) for indices in splits) == len(group_sizes):
        return splits  # no group spans two splits
    rng = create_rng(seed, "split")
    order = rng.permutation(len(group_sizes))
    if class_ids is not None:
        order = order[_interleave_classes(class_ids[first_indices][order])]
    split_of_group = np.zeros(len(group_sizes), int)
    for split_index in 2, 1:  # test, then validation
        sample_count = len(splits[split_index])
        if sample_count:
            group_count = 1 + np.abs(np.cumsum(group_sizes[order]) - sample_count).argmin()
            if group_count == len(order):
                raise ValueError(
                    f"validation={validation} and test={test} leave none of the {len(group_sizes)} distinct samples "
                    "or groups to train on, since a group, like the copies of a sample, stays in one split. "
                    "Lower these fractions, or add samples."
                )
            split_of_group[order[:group_count]] = split_index
            order = order[group_count:]
    return [rng.permutation(np.flatnonzero(split_of_group[groups] == index)) for index in range(3)]


def split_folds(
    groups: Array, class_ids: Array | None, fold_count: int, validation: float, seed: int
) -> list[list[Array]]:
    """The training, validation and test indices of each fold. Each group is in the test split of one fold.

    ``validation`` is a fraction of the samples that a fold does not test on.
    """
    _, first_indices, groups = np.unique(groups, return_index=True, return_inverse=True)
    if fold_count > len(first_indices):
        raise ValueError(
            f"folds={fold_count} exceeds the {len(first_indices)} distinct samples or groups. Use fewer folds."
        )
    order = create_rng(seed, "split").permutation(len(first_indices))
    if class_ids is not None:
        order = order[np.argsort(class_ids[first_indices][order], kind="stable")]
    fold_of_sample = (np.argsort(order) % fold_count)[groups]  # round-robin, which stratifies
    folds = []
    for fold in range(fold_count):
        remaining = np.flatnonzero(fold_of_sample != fold)
        remaining_class_ids = None
        if class_ids is not None:
            remaining_class_ids = class_ids[remaining]
        train, held_out, _ = split_groups(groups[remaining], remaining_class_ids, validation, 0, seed + fold)
        folds.append([remaining[train], remaining[held_out], np.flatnonzero(fold_of_sample == fold)])
    return folds


def _interleave_classes(class_ids: Array) -> Array:
    """A permutation in which every contiguous slice is stratified by class.

    Samples are sorted by their relative rank within their class. The last sample of each class sorts to the end,
    which is the training split, so that every class has a training sample.
    """
    order_by_class = np.argsort(class_ids, kind="stable")
    counts = np.bincount(class_ids)
    class_sizes = np.repeat(counts, counts)
    class_starts = np.repeat(np.cumsum(counts) - counts, counts)
    ranks = np.arange(len(class_ids)) - class_starts
    sort_keys = np.empty(len(class_ids))
    sort_keys[order_by_class] = np.where(ranks == class_sizes - 1, 1.0, (ranks + 0.5) / class_sizes)
    return np.argsort(sort_keys, kind="stable")
