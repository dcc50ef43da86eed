import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, assert_same_weights
from hypothesis import given
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.data.bundled import DATASET_NAMES

RNG = np.random.RandomState(0)
X = RNG.standard_normal((120, 3))
Y = X @ [1.0, -2.0, 0.5]


def train_briefly(data, **settings):
    return mt.train(mt.mlp(8), data, **{"epochs": 3} | settings)


@pytest.mark.parametrize("name", [name for name in DATASET_NAMES if name != "sonnets"])
def test_every_bundled_dataset_has_a_card_and_can_be_learned(name):
    data = mt.load_dataset(name)
    metrics = mt.train(mt.mlp(32, 32), data, lr=0.005, epochs=max(4, 40_000 // len(data.train))).evaluate()
    assert data.card.startswith("# ")
    assert metrics.get("accuracy", metrics.get("r2")) > 0.7


def test_boston_is_as_published_and_excludes_b(boston):
    y = np.concatenate([boston.train.y, boston.validation.y, boston.test.y])
    assert y.mean() == pytest.approx(22.532806)
    assert (y == 50).sum() == 16
    assert "B" not in boston.train.x
    assert "B" in mt.load_dataset("boston", include_b=True).train.x


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(0, 1000))
def test_splits_partition_sorted_samples_in_proportion(sizes, seed):
    sizes = [20, *sizes]
    y = np.repeat(np.arange(len(sizes)), sizes)
    data = mt.Dataset(np.arange(len(y)), y, task="classification", seed=seed)
    splits = [data.train, data.validation, data.test]
    assert sorted(np.concatenate([split.x[:, 0] for split in splits])) == list(range(len(y)))
    assert set(data.train.y) == set(y)
    assert np.abs(np.bincount(data.test.y, minlength=len(sizes)) - 0.2 * np.array(sizes)).max() <= 2.5


def test_the_split_is_the_same_in_every_release(boston, iris):
    assert boston.test.rows[:4].tolist() == [423, 225, 348, 196]
    assert iris.test.rows[:4].tolist() == [87, 85, 71, 54]


def test_flat_and_column_targets_give_the_same_run():
    assert_same_run(train_briefly(mt.Dataset(X, Y)), train_briefly(mt.Dataset(X, Y[:, None])))
    assert train_briefly(mt.Dataset(X, np.c_[Y, -Y])).predict(X[:5]).shape == (5, 2)


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [1, 2], [3, 70], [-1, 1], [0.0, 1.0], [[1, 0], [0, 1]]], ids=str
)
def test_predictions_have_the_original_labels(labels):
    y = np.array(labels)[(Y > 0).astype(int)]
    predicted = train_briefly(mt.Dataset(X, y), lr=0.05, epochs=20).predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.9


def test_the_task_is_inferred_or_requested():
    assert mt.Dataset(X, np.arange(120) % 20).task == "classification"
    assert mt.Dataset(X, np.arange(120) * 3).task == "regression"
    assert mt.Dataset(X, np.arange(120) % 3, task="regression").task == "regression"
    with pytest.raises(ValueError, match="task="):
        mt.Dataset(X, np.arange(120) % 24)


def test_columns_are_matched_by_name(boston):
    run = train_briefly(boston)
    x = boston.test.x
    np.testing.assert_array_equal(run.predict(x.iloc[:, ::-1].assign(extra="text")), run.predict(x))
    np.testing.assert_array_equal(run.predict(x.to_numpy()), run.predict(x))
    for single_sample in x.iloc[0], x.iloc[0].to_dict(), x.iloc[0].tolist():
        np.testing.assert_allclose(run.predict(single_sample), run.predict(x)[:1], rtol=1e-5)
    with pytest.raises(ValueError, match="lacks the column 'RM'"):
        run.predict(x.drop(columns="RM"))
    with pytest.raises(ValueError, match=r"\(samples, 12\); got \(102, 5\)"):
        run.predict(x.to_numpy()[:, :5])


def test_missing_values_and_unseen_categories_are_imputed_and_reported():
    frame = pd.DataFrame({"a": X[:, 0], "same": 7.0, "town": np.where(X[:, 1] > 0, "east", "west"), "y": Y})
    frame.loc[:4, "a"] = np.nan
    frame.loc[118:, "y"] = np.nan
    data = mt.Dataset(frame.drop(columns="y"), frame["y"])
    assert "5 in 'a'" in repr(data)
    assert "2 rows without a target" in repr(data)
    run = train_briefly(data)
    with pytest.warns(UserWarning, match="1 in 'a' with the training mean; 1 in 'town'"):
        prediction = run.predict({"a": [np.nan], "same": [1e9], "town": ["north"]})
    with pytest.warns(UserWarning, match="1 in 'town'"):
        assert prediction == pytest.approx(run.predict({"a": [data.train.x["a"].mean()], "same": [7], "town": [None]}))


@pytest.mark.parametrize("column", [np.r_[1e-9, np.zeros(119)], 5 + 1e-10 * RNG.standard_normal(120)])
def test_a_nearly_constant_column_gives_bounded_predictions(column):
    run = train_briefly(mt.Dataset(np.c_[X, column], Y, test=0, validation=0))
    assert np.abs(run.predict(np.c_[X, column + 100])).max() < 20


def test_large_offsets_lose_no_precision():
    assert_same_run(
        train_briefly(mt.Dataset(X, Y, test=0, validation=0)),
        train_briefly(mt.Dataset(X + 1e9, Y + 1e9, test=0, validation=0)),
        1e-4,
    )


def test_images_scale_per_channel():
    images = (RNG.rand(50, 2, 4, 4) * np.reshape([10, 250], (2, 1, 1))).astype(np.uint8)
    data = mt.Dataset(images, np.arange(50) % 2)
    np.testing.assert_allclose(data.inputs.scaler.mean.ravel(), data.train.x.mean(axis=(0, 2, 3)))
    np.testing.assert_allclose(data.inputs.scaler.scale.ravel(), data.train.x.std(axis=(0, 2, 3)))


def test_held_out_samples_change_neither_the_scaler_nor_the_weights():
    data = mt.Dataset(X, Y)
    held_out = np.r_[data.test.rows, data.validation.rows]
    x = X.copy()
    y = Y.copy()
    x[held_out] = 1e3
    y[held_out] = -50.5
    assert_same_weights(train_briefly(data), train_briefly(mt.Dataset(x, y)))


def test_a_dataset_copies_its_input():
    x = X.copy()
    data = mt.Dataset(x, Y)
    x[:] = 0
    assert_same_run(train_briefly(data), train_briefly(mt.Dataset(X, Y)))


def format_test_id(value):
    if isinstance(value, str):
        return value
    return ""


@pytest.mark.parametrize(
    ("x", "y", "kwargs", "message"),
    [
        (X[:0], Y[:0], {}, "x is empty"),
        (X, Y[:7], {}, r"\(120, 3\) and y \(7,\)"),
        (X, Y.reshape(120, 1, 1), {}, r"\(120, 1, 1\)"),
        (np.where(X[5, 1] == X, np.inf, X), Y, {}, "infinite value in row 5, column '1'"),
        (X, np.r_[Y[:9], -np.inf, Y[10:]], {}, "infinite value in row 9"),
        (X, Y * np.nan, {}, "Every value of y is missing"),
        (X, Y, {"test": 0.6, "validation": 0.4}, "none of the 120 samples"),
        (X, Y, {"test": 20}, "below 1"),
        (X, Y, {"task": "classify"}, "Did you mean 'classification'"),
        (X, ["a", "b"] * 60, {"task": "regression"}, "needs numbers"),
        (X, ["a"] * 120, {}, "two or more"),
        ([[1, 2], [3]], [0, 1], {}, "differ in length"),
        (pd.DataFrame(X, columns=list("aab")), Y, {}, "More than one column is named 'a'"),
    ],
    ids=format_test_id,
)
def test_invalid_data_raises_an_error_that_names_the_cause(x, y, kwargs, message):
    with pytest.raises(ValueError, match=message):
        mt.Dataset(x, y, **kwargs)
