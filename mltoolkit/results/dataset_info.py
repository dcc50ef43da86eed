"""Match a dataset with the one that a result was trained on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Self

from mltoolkit.data.dataset import SPLITS, Dataset
from mltoolkit.serialization.records import DatasetRecord
from mltoolkit.utils.validation import check_type


class DatasetInfo(DatasetRecord):
    """A ``DatasetRecord`` that can verify a dataset by its fingerprint."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        return cls(
            name=data.name,
            units=data.units,
            metric=data.targets.metric,
            sample_counts={split: len(data.split(split)) for split in SPLITS},
            dataset=data,
            moved_indices=data.moved_indices,
            is_format_1=data.is_format_1,
        )

    @property
    def data(self) -> Dataset:
        if self.dataset is None:
            raise ValueError(
                f"This needs the samples of {self.name!r}, which a file does not store. Use load(path, data=data)."
            )
        return self.dataset

    def get_fingerprint(self) -> str:
        return self.fingerprint or self.data.fingerprint

    def with_fingerprint(self) -> Self:
        return replace(self, fingerprint=self.get_fingerprint())

    def _iter_candidates(self, data: Dataset) -> Iterator[Dataset]:
        yield data
        if self.moved_indices is not None:
            with suppress(ValueError):  # with another split, the move may leave no held-out samples
                yield data.move_to_training(self.moved_indices)
        if self.is_format_1:
            yield from data.iter_format_1_variants()

    def find_dataset(self, data: Dataset) -> Dataset | None:
        """Return ``data`` with the split that the run was trained on, or None if it holds other samples."""
        if data is self.dataset:
            return data
        expected_fingerprint = self.get_fingerprint()
        for candidate in self._iter_candidates(data):
            if candidate.fingerprint == expected_fingerprint:
                return candidate
        return None

    def resolve_dataset(self, data: Dataset) -> Dataset:
        """Like ``find_dataset``, but raise ValueError if ``data`` holds other samples."""
        check_type("data", data, Dataset, "the Dataset that the run was trained on")
        resolved = self.find_dataset(data)
        if resolved is None:
            raise ValueError(
                f"This run was trained on the data {self.name!r} ({self.sample_counts['train']:,} training samples, "
                f"fingerprint {self.get_fingerprint()}), and got other data: {data.name!r} "
                f"({len(data.train):,} training samples, fingerprint {data.fingerprint}). "
                "Pass the same samples with the same split, or start from its model with train(run.model, data)."
            )
        return resolved
