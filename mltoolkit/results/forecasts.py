"""Forecast beyond the end of a time series, and plot a run's forecasts."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.time_series import TimeSeriesDataset
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.models.output_format import select_point_predictions
from mltoolkit.serialization.records import DatasetRecord
from mltoolkit.utils.validation import check_choice, check_int, format_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Forecasts:
    """A mixin for runs that were trained on a ``TimeSeriesDataset``."""

    model: Model
    origin: DatasetRecord

    @property
    def data(self) -> Dataset:
        raise NotImplementedError

    def _check_same_columns(self, series: TimeSeriesDataset) -> None:
        """A model reads windows by position. Its feature names are known only while the run has its dataset."""
        is_same = self.model.targets.names == series.targets.names
        is_same &= self.model.inputs.raw_shape == series.inputs.raw_shape
        if isinstance(self.origin.dataset, TimeSeriesDataset):
            is_same &= self.origin.dataset.feature_names == series.feature_names
        if not is_same:
            raise ValueError("data must have the run's window, horizon and targets, and its columns in the same order.")

    def forecast(self, steps: int | None = None, data: TimeSeriesDataset | None = None) -> pd.DataFrame:
        """Forecast the ``steps`` rows after the end of ``data``, indexed by their timestamps.

        The defaults are the horizon and the run's dataset. Beyond the horizon, forecasts become the next inputs,
        which requires that every feature is a target. With ``Quantile``, it is the level nearest to the median.
        """
        series = _check_time_series(data or self.data, "forecast")
        self._check_same_columns(series)
        step_count = series.horizon
        if steps is not None:
            step_count = check_int("steps", steps)
        target_names = [series.feature_names[column] for column in series.target_columns]
        other_names = [name for name in series.feature_names if name not in target_names]
        if step_count > series.horizon and other_names:
            raise ValueError(
                f"steps={steps} exceeds horizon={series.horizon}, and the future of {format_names(other_names)} is "
                f"unknown. Train with horizon={steps}, or make every column a target."
            )
        window = series.last_window[0]
        blocks = []
        for _ in range(0, step_count, series.horizon):
            block = select_point_predictions(self.model.predict(window[None]), self.model.loss)
            block = block.reshape(series.horizon, len(target_names))
            blocks.append(block)
            next_rows = np.full((series.horizon, window.shape[1]), np.nan)
            next_rows[:, series.target_columns] = block
            window = np.concatenate([window, next_rows])[-series.window :]
        return pd.DataFrame(np.concatenate(blocks)[:step_count], series.get_future_times(step_count), target_names)

    def plot_forecast(
        self, split: str = "test", *, step: int = 1, target: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a target over time, with the model's and the naive forecasts that were made ``step`` rows earlier."""
        from mltoolkit.plots.forecasts import plot_forecast

        series = _check_time_series(self.data, "plot_forecast")
        if check_int("step", step) > series.horizon:
            raise ValueError(f"step={step} exceeds the dataset's horizon={series.horizon}.")
        target_names = [series.feature_names[column] for column in series.target_columns]
        target_index = 0
        if target is not None:
            target_index = target_names.index(check_choice("target", target, target_names))
        samples = series.split(split)
        if not len(samples):
            raise ValueError(f"The {split} split has no samples. Pass another split, such as split='train'.")
        [(x, _)] = get_split_arrays(self.model, series, [split])
        with np.errstate(all="ignore"):
            predictions = self.model.compute_predictions(self.model.compute_outputs(x))

        rows = samples.rows + series.window + step - 1
        output_index = (step - 1) * len(target_names) + target_index
        curves = pd.DataFrame(
            {
                "actual": series.values[rows, series.target_columns[target_index]],
                "model": predictions[:, output_index],
                "naive": series.predict_naive(samples)[:, target_index],
            },
            rows,
        )
        all_rows = np.arange(rows[0], rows[-1] + 1)  # excluded windows become NaN, which interrupts the curves
        curves = curves.reindex(all_rows).set_axis(series.times[all_rows])
        return plot_forecast(curves, target_names[target_index], f"{step}-step forecast, {split} split", ax=ax)


def _check_time_series(data: Dataset, method_name: str) -> TimeSeriesDataset:
    if not isinstance(data, TimeSeriesDataset):
        raise ValueError(f"{method_name} requires a TimeSeriesDataset; got a {type(data).__name__}.")
    return data
