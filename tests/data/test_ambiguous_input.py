"""Inputs that would give a plausible but wrong result without validation."""

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt

X = pd.DataFrame(np.random.RandomState(0).randn(200, 3), columns=["a", "b", "c"])
Y = (3 * X["a"] + X["b"]).rename("price")


def test_index_in_another_order_is_rejected():
    shuffled = Y.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="different orders"):
        mt.Dataset(X, shuffled)
    with pytest.raises(ValueError, match="different orders"):
        mt.train(mt.mlp(), mt.Dataset(X, Y), epochs=0).evaluate(X, shuffled)


def test_target_among_the_features_needs_an_explicit_role():
    with pytest.raises(ValueError, match="'price' is also a column"):
        mt.Dataset(X.assign(price=Y), Y)
    assert "price" not in mt.Dataset(X.assign(price=Y), Y, roles={"price": "ignore"}).train.x


def test_measurement_on_an_integer_grid_is_a_feature():
    data = mt.Dataset(X.assign(dose=range(200), row_num=range(200)), 2.0 * np.arange(200) + Y)
    assert list(data.train.x.columns) == ["a", "b", "c", "dose"]


def test_nullable_integers_may_start_with_missing_values():
    counts = pd.array([None] * 20 + [index % 9 for index in range(180)], dtype="Int64")
    assert mt.Dataset(X.assign(n=counts), Y).filled == {"n": 20}


def test_codes_match_after_losing_their_leading_zeros():
    codes = np.resize(["02139", "10001", "94110"], 200)
    run = mt.train(mt.mlp(4), mt.Dataset(X.assign(zip=codes), Y), epochs=1)
    np.testing.assert_array_equal(run.predict(X.assign(zip=codes.astype(int))), run.predict(X.assign(zip=codes)))


def test_relabeled_classes_get_a_new_head(digits):
    pretrained = mt.train(mt.mlp(16), digits, lr=0.01, epochs=5).model
    is_selected = np.isin(digits.test.y, [3, 7])
    data = mt.Dataset(digits.test.x[is_selected], (digits.test.y[is_selected] == 7).astype(int))
    assert mt.train(pretrained, data, train_last=1, epochs=1).model.classes.tolist() == [0, 1]


def test_convolution_requires_the_layout_of_long_sequences():
    x = np.random.RandomState(0).randn(30, 100, 12)
    with pytest.raises(ValueError, match='layout="NTF"'):
        mt.train(mt.Sequential(mt.Conv1d(2, 3), mt.GlobalAvgPool(), mt.Dense()), mt.Dataset(x, x[:, 0, 0]))


@pytest.mark.slow
def test_onnx_export_does_not_replace_a_saved_run(iris, tmp_path):
    run = mt.train(mt.mlp(), iris, epochs=1)
    run.save(tmp_path / "run")
    with pytest.raises(ValueError, match="holds a saved run"):
        mt.export_onnx(run, tmp_path / "run")
    assert mt.load(tmp_path / "run").epochs == 1
