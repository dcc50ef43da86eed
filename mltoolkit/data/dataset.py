"""A table or a set of images, split for training."""

import copy
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mltoolkit.data.columns import find_column
from mltoolkit.data.counters import check_counter_columns
from mltoolkit.data.dataset_inputs import (
    append_held_out_samples,
    append_held_out_targets,
    check_target_not_in_features,
    convert_samples,
    is_reconstruction,
)
from mltoolkit.data.dataset_summary import DatasetSummary
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.flat_samples import reshape_flat_samples
from mltoolkit.data.groups import encode_group_array, encode_group_column, find_group_column, remove_group_role
from mltoolkit.data.image_array import ImageArray
from mltoolkit.data.label_arrays import StepLabelEncoder
from mltoolkit.data.lazy_array import BLOCK_BYTES, LazyArray
from mltoolkit.data.missing_values import mask_missing_values
from mltoolkit.data.roles import assign_roles
from mltoolkit.data.sample_weights import (
    convert_sample_weights,
    extract_weight_column,
    get_held_out_weights,
    remove_weight_column,
)
from mltoolkit.data.splitter import Splitter
from mltoolkit.data.target_shapes import infer_target_shape
from mltoolkit.data.targets import LabelEncoder, Targets, TargetScaler, drop_missing_targets
from mltoolkit.data.task_selection import LabelEncoders, fit_label_encoder, select_task
from mltoolkit.data.weighted_indices import repeat_by_weight
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.foreign_names import explain_unknown_keywords
from mltoolkit.utils.validation import check_choice, check_type

SPLITS = ("train", "validation", "test")
MAX_RESTORED_COLUMNS = 4  # each subset of them is tried for a format-1 run


class Split:
    """A subset of a dataset. ``x`` and ``y`` are unscaled, and ``rows`` are the samples' indices in the source."""

    def __init__(self, source: Array | pd.DataFrame, rows: Array, y: Array) -> None:
        self._source = source
        self.rows = rows
        self.y = y

    @cached_property
    def x(self) -> Array | pd.DataFrame:
        if isinstance(self._source, pd.DataFrame):
            return self._source.iloc[self.rows]
        if isinstance(self._source, ImageArray):
            return self._source[self.rows]
        return np.asarray(self._source[self.rows])

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} samples, with .x and .y>"


class Dataset:
    """Features ``x`` and targets ``y``, split into ``.train``, ``.validation`` and ``.test``.

    x           an array or a DataFrame with one sample per row; images are (N, C, H, W)
    y           numbers, labels, one-hot rows, several numeric columns, a 0/1 matrix, images or sequences
    task        "regression", "classification" or "multilabel"; inferred by default. "classification" also takes rows
                of class probabilities, and a label for each step of a sequence
    validation  the fraction of x for selecting hyperparameters such as the learning rate; may be 0. Or a pair (x, y)
    test        the fraction of x for the final evaluation; may be 0. Or a pair (x, y)
    split       "random": shuffled and, for classes, stratified; copies of a sample stay together. It is the default,
                but sliding windows need an explicit choice. "ordered": training, validation, test in the order given
    groups      an id for each sample, or the name of a column, which is then no feature. No group spans two splits
    seed        seeds the random split
    scale       standardize inputs and regression targets with the statistics of the training samples
    layout      the axes of x, if its shape is ambiguous: "NCHW", "NHWC" or "NHW" for images,
                "NCL" for signals, "NTF" for sequences
    shape       the shape of one sample, such as (1, 28, 28), if x has flat rows
    roles       overrides for a DataFrame's columns: name → "number", "category" or "ignore"
    na_values   the missing-value markers in x or y: a value, a list, or a mapping column → values.
                [] declares that suspected markers, such as -999, are valid values
    sample_weight  each sample's weight in the loss, or the name of a column, which is then no feature
    """

    _target_overlap = 0  # how many later samples share a target value with a sample
    requested_image_size: tuple[int, int] | None = None  # the size= of read_images
    _is_image_dataset = False  # whether x stays an ImageArray
    _flat_columns: list[str] | None = None  # the columns that shape= reshaped

    @explain_unknown_keywords
    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        task: str | None = None,
        validation: float | tuple[Any, Any] = 0.15,
        test: float | tuple[Any, Any] = 0.2,
        split: str | None = None,
        groups: Any = None,
        seed: int = 0,
        scale: bool = True,
        layout: str | None = None,
        shape: tuple[int, ...] | None = None,
        roles: Mapping[str, str] | None = None,
        na_values: Any = None,
        sample_weight: Any = None,
    ) -> None:
        self.name = "data"
        self.units = ""
        self.card = ""
        self.scale = scale
        self.requested_layout = layout
        self.label_names: dict[Any, str] = {}  # display names of numeric labels, for plots

        self.is_reconstruction = is_reconstruction(x, y)
        self.weight_column: str | None = None
        validation_weights = None
        if isinstance(sample_weight, str):
            validation_weights = get_held_out_weights(validation, sample_weight)
            self.weight_column = sample_weight
            validation = remove_weight_column(validation, sample_weight)
            test = remove_weight_column(test, sample_weight)
            x, sample_weight = extract_weight_column(x, sample_weight)
        if not self.is_reconstruction:
            check_target_not_in_features(x, y, roles)
        self.source, y, target_names = convert_samples(x, y, self._is_image_dataset)
        self._target_shape = infer_target_shape(y.shape, self.source.shape, layout)
        label_dtype = y.dtype
        validation_start = len(y)
        self.source, y, validation_fraction = append_held_out_samples(
            self.source, y, target_names, validation, "validation"
        )
        test_start = len(y)
        self.source, y, test_fraction = append_held_out_samples(self.source, y, target_names, test, "test")
        self.sample_weights: Array | None = None  # aligned with the source
        if sample_weight is not None:
            self.sample_weights = convert_sample_weights(sample_weight, x, validation_start, len(y))
            if validation_weights is not None:
                self.sample_weights[validation_start:test_start] = validation_weights
        self.splitter = Splitter(split, validation_fraction, test_fraction, seed, validation_start, test_start)
        self.splitter.target_overlap = self._target_overlap
        self.group_column = find_group_column(self.source, groups)
        if self.group_column is not None:
            roles = self._extract_group_column(self.group_column, roles or {})
        elif groups is not None:
            self.splitter.group_ids = encode_group_array(groups, x, validation_start)
        if not self._is_image_dataset:
            self.source, y = mask_missing_values(self.source, y, target_names, na_values)

        self.roles: dict[str, tuple[str, str]] = {}  # column name → (role, reason)
        self._numeric_columns: dict[str, Any] = {}  # those whose inferred role is not "number"
        if roles and not isinstance(self.source, pd.DataFrame):
            raise ValueError("roles names the columns of a DataFrame, and x is an array. Pass pd.DataFrame(x).")
        if shape is not None:
            self._reshape_source(shape, roles or {})
        elif isinstance(self.source, pd.DataFrame):
            self._assign_roles(self.source, roles or {})

        self.left_out: list[str] = []  # notes on the excluded samples
        label_encoder = self._prepare_targets(y, target_names, label_dtype, task)

        self.moved_indices: Array | None = None  # held-out samples that a pretrained model was trained on
        self.is_format_1 = False
        splits, notes = self.splitter.split_samples(
            self.source, self._labeled_indices, self._class_ids, self.target_values
        )
        self.left_out += notes
        self.targets: Targets = label_encoder or self._fit_target_scaler(target_names, splits[0])
        self._set_splits(splits)
        self._fit_inputs(na_values)

    def _fit_target_scaler(self, names: list[str], training_indices: Array) -> TargetScaler:
        if self.sample_weights is not None:
            weights = self.sample_weights[self._labeled_indices[training_indices]]
            training_indices = repeat_by_weight(training_indices, weights)
        return TargetScaler.fit(self.target_values, names, training_indices, self.scale, self._target_shape)

    def _extract_group_column(self, name: str, roles: Mapping[str, str]) -> dict[str, str]:
        """Move the column ``name`` from the source to the splitter. Return the roles of the other columns."""
        frame = pd.DataFrame(self.source)
        section_sizes = np.diff([0, self.splitter.validation_start, self.splitter.test_start, len(frame)])
        self.splitter.group_ids = encode_group_column(frame[name], section_sizes.tolist())
        self.source = frame.drop(columns=name)
        return remove_group_role(roles, list(frame.columns), name)

    def _prepare_targets(
        self, y: Array, target_names: list[str], label_dtype: np.dtype[Any], task: str | None
    ) -> LabelEncoders | None:
        """Drop the samples without a target, and set the task. Return the label encoder, or None for regression.

        The task and the classes do not depend on the targets of ``validation=(x, y)`` and ``test=(x, y)``.
        """
        sections = np.split(y, [self.splitter.validation_start, self.splitter.test_start])
        main_y, has_target = drop_missing_targets(sections[0])
        validation_y, has_validation_target = drop_missing_targets(sections[1])
        test_y, has_test_target = drop_missing_targets(sections[2])
        if not len(main_y):
            raise ValueError("Every value of y is missing, so there are no training samples. Check the target.")
        if label_dtype.kind != "O":
            main_y = main_y.astype(label_dtype, copy=False)
        self._labeled_indices = np.flatnonzero(np.concatenate([has_target, has_validation_target, has_test_target]))
        dropped_count = len(y) - len(self._labeled_indices)
        if dropped_count == 1:
            self.left_out.append("1 row without a target")
        elif dropped_count > 1:
            self.left_out.append(f"{dropped_count:,} rows without a target")

        self.task, self.task_reason = select_task(self.source, main_y, task, self.is_reconstruction)
        label_encoder = fit_label_encoder(main_y, target_names, self.task, self._target_shape)
        self._class_ids: Array | None = None
        if isinstance(label_encoder, LabelEncoder):
            self._class_ids = label_encoder.get_class_ids(label_encoder.encode_targets(main_y))
        if isinstance(self.source, pd.DataFrame) and not self.is_reconstruction and main_y.ndim <= 2:
            check_counter_columns(self.source, self.roles, np.flatnonzero(has_target), main_y, self.task)
        labeled_y = append_held_out_targets(main_y, validation_y, label_encoder, "validation")
        self.target_values = append_held_out_targets(labeled_y, test_y, label_encoder, "test")  # unscaled
        return label_encoder

    def _reshape_source(self, shape: tuple[int, ...], roles: Mapping[str, str]) -> None:
        """No roles are inferred, because a constant column is still a pixel."""
        check_type("roles", roles, Mapping, '{"id": "ignore"}')
        for requested_name, role in roles.items():
            frame = pd.DataFrame(self.source)
            name = find_column(list(frame.columns), requested_name, "roles")
            if check_choice("With shape=, a role", role, ("number", "ignore")) == "ignore":
                self.source = frame.drop(columns=name)
                self.roles[name] = ("ignore", "as asked")
        self.source, self._flat_columns = reshape_flat_samples(self.source, shape)

    def _assign_roles(self, frame: pd.DataFrame, roles: Mapping[str, str]) -> None:
        """Infer the roles from the samples of ``x`` alone, and apply them to all samples."""
        if self.splitter.validation_start < len(frame):
            _, self.roles = assign_roles(frame.iloc[: self.splitter.validation_start].infer_objects(), roles)
            self.source, _ = assign_roles(frame, {name: role for name, (role, _) in self.roles.items()})
        else:
            self.source, self.roles = assign_roles(frame, roles)
        for name, (role, reason) in self.roles.items():
            if role != "number" and reason not in ("as asked", "empty") and frame[name].dtype.kind in "iuf":
                self._numeric_columns[name] = frame[name].array.copy()
        if self.group_column is not None:
            self.roles[self.group_column] = ("ignore", "groups")
        if self.weight_column is not None:
            self.roles[self.weight_column] = ("ignore", "sample weights")

    def _set_splits(self, splits: list[Array]) -> None:
        self.train = self._create_split(splits[0])
        self.validation = self._create_split(splits[1])
        self.test = self._create_split(splits[2])
        for cached_name in "fingerprint", "filled":
            vars(self).pop(cached_name, None)

    def _create_split(self, indices: Array) -> Split:
        return Split(self.source, self._labeled_indices[indices], self.target_values[indices])

    def _get_fitting_rows(self) -> Array:
        rows = self.train.rows
        if self.sample_weights is not None:
            rows = repeat_by_weight(rows, self.sample_weights[rows])
        return rows

    def _fit_inputs(self, na_values: Any) -> None:
        rows = self._get_fitting_rows()
        self.inputs, self.encoded = FeaturePreprocessor.fit(self.source, rows, self.scale, self.requested_layout)
        self.inputs.na_values = na_values
        self.inputs.flat_columns = self._flat_columns

    def move_to_training(self, source_indices: Array) -> Self:
        """A copy in which the held-out samples among ``source_indices`` are at the end of the training split."""
        split_rows = [self.split(name).rows for name in SPLITS]
        splits, moved = self.splitter.move_to_training(split_rows, source_indices)
        data = copy.copy(self)
        data._set_splits([np.searchsorted(self._labeled_indices, indices) for indices in splits])
        if self.moved_indices is not None:
            moved = np.union1d(self.moved_indices, moved)
        data.moved_indices = moved
        return data

    def create_folds(self, fold_count: int) -> list[Self]:
        """A dataset for each fold of a cross-validation, with preprocessing fitted to its own training samples."""
        folds = []
        for splits in self.splitter.split_folds(
            self.source, self._labeled_indices, self._class_ids, self.target_values, fold_count
        ):
            data = copy.copy(self)
            if isinstance(self.targets, TargetScaler):
                data.targets = self._fit_target_scaler(self.targets.names, splits[0])
            data._set_splits(splits)
            data._fit_inputs(self.inputs.na_values)
            folds.append(data)
        return folds

    def iter_format_1_variants(self) -> Iterator[Self]:
        """The datasets that release 0.1.0 may have created from this source.

        It split copies like other samples, and kept some counters and codes as numeric features.
        """
        names = list(self._numeric_columns)[:MAX_RESTORED_COLUMNS]
        for count in range(len(names) + 1):
            for restored_names in itertools.combinations(names, count):
                data = copy.copy(self)
                data.is_format_1 = True
                data.moved_indices = None
                data.left_out = [note for note in self.left_out if not note.endswith("copies of test samples")]
                if restored_names:
                    data.roles = self.roles | dict.fromkeys(restored_names, ("number", "as in the saved run"))
                    restored_columns = {name: self._numeric_columns[name] for name in restored_names}
                    frame = pd.DataFrame(self.source).assign(**restored_columns)
                    data.source = frame[[name for name in self.roles if name in frame]]
                data._set_splits(self.splitter.split_ungrouped(self._labeled_indices, self._class_ids))
                data._fit_inputs(self.inputs.na_values)
                yield data

    @property
    def classes(self) -> Array | None:
        """The labels, in the order of ``predict_proba``'s columns."""
        if isinstance(self.targets, LabelEncoder | StepLabelEncoder):
            return self.targets.labels
        return None

    def split(self, name: str) -> Split:
        split: Split = getattr(self, check_choice("split", name, SPLITS))
        return split

    def get_unshuffled_order(self) -> Array:
        """The indices into the training split that ``shuffle=False`` takes in each epoch."""
        if len(self.validation) or len(self.test):
            return np.arange(len(self.train))
        return np.argsort(self.train.rows)

    def predict_baselines(self, split: Split) -> dict[str, Array]:
        """Name → predictions for ``split``, of the regression baselines that are specific to this kind of dataset."""
        return {}

    def _iter_feature_bytes(self, split: Split) -> Iterator[bytes]:
        samples = LazyArray.from_array(self.encoded).subset(split.rows)
        for batch in samples.iter_batches(1 + BLOCK_BYTES // samples.sample_bytes):
            yield batch.tobytes()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the training and validation samples, in their order."""
        schema = (self.inputs.raw_shape, list(self.inputs.categories.values()))
        digest = hashlib.sha256(repr(schema).encode())
        for split in self.train, self.validation:
            for block in self._iter_feature_bytes(split):
                digest.update(block)
            digest.update(self.targets.encode_targets(split.y).astype("<f8").tobytes())
            if self.sample_weights is not None:
                digest.update(self.sample_weights[split.rows].astype("<f8").tobytes())
        labels = None
        if self.classes is not None:
            labels = self.classes.tolist()
        digest.update(repr(labels).encode())
        return digest.hexdigest()[:16]

    @cached_property
    def filled(self) -> dict[str, int]:
        """The number of imputed values in each column that has any."""
        indices = np.concatenate([self.train.rows, self.validation.rows, self.test.rows])
        encoded = self.encoded
        if len(indices) < len(encoded):
            encoded = encoded[indices]
        return self.inputs.count_missing_values(encoded)

    @property
    def columns(self) -> pd.DataFrame:
        """Each column's role, a note on it, and its number of imputed values."""
        return self._create_summary().create_column_table()

    def _create_summary(self) -> DatasetSummary:
        return DatasetSummary(
            name=self.name,
            task=self.task,
            task_reason=self.task_reason,
            inputs=self.inputs,
            targets=self.targets,
            split_sizes={name: len(self.split(name)) for name in SPLITS},
            roles=self.roles,
            imputed_counts=self.filled,
            exclusion_notes=self.left_out,
            moved_indices=self.moved_indices,
            splitter=self.splitter,
        )

    def __repr__(self) -> str:
        return self._create_summary().format_text()

    def _repr_html_(self) -> str:
        return self._create_summary().format_html()
