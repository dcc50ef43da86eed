"""Convert raw features to the network's input."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from mltoolkit.data.column_matching import match_column_names
from mltoolkit.data.columns import convert_to_array_or_frame, convert_to_numbers, factorize_as_text
from mltoolkit.data.image_array import MODES_BY_CHANNEL_COUNT
from mltoolkit.data.image_inputs import convert_images, is_image_source
from mltoolkit.data.image_resizing import ImageResize
from mltoolkit.data.layouts import IMAGE_LAYOUTS, resolve_layout, to_channels_first, to_network_layout
from mltoolkit.data.missing_values import get_feature_names, mask_features, normalize_na_values
from mltoolkit.data.scaler import BLOCK_ELEMENTS, Scaler
from mltoolkit.data.table_reader import read_prediction_table
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import format_names

# Category codes whose one-hot encoding is all zeros.
MISSING = -1
UNSEEN = -2


@dataclass
class FeaturePreprocessor:
    """The preprocessing of features, fitted on the training samples. It has two steps:

    ``encode`` validates the full input and returns one array: the numeric columns, then the category codes.
    ``transform`` converts a batch of that array to floats: imputed, scaled and one-hot encoded.
    """

    raw_shape: Shape  # of one sample before preprocessing
    columns: list[str] | None  # None for plain arrays
    categories: dict[str, list[str]]
    layout: str = "NF"
    table_schema: dict[str, Any] | None = field(default=None, repr=False)  # how the training file was parsed
    na_values: Any = None  # the values that denote a missing value, as normalize_na_values returns them
    image_resize: ImageResize | None = None  # if set, every input is converted to uint8 images of its size
    flat_columns: list[str] | None = field(default=None, repr=False)  # the columns that Dataset(shape=) reshaped
    scaler: Scaler = field(init=False, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "na_values":
            value = normalize_na_values(value)  # the field is saved as JSON
        super().__setattr__(name, value)

    @classmethod
    def fit(cls, x: Array | pd.DataFrame, indices: Array, standardize: bool, layout: str | None) -> tuple[Self, Array]:
        """Fit on ``x[indices]``. Return the preprocessor, and all of ``x`` encoded."""
        preprocessor = cls(x.shape[1:], None, {}, resolve_layout(x.shape, layout))
        if isinstance(x, pd.DataFrame):
            preprocessor.columns = list(x.columns)
            for name in x.select_dtypes(exclude=["number", "bool"]):
                _, categories = factorize_as_text(x[name].iloc[indices])
                preprocessor.categories[str(name)] = sorted(set(categories))
        encoded = preprocessor._encode_features(x)
        preprocessor.scaler = Scaler.fit(preprocessor.get_numeric_features(encoded), indices, standardize)
        return preprocessor, encoded

    @classmethod
    def for_images(cls, resize: ImageResize, mean: Sequence[float], std: Sequence[float]) -> Self:
        """z = (pixel / 255 − mean) / std, for each channel of the resized image."""
        if len(mean) not in MODES_BY_CHANNEL_COUNT or len(std) != len(mean) or min(std) <= 0:
            raise ValueError(f"mean and std need 1 or 3 values each, and std must be positive; got {mean} and {std}.")
        preprocessor = cls((len(mean), *resize.size), None, {}, "NCHW", image_resize=resize)
        pixel_mean = 255 * np.array(mean, np.float64).reshape(-1, 1, 1)
        pixel_std = 255 * np.array(std, np.float64).reshape(-1, 1, 1)
        limit = np.full(pixel_mean.shape, np.inf)
        preprocessor.scaler = Scaler(pixel_mean, pixel_std, pixel_mean.copy(), -limit, limit)
        return preprocessor

    def with_image_size(self, size: tuple[int, int] | None) -> Self:
        """A copy that resizes images to ``size``. Without a size or a change, this preprocessor itself."""
        if size is None or self.image_resize is None or size == self.image_resize.size:
            return self
        return self.copy_with(raw_shape=(self.raw_shape[0], *size), image_resize=replace(self.image_resize, size=size))

    @property
    def numeric_count(self) -> int:
        return self.raw_shape[0] - len(self.categories)

    def get_numeric_features(self, encoded: Array) -> Array:
        """A channels-first view of ``encoded`` without the category codes."""
        if self.categories:
            encoded = encoded[:, : self.numeric_count]
        return to_channels_first(encoded, self.layout)

    @property
    def shape(self) -> Shape:
        """The shape of one sample after preprocessing."""
        return self.get_network_shape(self.raw_shape)

    def get_network_shape(self, raw_shape: Shape) -> Shape:
        if self.categories:
            one_hot_count = sum(map(len, self.categories.values()))
            return (self.numeric_count + one_hot_count,)
        empty_batch = to_channels_first(np.empty((0, *raw_shape)), self.layout)
        return to_network_layout(empty_batch, self.layout).shape[1:]

    def copy_with(self, **fields: Any) -> Self:
        preprocessor = copy.copy(self)
        vars(preprocessor).update(fields)
        return preprocessor

    def is_compatible_shape(self, raw_shape: Shape) -> bool:
        """Whether samples of ``raw_shape`` can be scaled. The layers validate heights, widths and lengths."""
        if self.layout == "NF" or self.image_resize is not None or len(raw_shape) != len(self.raw_shape):
            return raw_shape == self.raw_shape
        if self.layout == "tokens":
            return True
        channel_count = self.get_numeric_features(np.empty((0, *raw_shape))).shape[1]
        return channel_count == len(self.scaler.mean)

    @property
    def encoded_names(self) -> list[str]:
        """The column names of the encoded array: numeric columns first, then categorical ones."""
        numeric_names = [name for name in self.columns or [] if name not in self.categories]
        return numeric_names + list(self.categories)

    def get_column_names(self, indices: Iterable[int]) -> list[str]:
        """The names of the encoded array's columns at ``indices``."""
        names = self.encoded_names
        if not names:
            return [str(index) for index in indices]
        return [names[index] for index in indices]

    @property
    def onnx_dtype(self) -> type[np.floating]:
        """The dtype of the exported model's input."""
        if self.layout != "tokens" and self.scaler.requires_float64:
            return np.float64
        return np.float32

    def read_table(self, path: str | PathLike[str], **options: Any) -> tuple[pd.DataFrame, list[str]]:
        """Parse a file of samples to predict, as ``read_table`` does. Also return notes on the skipped lines."""
        columns = self.flat_columns or self.columns
        return read_prediction_table(Path(path).expanduser(), columns, self.table_schema, self.categories, **options)

    def encode(self, x: Any) -> Array:
        """For images, the result may be an ``ImageArray``, which decodes them when they are indexed."""
        if self.layout in IMAGE_LAYOUTS and isinstance(x, Iterator):  # such as Path.glob's
            x = list(x)
        if self.image_resize is not None:
            return cast(Array, convert_images(x, self.image_resize, self.raw_shape[0]))
        if self.layout in IMAGE_LAYOUTS and is_image_source(x):
            return self._encode_image_files(x)
        encoded = self._encode_features(x)
        numeric_features = self.get_numeric_features(encoded)
        if numeric_features.ndim == 4:
            self.scaler.check_pixel_range(numeric_features)
        return encoded

    def _encode_image_files(self, x: Any) -> Array:
        """Convert image files for a model that was trained on arrays."""
        _, channel_count, height, width = self.get_numeric_features(np.empty((0, *self.raw_shape))).shape
        has_8_bit_range = 127 < self.scaler.max_peak.max() <= 255
        if channel_count not in MODES_BY_CHANNEL_COUNT or not has_8_bit_range:
            raise ValueError(
                "Image files need a model that was trained on grayscale or RGB pixels in 0..255. "
                f"Pass an array shaped (samples, {', '.join(map(str, self.raw_shape))}), scaled as in training. "
                "For another library's ONNX file, pass mean= and std= to mt.import_onnx."
            )
        images = convert_images(x, ImageResize((height, width)), channel_count)
        if self.layout == "NCHW":
            return cast(Array, images)
        return np.asarray(images).transpose(0, 2, 3, 1).reshape(-1, *self.raw_shape)

    def _encode_features(self, x: Any) -> Array:
        if isinstance(x, str | PathLike):
            x, _ = self.read_table(x)
        if isinstance(x, pd.Series) and self.raw_shape != (1,):
            x = x.to_frame().T  # one row of a table
        x = convert_to_array_or_frame(x)
        if self.flat_columns is not None and x.ndim <= 2 and x.shape != self.raw_shape:
            columns = self.flat_columns
            table_inputs = self.copy_with(raw_shape=(len(columns),), columns=columns, layout="NF", flat_columns=None)
            return table_inputs.encode(x).reshape(-1, *self.raw_shape)
        if self.columns is not None and self._requires_column_names(x):
            frame = pd.DataFrame(self._reshape_to_batch(np.asarray(x)), columns=self.columns)
            encoded = self._encode_frame(frame)
        elif isinstance(x, pd.DataFrame):
            encoded = self._encode_frame(x)
        else:
            encoded = self._mask_array(self._reshape_to_batch(x))
        row_labels = getattr(x, "index", range(len(encoded)))
        self._check_no_infinity(encoded, row_labels)
        return encoded

    def _mask_array(self, x: Array) -> Array:
        """Replace ``na_values`` with NaN in an array whose columns are in training order."""
        if not self.na_values:
            return x
        return mask_features(x, self.columns or get_feature_names(x), self.na_values)

    def _requires_column_names(self, x: Array | pd.DataFrame) -> bool:
        """Whether the columns of ``x`` are positional, and must be given the training names."""
        if not isinstance(x, pd.DataFrame):
            return bool(self.categories)
        has_default_names = all(name == str(index) for index, name in enumerate(x.columns))
        return has_default_names and not set(self.columns or ()) <= set(x.columns)

    def _reshape_to_batch(self, x: Array) -> Array:
        """Add a missing batch or channel axis. Raise ValueError if the shape is incompatible."""
        if x.shape[1:] == self.raw_shape or self.is_compatible_shape(x.shape[1:]):
            return x
        is_single_sample = x.shape == self.raw_shape
        lacks_channel_axis = self.raw_shape[0] == 1 and x.shape[1:] == self.raw_shape[1:]
        if is_single_sample or lacks_channel_axis or x.shape == (0,):
            return x.reshape(-1, *self.raw_shape)
        raise ValueError(
            f"The model takes x shaped (samples, {', '.join(map(str, self.raw_shape))}); got {x.shape}. "
            "Pass the same features as in training."
        )

    def _encode_frame(self, frame: pd.DataFrame) -> Array:
        if self.columns is None:
            frame = mask_features(frame, [str(index) for index in range(frame.shape[1])], self.na_values)
            return self._reshape_to_batch(np.column_stack([convert_to_numbers(frame[name]) for name in frame]))
        frame = mask_features(frame, list(frame.columns), self.na_values)
        is_numeric = not self.categories and all(dtype.kind in "biuf" for dtype in frame.dtypes)
        if is_numeric and frame.columns.tolist() == self.columns:
            # One conversion is much faster than a pandas call per column.
            return np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C")

        matches = match_column_names(frame.columns, self.columns)
        missing_names = [name for name in self.columns if name not in matches]
        if missing_names:
            raise ValueError(
                f"x lacks the column {format_names(missing_names)}, which the model was trained on. "
                f"It has {format_names(frame.columns)}."
            )
        encoded = np.empty((len(frame), len(self.columns)))
        for index, name in enumerate(self.encoded_names):
            column = frame[matches[name]]
            if name in self.categories:
                encoded[:, index] = _encode_categories(column, self.categories[name])
            else:
                encoded[:, index] = convert_to_numbers(column, "pass the file's path to have its units read")
        return encoded

    def _check_no_infinity(self, encoded: Array, row_labels: Any) -> None:
        for start, block in _split_float_blocks(encoded):
            if np.isinf(block).any():
                row_index, column_index, *_ = np.argwhere(np.isinf(block))[0]
                (name,) = self.get_column_names([column_index])
                raise ValueError(
                    f"x has an infinite value in row {row_labels[start + row_index]}, column {name!r}. "
                    "Replace it with a finite number, or with NaN to have it imputed."
                )

    def count_missing_values(self, encoded: Array) -> dict[str, int]:
        """Column name → the count of missing values and unseen categories, for the columns that have any."""
        counts = np.zeros(encoded.shape[1], int)
        for _, block in _split_float_blocks(encoded):
            is_missing = np.isnan(block)
            if self.categories:
                is_missing[:, self.numeric_count :] = block[:, self.numeric_count :] < 0
            if is_missing.any():
                counts += is_missing.sum(axis=(0, *range(2, block.ndim)))
        indices = np.flatnonzero(counts)
        return dict(zip(self.get_column_names(indices), counts[indices].tolist(), strict=True))

    def warn_about_imputation(self, encoded: Array) -> None:
        counts = self.count_missing_values(encoded)
        if counts:
            details = [f"{count} in {name!r} with {self.describe_imputation(name)}" for name, count in counts.items()]
            warnings.warn(f"Filled missing or unseen values: {'; '.join(details)}.", stacklevel=4)

    def describe_imputation(self, name: str) -> str:
        """The imputation value of the column ``name``, for use in a message."""
        if name in self.categories:
            return "no category"
        return "the training mean"

    def transform(self, batch: Array, dtype: DTypeLike) -> Array:
        batch = np.asarray(batch)
        if self.layout == "tokens":
            return batch.astype(dtype)
        scaled = self.scaler.transform(self.get_numeric_features(batch), dtype)
        if not self.categories:
            return to_network_layout(scaled, self.layout)
        return self.append_one_hot(scaled, batch, dtype)

    def append_one_hot(self, numeric_features: Array, batch: Array, dtype: DTypeLike) -> Array:
        """Concatenate ``numeric_features`` and the one-hot encoding of the category codes in ``batch``."""
        blocks = [numeric_features]
        for index, categories in enumerate(self.categories.values(), self.numeric_count):
            blocks.append(batch[:, index, None] == np.arange(len(categories)))
        return np.concatenate(blocks, axis=1, dtype=dtype)


def _encode_categories(column: pd.Series, categories: list[str]) -> Array:
    """The index in ``categories`` of each value of ``column``, or MISSING or UNSEEN.

    An exact match takes precedence. Values of two or more characters also match case-insensitively.
    """
    exact_codes = {text: code for code, text in enumerate(categories)}
    casefolded_codes = {text.casefold(): code for text, code in exact_codes.items() if len(text) > 1}
    code_by_text = casefolded_codes | exact_codes
    if column.dtype.kind in "iuf":  # a parser has dropped the leading zeros
        unpadded_codes = {str(int(text)): code for text, code in code_by_text.items() if text.isdecimal()}
        code_by_text = unpadded_codes | code_by_text

    text_indices, texts = factorize_as_text(column)
    codes = []
    for text in texts:
        if text not in code_by_text and len(text) > 1:
            text = text.casefold()
        codes.append(code_by_text.get(text, UNSEEN))
    return np.array([*codes, MISSING])[text_indices]  # the index -1 is a missing value


def _split_float_blocks(values: Array) -> list[tuple[int, Array]]:
    """(start index, view) for each block of samples. Empty for other dtypes, which have no NaN or infinity."""
    if values.dtype.kind != "f" or not values.size:
        return []
    block_size = max(1, BLOCK_ELEMENTS // values[0].size)
    return [(start, values[start : start + block_size]) for start in range(0, len(values), block_size)]
