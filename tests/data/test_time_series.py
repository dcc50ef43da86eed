"""TimeSeriesDataset: windows, timestamps, the naive baseline and forecasts."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mltoolkit as mt
from mltoolkit.data.time_series import TimeSeriesDataset
from mltoolkit.results.baselines import compute_baselines

VALUES = np.random.default_rng(0).normal(size=(120, 2)).cumsum(axis=0)
TABLE = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=120), "load": VALUES[:, 0], "wind": VALUES[:, 1]})


def train_linear_model(data):
    return mt.train(mt.Sequential(mt.Flatten(), mt.Dense()), data, epochs=2)


@pytest.mark.parametrize("horizon", [1, 4])
def test_windows_precede_their_targets_and_splits_share_no_target(horizon):
    data = TimeSeriesDataset(TABLE, "load", window=5, horizon=horizon)
    assert_array_equal(data.train.x[3], VALUES[3:8])
    assert_array_equal(np.ravel(data.train.y[3]), VALUES[8 : 8 + horizon, 0])
    for dataset in [data, *data.create_folds(3), data.move_to_training(data.validation.rows[:2])]:
        for earlier, later in (dataset.train, dataset.validation), (dataset.validation, dataset.test):
            assert earlier.rows.max() + horizon == later.rows.min()
    for dataset in [data, *data.create_folds(3)]:
        assert_allclose(dataset.inputs.scaler.mean.ravel(), VALUES[: len(dataset.train) + 4].mean(axis=0))


def test_input_types_give_the_same_samples(tmp_path):
    TABLE.assign(date=TABLE["date"].dt.strftime("%d/%m/%Y"))[::-1].to_csv(tmp_path / "load.csv", index=False)
    expected = TimeSeriesDataset(VALUES, 0, window=5)
    for table in TABLE.sample(frac=1, random_state=0), TABLE.set_index("date")[::-1], tmp_path / "load.csv":
        data = TimeSeriesDataset(table, "load", window=5)
        assert_allclose(data.test.x, expected.test.x)
        assert data.times[-1] == pd.Timestamp("2024-04-29")
    assert_array_equal(TimeSeriesDataset(TABLE["load"], window=5).test.y, expected.test.y)


@pytest.mark.parametrize("frequency", ["h", "D", "B", "W", "MS", "ME", "QS", "YE"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_future_times_continue_the_calendar(frequency, zone):
    times = pd.date_range("2024-03-28", periods=123, freq=frequency, tz=zone)
    data = TimeSeriesDataset(pd.Series(VALUES[:, 0], times[:120]), window=5)
    assert data.get_future_times(3).tolist() == times[120:].tolist()


def test_gaps_and_missing_targets_exclude_windows():
    table = TABLE.drop(index=30)
    assert 27 in TimeSeriesDataset(table, "load", window=5, gaps="ignore").train.rows
    table.loc[10, "load"] = np.nan
    data = TimeSeriesDataset(table, "load", window=5, gaps="exclude")
    assert sorted(set(range(40)) - set(data.train.rows)) == [5, 25, 26, 27, 28, 29]
    assert data.filled == {"load": 1}
    assert data.predict_naive(data.train)[5, 0] == VALUES[9, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(index=30), "gaps="),
        (pd.concat([TABLE, TABLE[:1]]), "more than once"),
        (TABLE.assign(date=TABLE["date"].shift()), "timestamp is missing"),
        (TABLE.assign(end=TABLE["date"]), "time="),
        (TABLE.assign(sky=["clear", "cloudy"] * 60), "categorical"),
        (TABLE.assign(wind=np.inf), "infinite"),
        (TABLE[:5], "too few"),
    ],
)
def test_invalid_tables_are_rejected(table, message):
    with pytest.raises(ValueError, match=message):
        TimeSeriesDataset(table, "load", window=5)


def test_windows_are_not_copied():
    series = np.random.default_rng(0).normal(size=20_000)
    tracemalloc.start()
    repr(TimeSeriesDataset(series, window=1000, horizon=2))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < series.nbytes * 1000 / 20


def test_naive_baseline_repeats_the_last_value():
    data = TimeSeriesDataset(TABLE, "load", window=5, horizon=3)
    expected = np.abs(data.test.y - data.test.x[:, -1, :1]).mean()
    assert compute_baselines(data).set_index("baseline").loc["naive forecast", "test_mae"] == pytest.approx(expected)


@pytest.mark.slow
def test_forecast_feeds_back_its_predictions(tmp_path):
    data = TimeSeriesDataset(TABLE, ["wind", "load"], window=5)
    train_linear_model(data).save(tmp_path / "run.safetensors")
    run = mt.load(tmp_path / "run.safetensors", data=data)
    forecast = run.forecast(steps=2)
    first = run.predict(VALUES[None, -5:])[0]
    second = run.predict(np.vstack([VALUES[-4:], first[::-1]])[None])[0]
    assert_allclose(forecast[["wind", "load"]], [first, second])
    assert forecast.index[0] == pd.Timestamp("2024-04-30")
    with pytest.raises(ValueError, match="same order"):
        run.forecast(data=TimeSeriesDataset(TABLE[["wind", "load"]], ["wind", "load"], window=5))
    with pytest.raises(ValueError, match="future of 'wind'"):
        train_linear_model(TimeSeriesDataset(TABLE, "load", window=5)).forecast(steps=2)


@pytest.mark.slow
def test_forecast_plot_aligns_predictions_with_their_timestamps():
    from matplotlib.figure import Figure

    data = TimeSeriesDataset(TABLE, "load", window=5, horizon=3)
    run = train_linear_model(data)
    actual, naive, model = run.plot_forecast(step=3, ax=Figure().subplots()).lines
    assert pd.Timestamp(actual.get_xdata()[-1]) == TABLE["date"].iloc[-1]
    assert_allclose(actual.get_ydata(), data.test.y[:, 2])
    assert_allclose(naive.get_ydata(), data.test.x[:, -1, 0])
    assert_allclose(model.get_ydata(), run.predict(data.test.x)[:, 2], atol=1e-5)


@pytest.mark.parametrize("horizon", [1, 2])
def test_forecast_uses_the_median_of_several_quantiles(horizon):
    data = TimeSeriesDataset(TABLE, ["load", "wind"], window=5, horizon=horizon)
    run = mt.train(mt.mlp(), data, loss=mt.Quantile([0.1, 0.5, 0.9]), epochs=1)
    expected = run.predict(data.last_window)[0, :, 1].reshape(horizon, 2)
    forecast = run.forecast(steps=5)
    assert forecast.shape == (5, 2)
    assert_allclose(forecast[:horizon], expected)
