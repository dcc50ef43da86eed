"""``na_values=`` and the detection of sentinels."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_weights

import mltoolkit as mt


@pytest.fixture
def rng():
    return np.random.RandomState(0)


@pytest.mark.parametrize("sentinel", [-200, -999, -9999, 9999, 99999, 999.9, -32768])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sentinel_is_rejected_until_declared(sentinel, dtype, rng):
    x = rng.uniform(0, 150, (200, 2)).astype(dtype)
    y = x[:, 0].copy()
    x[:6, 1] = sentinel
    with pytest.raises(ValueError, match=rf"Column '1' contains {sentinel},.*na_values="):
        mt.Dataset(x, y)
    assert mt.Dataset(x, y, na_values=sentinel).filled == {"1": 6}
    assert mt.Dataset(x, y, na_values=[]).filled == {}
    assert mt.Dataset(x, y, na_values={1: []}).filled == {}
    with pytest.raises(ValueError, match=rf"Column 'y' contains {sentinel},"):
        mt.Dataset(y, x[:, 1])
    assert len(mt.Dataset(y, x[:, 1], na_values={"y": sentinel}, validation=0, test=0).train) == 194


def test_error_lists_the_sentinels_of_every_undeclared_column(rng):
    x = pd.DataFrame({"rating": rng.randint(1, 6, 100), "age": rng.randint(18, 90, 100), "depth": rng.rand(100)})
    x.iloc[:4] = [[99, 999, -9999], [99, 999, -9999], [1, 998, 0], [1, 998, 0]]
    with pytest.raises(ValueError, match=r"na_values=\[99, 998, 999\]"):
        mt.Dataset(x.astype({"age": str}), rng.randn(100), na_values={"Depth": -9999})


def test_sentinel_in_sequences(rng):
    x = rng.randn(50, 8, 3)
    x[:5, 2, 1] = -9999
    with pytest.raises(ValueError, match="-9999"):
        mt.Dataset(x, rng.randn(50))
    assert np.isnan(mt.Dataset(x, rng.randn(50), na_values=-9999).encoded).sum() == 5


@pytest.mark.parametrize(
    "values", [[-1, 1], [-1, 0, 1, 2, 3], range(100), range(-200, 200, 5), [199, 299, 499, 999], [1, 2, 99]], ids=str
)
def test_real_values_are_not_sentinels(values, rng):
    column = np.tile(values, 20)
    data = mt.Dataset(np.c_[column, rng.randn(len(column))], column, task="regression")
    np.testing.assert_array_equal(data.encoded[:, 0], column)


@pytest.mark.filterwarnings("ignore:Filled missing")
@pytest.mark.parametrize("na_values", [(np.int64(-200), "absent"), {"Level": np.array([-200]), "site": "absent"}])
def test_na_values_equal_nan_in_training_and_after_loading(na_values, rng, tmp_path):
    x = pd.DataFrame({"level": rng.randint(0, 50, 100), "site": rng.choice(["north", "south", "absent"], 100)})
    x.loc[:9, "level"] = -200
    y = rng.randn(100)
    with_nan = x.mask(x.isin([-200, "absent"]))
    expected = mt.train(mt.mlp(4), mt.Dataset(with_nan, y), epochs=2)
    run = mt.train(mt.mlp(4), mt.Dataset(x, y, na_values=na_values), epochs=2)
    assert_same_weights(run, expected)
    assert x["level"].min() == -200
    run.save(tmp_path / "run.safetensors")
    x.to_csv(tmp_path / "new.csv", index=False)
    loaded = mt.load(tmp_path / "run.safetensors")
    for features in x, x.to_numpy(), x.rename(columns=str.upper), tmp_path / "new.csv":
        np.testing.assert_array_equal(loaded.predict(features), expected.predict(with_nan))


def test_mapping_applies_only_to_its_column_at_prediction_time(rng):
    x = rng.randint(1, 9, (60, 2))
    inputs = mt.Dataset(x, rng.randn(60), na_values={1: 0}).inputs
    np.testing.assert_array_equal(inputs.encode([[0, 0]]), [[0, np.nan]])


def test_integer_labels_keep_their_dtype(rng):
    data = mt.Dataset(rng.randn(90, 2), np.tile([0, 1, 9], 30), na_values=9)
    assert data.classes.tolist() == [0, 1]
    assert data.classes.dtype.kind == "i"


def test_invalid_na_values_are_rejected(rng):
    x = pd.DataFrame({"level": rng.randn(30)})
    with pytest.raises(ValueError, match="na_values names the column 'depth'"):
        mt.Dataset(x, rng.randn(30), na_values={"depth": 0})
    with pytest.raises(TypeError, match="na_values must be"):
        mt.Dataset(x, rng.randn(30), na_values=[None])
