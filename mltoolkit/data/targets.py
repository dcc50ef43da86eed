"""Encode targets for training, and decode model outputs to the original units or labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from mltoolkit.data.integer_targets import infer_integer_task
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder, encode_labels, find_labels, is_binary
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import format_names

PROBABILITY_SUM_TOLERANCE = 0.02  # for probabilities that were rounded in a file


def convert_targets(y: Any) -> tuple[Array, list[str]]:
    """``y`` with no (N, 1) shape, and its names if it has any. Masked entries become None."""
    names = []
    if isinstance(y, pd.DataFrame):
        names = [str(name) for name in y.columns if name is not None]
    elif isinstance(y, pd.Series) and y.name is not None:
        names = [str(y.name)]
    values = np.array(y)
    has_only_unit_axes = values.ndim > 2 and max(values.shape[1:]) == 1
    if not 1 <= values.ndim <= 4 or 0 in values.shape[1:] or has_only_unit_axes or values.dtype.kind in "cMm":
        raise ValueError(
            f"y must hold numbers or labels, shaped (samples,), (samples, targets), or as sequences or images; "
            f"got {values.dtype} shaped {values.shape}."
        )
    if np.ma.is_masked(y):
        values = values.astype(object)  # integer and string dtypes have no missing value
        values[np.ma.getmaskarray(y)] = None
    if values.shape[1:] == (1,):
        values = values[:, 0]
    return values, names


def align_target_columns(y: Array, names: list[str], expected_names: list[str]) -> Array:
    """Return ``y``, whose columns are ``names``, in the order of ``expected_names``.

    Other names are matched by position. Raise ValueError if that would pair a known name with another target.
    """
    if names == expected_names or len(names) != len(expected_names):
        return y
    indices_by_name = {name: index for index, name in enumerate(names)}
    if len(indices_by_name) == len(names) and set(names) == set(expected_names):
        return y[:, [indices_by_name[name] for name in expected_names]]
    for name, expected_name in zip(names, expected_names, strict=True):
        if name != expected_name and expected_name in indices_by_name:
            raise ValueError(
                f"y has the columns {format_names(names)}, but the targets are {format_names(expected_names)}. "
                "Rename the columns, or pass y.to_numpy() to match them by position."
            )
    return y


def drop_missing_targets(y: Array) -> tuple[Array, Array]:
    """Return the non-missing targets, and the boolean mask that selects them from ``y``."""
    is_present = np.asarray(~pd.isna(y).any(axis=tuple(range(1, y.ndim))))
    y = y[is_present]
    if y.dtype == object and pd.api.types.infer_dtype(y.ravel()) not in ("string", "mixed", "mixed-integer"):
        y = np.array(y.tolist())  # numbers or booleans that pandas stored as objects
    if y.dtype.kind == "f" and np.isinf(y).any():
        row_index = np.flatnonzero(is_present)[np.argwhere(np.isinf(y))[0, 0]]
        raise ValueError(f"y has an infinite value in row {row_index} (zero-based). Correct or drop that row.")
    return y, is_present


def _is_one_hot(y: Array) -> bool:
    return is_binary(y) and bool((y.sum(axis=1) == 1).all())


def is_distribution(y: Array) -> bool:
    """Whether each row of the matrix ``y`` holds probabilities that sum to 1. One-hot rows do."""
    if y.dtype.kind not in "biuf":
        return False
    return bool((y >= 0).all() and (np.abs(y.sum(axis=1) - 1.0) <= PROBABILITY_SUM_TOLERANCE).all())


def infer_task(y: Array) -> tuple[str, str]:
    """The task, and the reason for choosing it."""
    if y.ndim == 2:
        if _is_one_hot(y):
            return "classification", "one-hot rows"
        if is_binary(y):
            return "multilabel", "a 0/1 matrix"
        return "regression", "several targets"
    if y.ndim > 2:
        if is_binary(y):
            return "multilabel", "0/1 masks"
        return "regression", "images or sequences"
    if y.dtype.kind not in "iuf":
        distinct_count = len(pd.unique(y))
        if distinct_count > max(100, len(y) / 2):
            raise ValueError(
                f"y is text with {distinct_count:,} distinct values in {len(y):,} samples, "
                f"such as {y[:1].tolist()[0]!r}. "
                'Choose another target, or pass task="classification" if these are classes.'
            )
        if y.dtype == bool:
            return "classification", "true or false"
        return "classification", "text labels"
    if (y != np.round(y)).any():
        return "regression", "numbers with fractions"
    return infer_integer_task(y)


@dataclass
class TargetScaler:
    """Regression targets, standardized for training: (y − mean) / scale."""

    names: list[str]
    mean: Array
    scale: Array
    is_task_unknown: bool = False  # an imported network's outputs, which may be regression values or logits
    statistics: list[list[float]] | None = None  # the standardizing [mean, scale], if the model uses another scaling
    target_shape: TargetShape | None = None  # of images or sequences; mean and scale are for their flat rows
    task = "regression"
    metric = "mae"

    @classmethod
    def fit(
        cls, y: Array, names: list[str], indices: Array, standardize: bool, target_shape: TargetShape | None = None
    ) -> Self:
        if y.dtype.kind not in "biuf":
            raise ValueError(
                f"Regression needs numbers in y; got {y.ravel()[:1].tolist()[0]!r}. "
                'For labels, pass task="classification" and one column of them.'
            )
        if target_shape is None:
            training_targets = y[indices].reshape(len(indices), -1).astype(np.float64)
            mean = training_targets.mean(axis=0)
            std = training_targets.std(axis=0)
        else:
            mean, std = target_shape.compute_statistics(y[indices])
        if not standardize:
            return cls(names, np.zeros_like(mean), np.ones_like(std), target_shape=target_shape)
        return cls(names, mean, np.where(std > 1e-12 * np.abs(mean), std, 1.0), target_shape=target_shape)

    @property
    def output_dim(self) -> int:
        return len(self.mean)

    @property
    def is_identity(self) -> bool:
        return bool((self.mean == 0).all() and (self.scale == 1).all())

    def get_statistics(self) -> list[list[float]]:
        """The [mean, scale] that the dataset fitted, which identify the target's magnitude."""
        return self.statistics or [self.mean.tolist(), self.scale.tolist()]

    def encode_targets(self, y: Array) -> Array:
        if self.target_shape is not None:
            return self.target_shape.flatten(y)  # in its own dtype: 8-bit images would take 8 times the memory
        expected_shape: Shape = (self.output_dim,)
        if self.output_dim == 1:
            expected_shape = ()
        if y.shape[1:] != expected_shape:
            raise ValueError(f"The model takes y shaped {(len(y), self.output_dim)}; got {y.shape}.")
        return y.reshape(len(y), self.output_dim).astype(np.float64)

    def transform(self, batch: Array, output_dim: int, dtype: DTypeLike) -> Array:
        return ((batch - self.mean) / self.scale).astype(dtype)

    def inverse_transform(self, output: Array) -> Array:
        return output * self.scale + self.mean

    def restore_shape(self, rows: Array) -> Array:
        """(N, K, ...) → the shape in which the user gave y, followed by any further axes of ``rows``"""
        if self.target_shape is not None:
            return self.target_shape.unflatten(rows)
        if self.output_dim == 1:
            return rows[:, 0]
        return rows

    def is_compatible_with(self, other: object) -> bool:
        """Whether a head trained on ``other`` predicts this target: the names and the magnitudes must agree."""
        if not isinstance(other, TargetScaler) or other.output_dim != self.output_dim:
            return False
        if other.target_shape != self.target_shape:
            return False
        has_different_names = bool(self.names and other.names) and self.names != other.names
        mean, scale = np.array(self.get_statistics())
        other_mean, other_scale = np.array(other.get_statistics())
        ratio = scale / other_scale
        shift = np.abs(mean - other_mean) / other_scale
        return not has_different_names and bool(((ratio > 0.01) & (ratio < 10) & (shift < 10)).all())


@dataclass
class LabelEncoder:
    """Class labels, one-hot for training. Predictions are decoded to the original labels."""

    names: list[str]
    labels: Array
    one_hot: bool = False  # whether the original y is one-hot
    is_soft: bool = False  # whether y holds class probabilities, which are trained on as given
    task = "classification"
    metric = "accuracy"

    @classmethod
    def fit(cls, y: Array, names: list[str]) -> Self:
        if y.ndim == 1:
            return cls(names, find_labels(y))
        if y.ndim == 2 and _is_one_hot(y):
            return cls(names, np.arange(y.shape[1]), one_hot=True)
        if y.ndim == 2 and is_distribution(y):
            return cls(names, np.arange(y.shape[1]), is_soft=True)
        raise ValueError(
            "Classification needs one label per sample, one-hot rows, rows of probabilities that sum to 1, or a label "
            f'for each step of a sequence; got shape {y.shape}. For 0/1 labels or masks, pass task="multilabel".'
        )

    @property
    def output_dim(self) -> int:
        return len(self.labels)

    def encode_targets(self, y: Array) -> Array:
        """The index in ``labels`` of each sample's label, or for soft targets its row of probabilities."""
        if y.ndim == 1:
            class_ids = encode_labels(y, self.labels)
            if self.is_soft:
                return np.eye(self.output_dim)[class_ids]
            return class_ids
        has_class_columns = y.shape[1:] == (self.output_dim,)
        if self.is_soft:
            if not has_class_columns or not is_distribution(y):
                raise ValueError(
                    f"y must be labels, or rows of {self.output_dim} probabilities that sum to 1; got shape {y.shape}."
                )
            return np.asarray(y / y.sum(axis=1, keepdims=True, dtype=np.float64))
        if not has_class_columns or not _is_one_hot(y):
            raise ValueError(f"y must be labels, or one-hot and shaped {(len(y), self.output_dim)}; got {y.shape}.")
        return y.argmax(axis=1)

    def get_class_ids(self, encoded: Array) -> Array:
        """The class id of each encoded sample. For soft targets it is the most probable class."""
        if encoded.ndim == 2:
            return encoded.argmax(axis=1)
        return encoded

    def transform(self, batch: Array, output_dim: int, dtype: DTypeLike) -> Array:
        """One-hot rows. A model with one output for two classes gets the second class's column."""
        if batch.ndim == 2:
            return batch[:, -output_dim:].astype(dtype)
        class_ids = np.arange(self.output_dim - output_dim, self.output_dim)
        return (batch[:, None] == class_ids).astype(dtype)

    def inverse_transform(self, class_ids: Array) -> Array:
        if self.one_hot:
            return self.transform(class_ids, self.output_dim, int)
        return self.labels[class_ids]

    def is_compatible_with(self, other: object) -> bool:
        return isinstance(other, LabelEncoder) and self.labels.tolist() == other.labels.tolist()

    def is_subset_of(self, other: object) -> bool:
        """Whether ``other`` has all of these labels, for the same target."""
        if not isinstance(other, LabelEncoder) or self.one_hot or self.is_soft:  # columns have no labels to match
            return False
        if self.names and other.names and self.names != other.names and self.labels.dtype.kind in "iuf":
            return False  # unrelated targets reuse the ids 0, 1, ...
        if self.labels.dtype == bool:  # False and True equal 0 and 1, but are other labels
            return False
        return set(self.labels.tolist()) <= set(other.labels.tolist())


Targets = TargetScaler | LabelEncoder | MultiLabelEncoder | StepLabelEncoder | Tokenizer
