"""A dataset for forecasting: sliding windows of a table, split in time order."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from mltoolkit.data.dataset import Dataset, Split
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.loaders import FILE_OPTION_NAMES
from mltoolkit.data.series_table import load_series_table
from mltoolkit.data.timestamps import infer_interval
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, check_fraction, check_int, format_names

GAP_POLICIES = ("exclude", "ignore")


class TimeSeriesDataset(Dataset):
    """Sample i has the rows i to i + window − 1 as ``x``, and the target's next ``horizon`` values as ``y``.

    ``x`` is shaped (N, window, features), and includes the target's past. The splits are in time order, and no target
    value is in two of them. ``validation``, ``test``, ``scale``, ``roles`` and ``na_values`` are as in ``Dataset``.

    table    a DataFrame, a Series, an array or a file path, with one row per time step
    target   the column to forecast: a name, an index, or a list of them. It is optional for a single column
    time     the column of timestamps, which rows are sorted by. By default, the index or the column that holds dates
    gaps     required if the timestamps are unevenly spaced: "exclude" drops the windows that span a gap,
             and "ignore" treats all rows as consecutive
    options  for a file, ``read_table``'s ``sep``, ``decimal``, ``header``, ``sheet`` and ``encoding``
    """

    def __init__(
        self,
        table: Any,
        target: str | int | Sequence[str | int] | None = None,
        *,
        window: int,
        horizon: int = 1,
        time: str | int | None = None,
        gaps: str | None = None,
        validation: float = 0.15,
        test: float = 0.2,
        scale: bool = True,
        roles: Mapping[str, str] | None = None,
        na_values: Any = None,
        **options: Any,
    ) -> None:
        unknown_names = [name for name in options if name not in FILE_OPTION_NAMES]
        if unknown_names:
            raise TypeError(
                f"TimeSeriesDataset does not take {format_names(unknown_names)}. It is always a regression, split in "
                'time order. For other options, create the windows and use Dataset(x, y, split="ordered").'
            )
        self.window = check_int("window", window)
        self.horizon = check_int("horizon", horizon)
        self._target_overlap = self.horizon - 1
        series = load_series_table(table, target, time, roles or {}, na_values, options)
        self.times = series.frame.index  # of the rows, ascending; row numbers if the table has no timestamps
        self.feature_names = list(series.frame.columns)
        self.target_columns = [self.feature_names.index(name) for name in series.target_names]
        sample_count = len(self.times) - self.window - self.horizon + 1
        if sample_count < 1:
            raise ValueError(
                f"The table has {len(self.times):,} rows, too few for window={window} and horizon={horizon}. "
                "Use a shorter window or horizon."
            )
        interval = infer_interval(self.times)
        self.time_step = interval.step
        self._segment_ids = self._assign_segments(interval.gap_indices, gaps)

        # Dataset does not copy a view of immutable bytes, so all windows share the memory of one table.
        buffer = series.frame.to_numpy().tobytes()
        self.values = np.frombuffer(buffer).reshape(series.frame.shape)  # (rows, features), unscaled
        window_shape = (sample_count, self.window, len(self.feature_names))
        x = np.ndarray(window_shape, np.float64, buffer, strides=(self.values.strides[0], *self.values.strides))
        y, notes = self._create_targets(sample_count)
        super().__init__(
            x,
            y,
            task="regression",
            validation=check_fraction("validation", validation),
            test=check_fraction("test", test),
            split="ordered",
            scale=scale,
            layout="NTF",
            na_values=[],
        )
        self.name = "time series"
        self.task_reason = f"a forecast with horizon={self.horizon}"
        self.roles = series.roles
        self.left_out = series.notes + notes

    def _assign_segments(self, gap_indices: Array, gaps: str | None) -> Array:
        """For each row, the number of gaps before it that a window must not span."""
        if gaps is not None:
            check_choice("gaps", gaps, GAP_POLICIES)
        elif len(gap_indices):
            raise ValueError(
                f"The timestamps are unevenly spaced: {len(gap_indices):,} of their steps differ from the median, "
                f"first from {self.times[gap_indices[0] - 1]} to {self.times[gap_indices[0]]}. "
                'Pass gaps="exclude" to drop the windows that span a gap, or gaps="ignore" to treat all rows as '
                "consecutive, as for trading days."
            )
        if gaps == "ignore":
            return np.zeros(len(self.times), int)
        return np.searchsorted(gap_indices, np.arange(len(self.times)), side="right")

    def _create_targets(self, sample_count: int) -> tuple[pd.DataFrame, list[str]]:
        """The targets of each window, with NaN if it is excluded, and notes on those windows."""
        series = self.values[:, self.target_columns]
        y = sliding_window_view(series[self.window :], self.horizon, axis=0).mT.copy().reshape(sample_count, -1)
        observed_counts = np.cumsum(np.vstack([np.zeros_like(series[:1]), ~np.isnan(series)]), axis=0)
        has_no_history = observed_counts[self.window :][:sample_count] == observed_counts[:sample_count]
        spans_gap = self._segment_ids[:sample_count] != self._segment_ids[-sample_count:]
        lacks_target = (np.isnan(y).any(axis=1) | has_no_history.any(axis=1)) & ~spans_gap
        notes = []
        for is_excluded, reason in (spans_gap, "that span a gap"), (lacks_target, "with a missing target"):
            y[is_excluded] = np.nan
            if is_excluded.any():
                notes.append(f"{is_excluded.sum():,} windows {reason}")
        if (spans_gap | lacks_target).all():
            raise ValueError(
                f"No window is usable: there are {' and '.join(notes)}. Use a shorter window= or horizon=, "
                "or resample and fill the table."
            )
        names = [self.feature_names[column] for column in self.target_columns]
        if self.horizon > 1:
            names = [f"{name}+{step}" for step in range(1, self.horizon + 1) for name in names]
        return pd.DataFrame(y, columns=names, copy=False), notes

    def _fit_inputs(self, na_values: Any) -> None:
        """Fit on each row of the training period once, as a window of length 1."""
        training_rows = np.arange(self.train.rows[0], self.train.rows[-1] + self.window)
        self.inputs, _ = FeaturePreprocessor.fit(self.values[:, None], training_rows, self.scale, "NTF")
        self.inputs.raw_shape = self.source.shape[1:]
        self.inputs.na_values = na_values
        self.encoded = np.asarray(self.source)

    @cached_property
    def filled(self) -> dict[str, int]:
        """The number of missing values in each column that has any."""
        counts = np.isnan(self.values).sum(axis=0).tolist()
        return {name: count for name, count in zip(self.feature_names, counts, strict=True) if count}

    @property
    def last_window(self) -> Array:
        """The table's last rows, shaped (1, window, features): the input for a forecast beyond its end."""
        if self._segment_ids[-self.window] != self._segment_ids[-1]:
            raise ValueError(f'The last {self.window} rows span a gap. Fill it, or pass gaps="ignore".')
        return self.values[None, -self.window :].copy()

    def get_future_times(self, step_count: int) -> pd.Index:
        """The ``step_count`` timestamps after the table's last one."""
        future_times = [self.times[-1] + step * self.time_step for step in range(1, step_count + 1)]
        return pd.Index(future_times, name=self.times.name)

    def predict_naive(self, split: Split) -> Array:
        """ŷ(t + h) = y(t), the last observed value, for each window of ``split``. Shaped (N, targets)."""
        observed = pd.DataFrame(self.values[:, self.target_columns]).ffill().to_numpy()
        return np.asarray(observed[split.rows + self.window - 1])

    def predict_baselines(self, split: Split) -> dict[str, Array]:
        return {"naive forecast": np.tile(self.predict_naive(split), self.horizon).reshape(split.y.shape)}
