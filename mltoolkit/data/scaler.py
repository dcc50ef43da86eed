"""Standardize numeric features with statistics of the training samples."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from mltoolkit.utils.arrays import Array

BLOCK_ELEMENTS = 2**18  # read at a time, so that a large input is never fully converted to float
QUANTILE_SAMPLE_COUNT = 4096
MAX_NORMALIZED_PIXEL = 3  # covers the ranges [0, 1] and [-1, 1], and standardized photographs
MIN_UNNORMALIZED_PEAK = 15  # the largest 4-bit pixel
MAX_FLOAT32_OFFSET = 1e4  # at this |mean| / scale, float32 rounds x by up to 0.0006 standard deviations


def _create_unset_array() -> Array:
    return np.empty(0)


@dataclass
class Scaler:
    """z = (compress(clip(x, low, high)) − mean) / scale, for each column or channel. NaN becomes ``fill`` first.

    ``low`` and ``high`` are infinite except in nearly constant columns. There the standard deviation is
    tiny, and one new value could scale to millions, so those are clipped to the training range.

    ``compress`` is the identity between ``tail_low`` and ``tail_high``, which are infinite except in heavy-tailed
    columns. Outside them it is logarithmic, with a continuous slope:

        compress(x) = c + sign(x − c)·w·log(1 + |x − c| / w),  c = clip(x, tail_low, tail_high),  w = tail_scale

    ``min_peak`` and ``max_peak`` are the range of max|pixel| over the training images, or 0 for other data.
    Every field has one entry for each column or channel.
    """

    mean: Array
    scale: Array
    imputation_value: Array
    low: Array
    high: Array
    tail_low: Array = field(default_factory=_create_unset_array)
    tail_high: Array = field(default_factory=_create_unset_array)
    tail_scale: Array = field(default_factory=_create_unset_array)
    min_peak: Array = field(default_factory=_create_unset_array)
    max_peak: Array = field(default_factory=_create_unset_array)

    def __post_init__(self) -> None:
        defaults = {"tail_low": -np.inf, "tail_high": np.inf, "tail_scale": 1.0, "min_peak": 0.0, "max_peak": 0.0}
        for name, default in defaults.items():
            if not getattr(self, name).size:
                setattr(self, name, np.full(self.mean.shape, default))

    @classmethod
    def fit(cls, x: Array, indices: Array, standardize: bool = True) -> Self:
        """Fit on ``x[indices]``. Axis 1 is the column or channel."""
        mean, std, minimum, maximum, median_fraction = _compute_statistics(x, indices)
        is_sparse = median_fraction >= 0.95
        is_constant = maximum - minimum <= 1e-12 * np.abs(mean)
        # The absolute bound separates rounding noise from a real signal on a large offset, such as a timestamp.
        is_rounding_noise = std <= np.minimum(1e-6 * np.abs(mean), 1e-4)
        is_clipped = (is_sparse | is_constant | is_rounding_noise) & standardize
        scale = np.where(is_sparse, np.maximum(std, (maximum - minimum) / 4), std)
        scale[is_constant] = 1

        shape = (x.shape[1], *[1] * (x.ndim - 2))
        scaler = cls(
            mean=mean.reshape(shape).copy(),
            scale=scale.reshape(shape),
            imputation_value=mean.reshape(shape),
            low=np.where(is_clipped, minimum, -np.inf).reshape(shape),
            high=np.where(is_clipped, maximum, np.inf).reshape(shape),
        )
        if x.ndim == 4:
            scaler._fit_peaks(x, indices)
        if not standardize:
            scaler.mean[...] = 0
            scaler.scale[...] = 1
        elif x.ndim < 4:
            has_outlier = np.maximum(maximum - mean, mean - minimum) > 6 * std
            for column in np.flatnonzero(has_outlier & ~is_clipped).tolist():
                scaler._fit_tails(column, x[:, column : column + 1], indices, minimum[column], maximum[column])
        return scaler

    def _fit_tails(self, column: int, x: Array, indices: Array, minimum: float, maximum: float) -> None:
        """Compress each heavy tail of the single column in ``x``, and refit its mean and scale.

        With r the range between the 1st and 99th percentiles, a tail is heavy if it extends more than 3·r past
        its percentile, or more than 15 standard deviations from the mean.
        """
        values = x[indices[:: 1 + len(indices) // QUANTILE_SAMPLE_COUNT]]
        values = np.sort(values[~np.isnan(values)]).astype(np.float64)
        if len(values) < 3:
            return
        tail_count = max(1, len(values) // 100)
        lower = values[tail_count]
        upper = values[-1 - tail_count]
        central_range = upper - lower
        mean = self.mean[column].item()
        std = self.scale[column].item()
        is_lower_heavy = minimum < max(lower - 3 * central_range, mean - 15 * std)
        is_upper_heavy = maximum > min(upper + 3 * central_range, mean + 15 * std)
        if central_range == 0 or not (is_lower_heavy or is_upper_heavy):
            return

        tail_scale = central_range / 4
        tail_low = -np.inf
        tail_high = np.inf
        if is_lower_heavy:
            tail_low = lower - tail_scale
        if is_upper_heavy:
            tail_high = upper + tail_scale
        compressed = _compress_tails(x[indices].astype(np.float64), tail_low, tail_high, tail_scale)
        self.tail_low[column] = tail_low
        self.tail_high[column] = tail_high
        self.tail_scale[column] = tail_scale
        self.mean[column] = np.nanmean(compressed)
        self.scale[column] = np.nanstd(compressed)
        self.imputation_value[column] = self.mean[column]  # the mean before compression is dominated by the outliers

    def _fit_peaks(self, images: Array, indices: Array) -> None:
        block_size = _get_block_size(images)
        blocks = (images[indices[start : start + block_size]] for start in range(0, len(indices), block_size))
        peaks = np.concatenate([_compute_peaks(block) for block in blocks])
        peaks = peaks[peaks > 0]
        if len(peaks):
            self.min_peak[...] = peaks.min()
            self.max_peak[...] = peaks.max()

    def check_pixel_range(self, images: Array) -> None:
        """Raise ValueError if either ``images`` or the training images are normalized, and the others are not."""
        max_peak = self.max_peak.max(initial=0)
        if not max_peak or not images.size:
            return
        peak = np.fmax.reduce(_compute_peaks(images))
        is_normalized = images.dtype.kind == "f" and 0 < peak <= MAX_NORMALIZED_PIXEL
        is_below_training_range = peak < self.min_peak.min() / 4
        # If the training images are normalized too, only a factor near 255 separates a second division from low light.
        is_divided = max_peak >= MIN_UNNORMALIZED_PEAK or peak < max_peak / 200
        if is_normalized and is_below_training_range and is_divided:
            remedy = "Do not divide x by 255 or normalize it: the model scales its input itself."
        elif max_peak <= MAX_NORMALIZED_PIXEL and peak > 10 * max_peak:
            remedy = "Scale x as the training images were scaled, for example x / 255."
        else:
            return
        raise ValueError(
            f"The pixel values of x reach {peak:.4g}, but those of the training images reach {max_peak:.4g}. {remedy}"
        )

    @property
    def has_heavy_tails(self) -> bool:
        return bool(np.isfinite(self.tail_low).any() or np.isfinite(self.tail_high).any())

    @property
    def requires_float64(self) -> bool:
        """Whether a column has an offset so large that float32 loses its variation, as with timestamps."""
        has_large_offset = np.abs(self.mean) > MAX_FLOAT32_OFFSET * self.scale
        return bool((has_large_offset & (self.low < self.high)).any())

    def transform(self, x: Array, dtype: DTypeLike) -> Array:
        compute_dtype = np.promote_types(x.dtype, dtype)  # float64 data keeps its precision until it is centered
        z = x.astype(compute_dtype, order="C")
        if x.dtype.kind == "f":
            np.copyto(z, self.imputation_value.astype(compute_dtype), where=np.isnan(z))
        if np.isfinite(self.low).any():
            np.clip(z, self.low.astype(compute_dtype), self.high.astype(compute_dtype), out=z)
        if self.has_heavy_tails:
            columns = np.flatnonzero(np.isfinite(self.tail_low) | np.isfinite(self.tail_high))
            z[:, columns] = _compress_tails(
                z[:, columns], self.tail_low[columns], self.tail_high[columns], self.tail_scale[columns]
            )
        z -= self.mean.astype(compute_dtype)
        z *= (1 / self.scale).astype(compute_dtype)
        return z.astype(dtype, copy=False)


def _compress_tails(x: Array, low: Array | float, high: Array | float, scale: Array | float) -> Array:
    """c + sign(x − c)·scale·log(1 + |x − c| / scale), with c = clip(x, low, high)."""
    clipped = np.clip(x, low, high)
    excess = x - clipped
    return clipped + np.sign(excess) * scale * np.log1p(np.abs(excess) / scale)


def _compute_peaks(images: Array) -> Array:
    """max|pixel| of each image, ignoring NaN."""
    maximum = np.fmax.reduce(images, axis=(1, 2, 3)).astype(np.float64)
    minimum = np.fmin.reduce(images, axis=(1, 2, 3)).astype(np.float64)
    return np.maximum(maximum, -minimum)


def _compute_statistics(x: Array, indices: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Each column's mean, standard deviation, minimum, maximum and fraction of values equal to the median.

    NaN is ignored. The median is that of the first block of ``x[indices]``.
    """
    block_size = _get_block_size(x)
    first_block = _group_by_column(x[indices[:block_size]])
    column_count = len(first_block)
    median_indices = _count_present(first_block) // 2  # NaN sorts last
    median = np.nan_to_num(np.sort(first_block, axis=1)[np.arange(column_count), median_indices])
    count = np.zeros(column_count)
    total = np.zeros(column_count)
    sum_of_squares = np.zeros(column_count)
    median_count = np.zeros(column_count)
    minimum = median.copy()
    maximum = median.copy()
    for start in range(0, len(indices), block_size):
        block = _group_by_column(x[indices[start : start + block_size]])
        minimum = np.fmin(minimum, np.fmin.reduce(block, axis=1))
        maximum = np.fmax(maximum, np.fmax.reduce(block, axis=1))
        block -= median[:, None]  # centering prevents cancellation in the variance
        median_count += np.count_nonzero(block == 0, axis=1)
        count += _count_present(block)
        np.copyto(block, 0, where=np.isnan(block))
        total += block.sum(axis=1)
        sum_of_squares += np.vecdot(block, block)
    count = np.maximum(count, 1)
    mean = median + total / count
    std = np.sqrt(np.maximum(sum_of_squares / count - (total / count) ** 2, 0))
    return mean, std, minimum, maximum, median_count / count


def _get_block_size(x: Array) -> int:
    return max(1, BLOCK_ELEMENTS // max(1, x[0].size))


def _group_by_column(block: Array) -> Array:
    """(N, C, ...) → (C, N·...), as a float64 copy."""
    columns = np.moveaxis(block, 1, 0).astype(np.float64, order="C")
    return columns.reshape(len(columns), len(block) * int(np.prod(block.shape[2:])))


def _count_present(columns: Array) -> Array:
    return columns.shape[1] - np.count_nonzero(np.isnan(columns), axis=1)
