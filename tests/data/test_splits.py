"""Ordered, grouped and explicit splits, and the detection of sliding windows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import mltoolkit as mt
from mltoolkit.data.groups import merge_groups
from mltoolkit.experiments.auto_train import _create_folds

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 3))
Y = X.sum(axis=1)
SERIES = RNG.normal(size=(400, 2)).cumsum(axis=0)
WINDOWS = sliding_window_view(SERIES, 12, axis=0)  # (N, F, T)


def get_rows(data):
    return [data.train.rows, data.validation.rows, data.test.rows]


def assert_disjoint_groups(data, groups):
    for first, second in itertools.combinations(get_rows(data), 2):
        assert not set(groups[first]) & set(groups[second])


def test_ordered_split_keeps_the_given_order():
    data = mt.Dataset(X, Y, split="ordered")
    assert [len(rows) for rows in get_rows(data)] == [65, 15, 20]
    assert_array_equal(np.concatenate(get_rows(data)), np.arange(100))


def test_ordered_folds_never_train_on_the_future():
    data = mt.Dataset(X, Y, split="ordered")
    assert [fold.test.rows[0] for fold in data.create_folds(4)] == [20, 40, 60, 80]
    for fold in data.create_folds(4) + _create_folds(data, seed=0):
        assert_array_equal(np.concatenate(get_rows(fold)), np.arange(fold.test.rows[-1] + 1))


@pytest.mark.slow
def test_ordered_folds_equal_scikit_learn():
    model_selection = pytest.importorskip("sklearn.model_selection")
    folds = mt.Dataset(X, Y, split="ordered", validation=0).create_folds(6)
    for fold, (train, test) in zip(folds, model_selection.TimeSeriesSplit(6).split(X), strict=True):
        assert_array_equal(fold.train.rows, train)
        assert_array_equal(fold.test.rows, test)


@pytest.mark.parametrize("split", [None, "ordered"])
def test_no_group_spans_two_splits_or_folds(split):
    groups = np.sort(np.random.default_rng(1).integers(30, size=100))
    data = mt.Dataset(X, Y, groups=groups, split=split)
    assert sum(map(len, get_rows(data))) == 100
    auto_folds = _create_folds(data, seed=0)
    assert len(auto_folds) == 4
    for dataset in [data, *data.create_folds(3), *auto_folds, data.move_to_training(data.validation.rows[:1])]:
        assert_disjoint_groups(dataset, groups)


def test_group_column_is_not_a_feature(tmp_path):
    table = pd.DataFrame({"site": np.arange(100) % 20, "dose": X[:, 0], "response": Y})
    table.to_csv(tmp_path / "visits.csv", index=False)
    data = mt.read_table(tmp_path / "visits.csv", "response", groups="Site")
    assert data.inputs.columns == ["dose"]
    assert_disjoint_groups(data, table["site"].to_numpy())
    assert mt.train(mt.mlp(2), data, epochs=1).predict(tmp_path / "visits.csv").shape == (100,)


def test_merge_groups_finds_connected_components():
    assert_array_equal(merge_groups(np.array([0, 1, 1, 2, 2, 3]), np.array([7, 5, 6, 6, 7, 8])), [0, 0, 0, 0, 0, 5])


def test_moving_an_ordered_sample_moves_all_earlier_samples():
    data = mt.Dataset(X, Y, split="ordered").move_to_training(np.array([70]))
    assert_array_equal(data.train.rows, np.arange(71))


def test_explicit_validation_samples_are_held_out():
    data = mt.Dataset(X[:70], Y[:70], validation=(X[60:90], Y[60:90]), test=(X[90:], Y[90:]))
    assert_array_equal(data.validation.x, X[60:90])
    assert_array_equal(data.test.y, Y[90:])
    assert_array_equal(np.sort(data.train.rows), np.arange(60))
    np.testing.assert_allclose(data.inputs.scaler.mean, X[:60].mean(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "split"),
        ({"groups": "site"}, "x is an array"),
        ({"groups": [1, 2]}, "one id for each"),
        ({"groups": ["a"] * 99 + [None]}, "missing"),
        ({"groups": np.zeros(100)}, "groups to train on"),
        ({"groups": np.arange(100) % 5, "split": "ordered"}, "share no group"),
        ({"validation": (X, Y)}, "has a copy in validation"),
        ({"validation": (X[:, :2], Y)}, "validation=.* same columns"),
    ],
)
def test_invalid_split_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        mt.Dataset(X, Y, **options)


@pytest.mark.parametrize(
    "x",
    [
        WINDOWS[:, 0],
        WINDOWS[:20, 0],
        WINDOWS[::5, 0],
        WINDOWS,
        WINDOWS.mT,
        WINDOWS[:, 0].round(),
        np.concatenate([WINDOWS[start : start + 10, 0] for start in range(0, 380, 30)]),
        pd.DataFrame({f"lag{lag}": pd.Series(SERIES[:, 0]).shift(lag) for lag in (2, 1, 3)}).assign(z=SERIES[:, 1]),
    ],
)
def test_sliding_windows_require_an_explicit_split(x):
    y = np.random.default_rng(0).normal(size=len(x))
    with pytest.raises(ValueError, match='split="ordered"'):
        mt.Dataset(x, y)
    with pytest.raises(ValueError, match='split="ordered"'):
        mt.Dataset(x, y, validation=0, test=0).create_folds(2)
    assert len(mt.Dataset(x, y, split="random").test)


@pytest.mark.parametrize(
    "x",
    [
        np.ones((200, 8)),
        np.eye(200),
        np.eye(7)[np.arange(200) % 7],
        RNG.poisson(0.05, (200, 300)),
        RNG.integers(3, size=(20, 2000)),
        np.sort(RNG.integers(5, size=(200, 6)), axis=0),
        np.arange(200)[:, None] + np.arange(4),
        np.array(list(itertools.product(range(3), repeat=5))),
        WINDOWS[::12, 0],
    ],
)
def test_ordinary_samples_are_not_windows(x):
    assert len(mt.Dataset(x, np.random.default_rng(0).normal(size=len(x))).test)


def test_unshuffled_training_replays_the_given_order(tmp_path):
    data = mt.Dataset(X, Y, validation=0, test=0)
    settings = {"batch_size": 10, "shuffle": False}
    trainer = mt.Trainer(mt.mlp(4), data, batch_size=10)
    for start in list(range(0, 100, 10)) * 2:
        trainer.step(X[start : start + 10], Y[start : start + 10])
    mt.train(mt.mlp(4), data, epochs=1, **settings).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), data, epochs=2)
    np.testing.assert_allclose(resumed.predict(X), trainer.model.predict(X), atol=1e-5)
