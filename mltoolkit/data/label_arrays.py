"""Targets with several labels in a sample: independent 0/1 labels, or a class at each time step."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names


def is_binary(y: Array) -> bool:
    return y.dtype.kind in "biuf" and bool(((y == 0) | (y == 1)).all())


def encode_labels(y: Array, labels: Array) -> Array:
    """The index in ``labels`` of each element of ``y``."""
    id_by_label = {label: index for index, label in enumerate(labels.tolist())}
    try:
        return np.array([id_by_label[label] for label in y.ravel().tolist()], np.intp).reshape(y.shape)
    except KeyError as error:
        raise ValueError(
            f"y has the label {error}, which is not among the model's classes: {format_names(id_by_label)}."
        ) from None


def find_labels(y: Array) -> Array:
    """The sorted distinct labels of ``y``."""
    labels = np.asarray(pd.factorize(y.ravel(), sort=True)[1], y.dtype)
    if len(labels) < 2:
        raise ValueError(
            f"Every sample has the label {labels.tolist()[0]!r}. That is one class, but classification requires "
            'two or more classes. Check the target, or pass task="regression".'
        )
    return labels


@dataclass
class MultiLabelEncoder:
    """A 0/1 matrix with a column for each label, or a 0/1 mask for each sample."""

    names: list[str]
    target_shape: TargetShape
    task = "multilabel"
    metric = "accuracy"

    @classmethod
    def fit(cls, y: Array, names: list[str], target_shape: TargetShape | None) -> Self:
        if y.ndim == 1:
            raise ValueError(
                'task="multilabel" needs a 0/1 matrix with a column for each label, and y has one column. '
                'For one label, pass task="classification".'
            )
        encoder = cls(names, target_shape or TargetShape(y.shape[1:], "NF"))
        encoder.encode_targets(y)
        return encoder

    @property
    def output_dim(self) -> int:
        return self.target_shape.size

    @property
    def labels(self) -> Array:
        return np.array(self.names or range(self.output_dim))

    def encode_targets(self, y: Array) -> Array:
        if y.size and not is_binary(y):
            invalid_values = [value for value in pd.unique(y.ravel()).tolist() if value not in (0, 1)]
            raise ValueError(f'task="multilabel" needs 0 or 1 in every cell of y; got {format_names(invalid_values)}.')
        return self.target_shape.flatten(y).astype(np.uint8)

    def transform(self, batch: Array, output_dim: int, dtype: DTypeLike) -> Array:
        return batch.astype(dtype)

    def inverse_transform(self, is_predicted: Array) -> Array:
        return self.target_shape.unflatten(is_predicted.astype(int))

    def is_compatible_with(self, other: object) -> bool:
        if not isinstance(other, MultiLabelEncoder) or other.target_shape != self.target_shape:
            return False
        return not self.names or not other.names or self.names == other.names


@dataclass
class StepLabelEncoder:
    """A class label for each step of a sequence: (N, T)."""

    names: list[str]
    labels: Array
    step_count: int
    task = "sequence_labeling"
    metric = "accuracy"

    @property
    def output_dim(self) -> int:
        return len(self.labels)

    def encode_targets(self, y: Array) -> Array:
        if y.ndim != 2:
            raise ValueError(f"The model takes a label for each step, shaped (samples, steps); got y shaped {y.shape}.")
        return encode_labels(y, self.labels)

    def transform(self, batch: Array, output_dim: int, dtype: DTypeLike) -> Array:
        return (batch[..., None] == np.arange(output_dim)).astype(dtype)

    def inverse_transform(self, class_ids: Array) -> Array:
        return self.labels[class_ids]

    def is_compatible_with(self, other: object) -> bool:
        return isinstance(other, StepLabelEncoder) and self.labels.tolist() == other.labels.tolist()
