"""Task inference, target scaling, and the checks on targets and weights."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.data.targets import infer_task

X = np.random.RandomState(0).standard_normal((400, 3))


def repeat_values(values, counts):
    return np.repeat(list(values), counts)


def create_network(*output_layers):
    return mt.Sequential(mt.Dense(16), mt.ReLU(), mt.Dense(), *output_layers)


class Softplus(mt.Layer):
    def forward(self, x):
        self.x = x
        return np.logaddexp(0, x)

    def input_grad(self, dy):
        return dy / (1 + np.exp(-self.x))


@pytest.mark.parametrize(
    ("y", "expected_task"),
    [
        (repeat_values([-1, 1], 50), "classification"),
        (repeat_values([200, 404, 500], [90, 8, 2]), "classification"),
        (repeat_values(range(10), 30), "classification"),
        (repeat_values(range(1, 16), 24), "classification"),
        (repeat_values(range(3, 9), [10, 50, 680, 640, 200, 20]), "classification"),
        (repeat_values([1, 2, 3, 5, 6, 7], [70, 76, 17, 13, 9, 29]), "classification"),
        (np.arange(12) * 7, "regression"),
        (np.random.RandomState(0).poisson(40, 2000), "regression"),
        (np.random.RandomState(0).geometric(0.1, 2000), "regression"),
        (np.random.RandomState(0).randint(18, 80, 2000), "regression"),
    ],
)
def test_unambiguous_integer_targets(y, expected_task):
    assert infer_task(y)[0] == expected_task


@pytest.mark.parametrize("seed", range(5))
def test_ambiguous_integer_targets_require_task(seed):
    rng = np.random.RandomState(seed)
    grades = rng.normal(12, 2.5, 600).round().clip(0, 20)
    prices = rng.choice(np.arange(100, 1100, 50), 600)
    ids = [rng.randint(1, 27, 600), np.arange(600) % 26 + 101, rng.choice(np.delete(np.arange(25), 9), 600)]
    for y in [grades, prices, rng.poisson(1, 600), rng.poisson(4, 600), *ids]:
        with pytest.raises(ValueError, match="task="):
            infer_task(y)


@pytest.mark.parametrize("y", [X[:, 0], (X[:, 0] > 0).astype(int), np.where(X[:, 0] > 0, "a", "b")])
def test_masked_targets_are_missing(y):
    mask = np.arange(len(y)) % 10 == 0
    data = mt.Dataset(X, np.ma.array(y, mask=mask), validation=0, test=0)
    np.testing.assert_array_equal(np.sort(data.train.rows), np.flatnonzero(~mask))
    np.testing.assert_array_equal(data.train.y, y[data.train.rows])


@pytest.mark.parametrize(
    ("activation", "y", "minimum"),
    [
        (mt.Sigmoid(), 1 / (1 + np.exp(-2 * X[:, 0])), 0),
        (mt.Tanh(), np.tanh(X[:, 0] + 1), -1),
        (mt.ReLU(), 3e5 + 1e4 * X[:, 0], 0),
        (mt.ReLU(), 50 * np.maximum(X[:, 0] + 1, 0), 0),
        (mt.LeakyReLU(), 30 + 5 * X[:, 0], -np.inf),
        (mt.GELU(), 3e5 + 5e4 * X[:, 0], -np.inf),
        (Softplus(), 30 + 5 * X[:, 0], 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_output_activation_acts_in_target_units(activation, y, minimum):
    run = mt.train(create_network(activation), mt.Dataset(X, y), lr=0.01, epochs=25)
    assert run.evaluate()["r2"] > 0.97
    assert run.predict(20 * X).min() >= minimum


def test_output_activation_keeps_its_head_after_saving(tmp_path):
    data = mt.Dataset(X, 300 + X[:, 0])
    run = mt.train(create_network(mt.ReLU()), data, epochs=2)
    run.save(tmp_path / "run.safetensors")
    tuned = mt.train(mt.load(tmp_path / "run.safetensors").model, data, epochs=0)
    np.testing.assert_array_equal(tuned.predict(X), run.predict(X))


@pytest.mark.parametrize("activation", [mt.Sigmoid(), mt.Tanh(), mt.ReLU(), mt.SiLU(), Softplus()], ids=repr)
def test_targets_outside_the_activation_range_are_rejected(activation):
    with pytest.raises(ValueError, match=type(activation).__name__):
        mt.train(create_network(activation), mt.Dataset(X, 5 * X[:, 0]))


def test_affine_output_layers_keep_standardization():
    data = mt.Dataset(X, 300 + X[:, 0])
    assert mt.train(create_network(mt.Dropout(0.1), mt.Flatten()), data, epochs=0).model.targets is data.targets


@pytest.mark.parametrize("y", [X[:, 0], X[:, 0] > 0])
def test_softmax_over_one_unit_is_rejected(y):
    with pytest.raises(ValueError, match="Softmax over one unit"):
        mt.train(mt.Sequential(mt.Dense(1), mt.Softmax()), mt.Dataset(X, y))


@pytest.mark.parametrize("outlier", [123456, -4e7])
def test_extreme_target_requires_a_robust_loss_or_na_values(outlier):
    expected = 50 + 10 * X[:, 0]
    y = expected.copy()
    y[3] = outlier
    data = mt.Dataset(X, y, validation=0, test=0)
    with pytest.raises(ValueError, match=f"extreme value {outlier:.0f}"):
        mt.train(mt.mlp(), data)
    robust = mt.train(mt.mlp(), data, loss=mt.Huber(), lr=0.02, epochs=20)
    dropped = mt.train(mt.mlp(), mt.Dataset(X, y, na_values={"y": [outlier]}), lr=0.02, epochs=20)
    for run in robust, dropped:
        assert np.abs(run.predict(X) - expected).mean() < 0.5


def test_heavy_tailed_and_zero_inflated_targets_are_not_outliers():
    for y in np.exp(2 * X[:, 0]), np.where(X[:, 0] > 2.3, X[:, 0], 0):
        data = mt.Dataset(X, y)
        assert mt.train(mt.mlp(), data, epochs=0).model.targets is data.targets


def test_with_weights_checks_names_and_shapes():
    model = mt.train(mt.mlp(4), mt.Dataset(X, X[:, 0]), epochs=0).model
    weights = model.weights()
    with pytest.raises(ValueError, match=r"dense1\.bias.*\(4,\).*\(1,\)"):
        model.with_weights(weights | {"dense1.bias": np.zeros(1)})
    with pytest.raises(ValueError, match=r"unknown name 'dense9\.bias'"):
        model.with_weights(weights | {"dense9.bias": np.zeros(1)})
    del weights["dense2.bias"]
    with pytest.raises(ValueError, match=r"lacks 'dense2\.bias'"):
        model.with_weights(weights)
