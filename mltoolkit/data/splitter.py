"""Apply a dataset's split options to its first split, to its folds, and to samples that move between splits."""

from dataclasses import dataclass

import numpy as np

from mltoolkit.data.duplicates import find_copy_groups
from mltoolkit.data.groups import merge_groups
from mltoolkit.data.hashing import Source
from mltoolkit.data.ordered_splitting import split_forward_folds, split_in_order
from mltoolkit.data.splitting import split_folds, split_groups, split_indices
from mltoolkit.data.window_detection import check_no_sliding_windows
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, check_fraction, check_int

SPLIT_METHODS = ("random", "ordered")


@dataclass
class Splitter:
    """The source holds x, then validation=(x, y), then test=(x, y). ``rows`` are always indices into it.

    The methods that split ``rows`` return indices into ``rows``. ``class_ids`` and ``y`` cover its samples of x.
    """

    method: str | None  # None is "random", unless the samples are sliding windows
    validation: float  # 0 with validation=(x, y)
    test: float  # 0 with test=(x, y)
    seed: int
    validation_start: int  # the row count of x
    test_start: int
    group_ids: Array | None = None  # for each row of x
    target_overlap: int = 0  # how many later rows share a target value with a row

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("split", self.method, SPLIT_METHODS)
        check_fraction("validation", self.validation)
        check_fraction("test", self.test)
        check_int("seed", self.seed, 0)

    @property
    def is_ordered(self) -> bool:
        return self.method == "ordered"

    def check_random_split(self, source: Source, rows: Array, y: Array) -> None:
        """Raise ValueError if the default split would separate overlapping windows."""
        if self.method is None and self.group_ids is None:
            check_no_sliding_windows(source, rows, y)

    def find_groups(self, source: Source, rows: Array) -> Array | None:
        """An id for each of ``rows``, shared by the samples that must stay together. None if no samples must."""
        if self.is_ordered:
            return self._get_group_ids(rows)
        return self._add_group_ids(rows, find_copy_groups(source, rows))

    def split_samples(
        self, source: Source, rows: Array, class_ids: Array | None, y: Array
    ) -> tuple[list[Array], list[str]]:
        """The training, validation and test indices, and notes on the excluded samples."""
        retained, validation, test = self._get_sections(rows)
        if self.validation or self.test:
            self.check_random_split(source, rows[retained], y)
        copy_ids = None
        if not self.is_ordered or len(retained) < len(rows):
            copy_ids = find_copy_groups(source, rows)
        notes: list[str] = []
        if copy_ids is not None:
            retained = _exclude_copies(copy_ids, retained, "x", test, "test", notes)
            validation = _exclude_copies(copy_ids, validation, "validation=(x, y)", test, "test", notes)
            retained = _exclude_copies(copy_ids, retained, "x", validation, "validation", notes)
            copy_ids = copy_ids[retained]
        if class_ids is not None:
            class_ids = class_ids[retained]
        splits = [retained[indices] for indices in self._split_fractions(rows[retained], class_ids, copy_ids)]
        return [splits[0], np.r_[splits[1], validation], np.r_[splits[2], test]], notes

    def split_ungrouped(self, rows: Array, class_ids: Array | None) -> list[Array]:
        """The random split of release 0.1.0, which treated copies like other samples."""
        main, validation, test = self._get_sections(rows)
        splits = split_indices(len(main), class_ids, self.validation, self.test, self.seed)
        return [splits[0], np.r_[splits[1], validation], np.r_[splits[2], test]]

    def split_folds(
        self, source: Source, rows: Array, class_ids: Array | None, y: Array, fold_count: int
    ) -> list[list[Array]]:
        """The training, validation and test indices of each fold."""
        if self.test_start < len(source):
            raise ValueError("folds= tests on every sample, and this Dataset has its own test=(x, y). Remove one.")
        if self.validation_start < self.test_start:
            raise ValueError("folds= splits the samples again, and this Dataset has validation=(x, y). Remove one.")
        self.check_random_split(source, rows, y)
        groups = self.find_groups(source, rows)
        validation = self.validation / (1 - self.test)
        if self.is_ordered:
            folds = split_forward_folds(len(rows), groups, fold_count, validation)
            return [self._purge_overlap(rows, splits) for splits in folds]
        if groups is None:
            groups = np.arange(len(rows))
        return split_folds(groups, class_ids, fold_count, validation, self.seed)

    def move_to_training(self, split_rows: list[Array], requested_rows: Array) -> tuple[list[Array], Array]:
        """Return the rows of each split after the move, and the moved rows.

        The rest of a moved sample's group moves with it. In an ordered split, so do all earlier samples.
        """
        train, validation, test = split_rows
        held_out = np.concatenate([validation, test])
        is_moved = np.isin(held_out, requested_rows)
        if self.is_ordered:
            is_moved = np.logical_or.accumulate(is_moved[::-1])[::-1]
        if self.group_ids is not None:
            has_group = held_out < self.validation_start
            group_ids = self.group_ids[held_out[has_group]]
            is_moved[has_group] = np.isin(group_ids, group_ids[is_moved[has_group]])
        moved = np.sort(held_out[is_moved])
        splits = [np.r_[train, moved]]
        for name, rows in ("validation", validation), ("test", test):
            remaining = rows[~np.isin(rows, moved)]
            if self.target_overlap and len(moved):
                remaining = remaining[remaining > moved[-1] + self.target_overlap]
            if not len(remaining) and 0 < np.isin(rows, requested_rows).sum() < len(rows):
                raise ValueError(
                    f"The model was trained on samples from every group or from the end of the {name} split, which "
                    "leaves none to score it on. Use the split= and groups= that the model was trained with, "
                    f"add new samples, or pass {name}=0 to the Dataset."
                )
            splits.append(remaining)
        return splits, moved

    def _get_sections(self, rows: Array) -> list[Array]:
        """The indices into the sorted ``rows`` of x, of validation=(x, y) and of test=(x, y)."""
        return np.split(np.arange(len(rows)), np.searchsorted(rows, [self.validation_start, self.test_start]))

    def _get_group_ids(self, rows: Array) -> Array | None:
        """A sample that fine-tuning moved from validation=(x, y) or test=(x, y) is a group of its own."""
        if self.group_ids is None:
            return None
        group_ids = rows.copy()
        has_group = rows < self.validation_start
        group_ids[has_group] = self.group_ids[rows[has_group]]
        return group_ids

    def _add_group_ids(self, rows: Array, copy_ids: Array | None) -> Array | None:
        group_ids = self._get_group_ids(rows)
        if group_ids is None:
            return copy_ids
        if copy_ids is None:
            return group_ids
        return merge_groups(group_ids, copy_ids)

    def _split_fractions(self, rows: Array, class_ids: Array | None, copy_ids: Array | None) -> list[Array]:
        if self.is_ordered:
            splits = split_in_order(len(rows), self._get_group_ids(rows), self.validation, self.test)
            return self._purge_overlap(rows, splits)
        groups = self._add_group_ids(rows, copy_ids)
        if groups is None:
            return split_indices(len(rows), class_ids, self.validation, self.test, self.seed)
        return split_groups(groups, class_ids, self.validation, self.test, self.seed)

    def _purge_overlap(self, rows: Array, splits: list[Array]) -> list[Array]:
        """Drop the last samples of each split that share a target value with a later split."""
        purged = list(splits)
        for index, name in (1, "validation"), (0, "training"):
            later = np.concatenate(purged[index + 1 :])
            if not len(later) or not len(splits[index]):
                continue
            purged[index] = splits[index][rows[splits[index]] + self.target_overlap < rows[later[0]]]
            if not len(purged[index]):
                raise ValueError(
                    f"With horizon={self.target_overlap + 1}, all {len(splits[index])} {name} windows share a target "
                    "value with a later split. Use a shorter horizon, a longer series, other validation= and test= "
                    "fractions, or fewer folds."
                )
        return purged


def _exclude_copies(
    copy_ids: Array, indices: Array, argument_name: str, held_out: Array, split_name: str, notes: list[str]
) -> Array:
    """``indices`` without the copies of the samples ``held_out``. Their count is appended to ``notes``."""
    retained = indices[~np.isin(copy_ids[indices], copy_ids[held_out])]
    if len(retained) == len(indices):
        return indices
    if not len(retained):
        raise ValueError(
            f"Every sample of {argument_name} has a copy in {split_name}=(x, y). "
            f"Pass other {split_name} samples, or a fraction."
        )
    notes.append(f"{len(indices) - len(retained):,} copies of {split_name} samples")
    return retained
