"""Recognize the samples that a model was trained on, so that it is never scored on them."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from mltoolkit.data.column_matching import match_column_names
from mltoolkit.data.dataset import SPLITS, Dataset, Split
from mltoolkit.data.duplicates import MAX_COINCIDENCE_RATE, estimate_match_counts
from mltoolkit.data.hashing import Source, compute_digests, hash_samples, mix_bits
from mltoolkit.utils.arrays import Array

HELD_OUT_SPLITS = ("validation", "test")
MIN_UNSEEN_SAMPLES = 5
MIN_SLIDING_CONTEXT = 32  # shorter token sequences recur in unrelated texts


class SampleRecord:
    """One-way digests of one dataset's training samples. They are computed on first use.

    A sample with high-entropy features is identified by them. Any other is identified by its features and its target,
    if that pair occurs once in the dataset. The rest are indistinguishable from new samples, and are not recorded.
    """

    def __init__(self, columns: list[str] | None, context: int | None = None, digests: Array | None = None) -> None:
        self.columns = columns
        self.context = context  # tokens per sample, for a text dataset
        self._digests = digests
        self._pending: tuple[Source, list[Split]] | None = None

    @classmethod
    def from_dataset(cls, data: Dataset) -> "SampleRecord":
        """The record of ``data``, which all runs on it share."""
        if data not in _RECORDS:
            record = cls(data.inputs.columns)
            if data.task == "text":
                record.context = data.source.shape[1]
            record._pending = (data.source, [data.split(name) for name in SPLITS])
            _RECORDS[data] = record
        return _RECORDS[data]

    @property
    def digests(self) -> Array:
        pending = self._pending
        if pending is not None:
            self._digests = np.sort(_digest_hashes(_select_training_hashes(*pending)))
            self._pending = None
        assert self._digests is not None
        return self._digests

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleRecord, (self.columns, self.context, self.digests)  # a pickle must not contain the dataset

    def match_samples(self, data: Dataset, split: Split) -> Array:
        """Whether each sample of ``split`` is in this record. Columns are matched as a model matches them."""
        source = data.source
        context = self.context or 0
        can_match_windows = data.task == "text" and context >= MIN_SLIDING_CONTEXT
        if can_match_windows and not self.is_equal(SampleRecord.from_dataset(data)):
            return self._match_token_windows(np.asarray(source), context)[split.rows]
        columns = None
        if self.columns is not None and isinstance(source, pd.DataFrame):
            matches = match_column_names(source.columns, self.columns)
            if all(name in matches for name in self.columns):
                columns = source.columns.get_indexer(pd.Index([matches[name] for name in self.columns]))
        is_seen = np.zeros(len(split), bool)
        for hashes in _hash_split(source, split, columns):
            is_seen |= np.isin(_digest_hashes(hashes), self.digests)
        return is_seen

    def _match_token_windows(self, tokens: Array, context: int) -> Array:
        """Whether each row of ``tokens`` overlaps a recorded sample, which may start at any offset in the text."""
        is_seen = np.zeros(tokens.size, bool)
        if tokens.size >= context:
            windows = np.lib.stride_tricks.sliding_window_view(tokens.ravel(), context)
            digests = _digest_hashes(hash_samples(windows, np.arange(len(windows))))
            starts = np.flatnonzero(np.isin(digests, self.digests))
            is_seen[starts[:, None] + np.arange(context)] = True
        return np.asarray(is_seen.reshape(tokens.shape).any(axis=1))

    def is_equal(self, other: "SampleRecord") -> bool:
        return self.columns == other.columns and np.array_equal(self.digests, other.digests)


SeenSamples = tuple[SampleRecord, ...]  # a record for each dataset that a model was trained on
_RECORDS: WeakKeyDictionary[Dataset, SampleRecord] = WeakKeyDictionary()


def _hash_split(source: Source, split: Split, columns: Array | None = None) -> tuple[Array, Array]:
    """The hashes of the features, and of the (features, target) pairs."""
    targets: Source = split.y.reshape(len(split), -1)
    if split.y.dtype.kind not in "biuf":
        targets = pd.DataFrame(targets)
    feature_hashes = hash_samples(source, split.rows, columns)
    return feature_hashes, mix_bits(feature_hashes) + hash_samples(targets, np.arange(len(split)))


def _digest_hashes(hashes: Array) -> Array:
    """``hash_samples`` is fast but not one-way, so its results pass through a cryptographic hash."""
    return compute_digests(hashes.astype("<u8").view("V8").tolist())


def _select_training_hashes(source: Source, splits: list[Split]) -> Array:
    train = splits[0]
    feature_hashes, pair_hashes = np.concatenate([_hash_split(source, split) for split in splits if len(split)], axis=1)
    train_feature_hashes = feature_hashes[: len(train)]
    held_out_feature_hashes = feature_hashes[len(train) :]
    distinct_indices = train.rows[~pd.Index(train_feature_hashes).duplicated()]
    is_high_entropy = estimate_match_counts(source, train.rows, distinct_indices) < MAX_COINCIDENCE_RATE
    is_high_entropy &= ~np.isin(train_feature_hashes, held_out_feature_hashes)  # a match across splits is coincidental
    is_unique = ~pd.Index(pair_hashes).duplicated(keep=False)[: len(train)]
    hashes = np.where(is_high_entropy, train_feature_hashes, pair_hashes[: len(train)])
    return np.unique(hashes[is_high_entropy | is_unique])


def add_training_samples(seen_samples: SeenSamples | None, data: Dataset) -> SeenSamples:
    """The union of ``seen_samples`` and the training split of ``data``."""
    return tuple(dict.fromkeys([*(seen_samples or ()), SampleRecord.from_dataset(data)]))


def exclude_seen_samples(
    data: Dataset, records: Iterable[SampleRecord] | None, split_names: Sequence[str] = HELD_OUT_SPLITS
) -> Dataset:
    """``data`` with the samples in ``records`` moved from ``split_names`` to its training split.

    Return ``data`` itself if there are none. Raise ValueError if too few samples remain in a split.
    """
    records = [record for record in dict.fromkeys(records or ()) if record is not _RECORDS.get(data)]
    moved_indices = []
    for name in split_names:
        split = data.split(name)
        if not records or not len(split):
            continue
        is_seen = np.any([record.match_samples(data, split) for record in records], axis=0)
        if (~is_seen).sum() < min(MIN_UNSEEN_SAMPLES, len(split) / 2):
            raise ValueError(
                f"The model was trained on {is_seen.sum():,} of the {len(split):,} samples in the {name} split of "
                f"{data.name!r}, which leaves too few to score it on. Use the split that the model was trained with "
                f"(the same samples, order and seed=), add new samples, or pass {name}=0 to the Dataset."
            )
        if is_seen.any():
            moved_indices.append(split.rows[is_seen])
    if not moved_indices:
        return data
    return data.move_to_training(np.concatenate(moved_indices))


def serialize_seen_samples(seen_samples: SeenSamples | None) -> list[dict[str, Any]]:
    """The records as plain data. Resuming records a dataset again, so equal records are stored once."""
    distinct: list[SampleRecord] = []
    for record in seen_samples or ():
        if not any(map(record.is_equal, distinct)):
            distinct.append(record)
    return [{"columns": record.columns, "context": record.context, "digests": record.digests} for record in distinct]


def deserialize_seen_samples(saved: Iterable[dict[str, Any]]) -> SeenSamples:
    return tuple(
        SampleRecord(record["columns"], record["context"], np.asarray(record["digests"], np.uint64)) for record in saved
    )
