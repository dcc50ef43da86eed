"""Target and weight columns in validation=(x, y), test=(x, y) and evaluate(x, y)."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mltoolkit as mt

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
VALUES = pd.DataFrame({"low": X["a"] - 100, "high": X["b"] + 100})
TARGETS = {"regression": VALUES, "one_hot": pd.get_dummies(X["a"] > 0), "multilabel": X.add_prefix("is_") > 0}


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_target_columns_are_matched_by_name(y):
    reversed_y = y.iloc[:, ::-1]
    data = mt.Dataset(X[:60], y[:60], test=(X[60:], reversed_y[60:]))
    assert_array_equal(data.test.y, y[60:])
    run = mt.train(mt.mlp(4), data, epochs=1)
    assert run.evaluate(X, reversed_y) == run.evaluate(X, y)


def test_a_target_name_at_another_index_is_refused():
    with pytest.raises(ValueError, match="but the targets are 'low', 'high'"):
        mt.Dataset(X[:60], VALUES[:60], test=(X[60:], VALUES[60:].set_axis(["high", "other"], axis=1)))


def test_the_weight_column_weights_explicit_validation_samples():
    x = X.assign(weight=np.arange(80) % 2)
    y = VALUES["low"]
    data = mt.Dataset(x[:60], y[:60], validation=(x[60:], y[60:]), sample_weight="weight")
    run = mt.train(mt.mlp(4), data, epochs=1)
    expected = run.evaluate(X[61::2], y[61::2])["loss"]
    assert run.history["val_loss"].iloc[-1] == pytest.approx(expected, rel=1e-5)


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match=r"validation must be a fraction or a pair \(x, y\); got 3 items"):
        mt.Dataset(X[:60], VALUES[:60], validation=(X[60:], VALUES[60:], np.ones(20)))
    with pytest.raises(ValueError, match="x and sample_weight have the same index labels"):
        mt.Dataset(X, VALUES, sample_weight=X["a"].abs()[::-1])
