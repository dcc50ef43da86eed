import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.nn.initializers import Normal, Orthogonal, initialize_weights


def draw_small_uniform(shape, rng):
    return rng.uniform(0.1, 0.2, shape)


@pytest.mark.parametrize(
    ("init", "expected_std"), [("lecun", 0.05), ("normal", 0.01), (Normal(0.3), 0.3), ("zeros", 0)], ids=repr
)
def test_standard_deviation(init, expected_std):
    weights = initialize_weights(init, (400, 100), 400, 100, np.random.RandomState(0))
    assert np.sqrt(np.mean(weights**2)) == pytest.approx(expected_std, rel=0.02)


@pytest.mark.parametrize("shape", [(8, 3), (3, 8), (5, 5), (3, 3, 2, 4)])
def test_orthogonal_singular_values_equal_gain(shape):
    weights = initialize_weights(Orthogonal(2), shape, 1, 1, np.random.RandomState(0))
    np.testing.assert_allclose(np.linalg.svd(weights.reshape(-1, shape[-1]), compute_uv=False), 2)


@pytest.mark.parametrize("factory", [mt.mlp, mt.cnn])
def test_function_initializes_every_weight(factory, digits):
    weights = mt.train(factory(4, init=draw_small_uniform), digits, epochs=0).model.weights()
    values = np.concatenate([tensor.ravel() for name, tensor in weights.items() if name.endswith("weight")])
    assert 0.1 <= values.min() < values.max() <= 0.2


@pytest.mark.parametrize("init", [draw_small_uniform, Normal(0.1), Orthogonal(2), "orthogonal"], ids=lambda _: "")
def test_saved_run_resumes_bitwise(init, iris, tmp_path):
    model = mt.Sequential(mt.Dense(4, init=init, bias=False), mt.Dense())
    mt.train(model, iris, epochs=1).save(tmp_path / "run.mlt")
    resumed = mt.resume(mt.load(tmp_path / "run.mlt"), iris, epochs=2)
    np.testing.assert_equal(resumed.model.weights(), mt.train(model, iris, epochs=2).model.weights())


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda shape, rng: np.zeros(2), r"shaped \(4, 3\)"), (lambda shape, rng: np.full(shape, np.nan), "NaN")],
)
def test_invalid_function_result_is_rejected(function, message, iris):
    with pytest.raises(ValueError, match=message):
        mt.train(mt.mlp(init=function), iris, epochs=0)


@pytest.mark.parametrize("init", [draw_small_uniform, "orthogonal"])
def test_swap_rejects_initializer_that_is_not_elementwise(init, iris):
    with pytest.raises(ValueError, match="cannot be combined with swap"):
        mt.train(mt.mlp(4, init=init), iris, epochs=1, swap=mt.Swap("1MB"))


def test_swap_draws_the_same_normal_weights(iris):
    model = mt.Sequential(mt.Dense(4, init=Normal(0.2), bias=False), mt.Dense(init="lecun"))
    expected = mt.train(model, iris, epochs=1, dtype="float64").model.weights()
    actual = mt.train(model, iris, epochs=1, dtype="float64", swap=mt.Swap("1MB")).model.weights()
    for name, tensor in expected.items():
        np.testing.assert_allclose(np.array(actual[name]), tensor, atol=1e-9)


@pytest.mark.parametrize("factory", [mt.mlp, mt.cnn])
@pytest.mark.parametrize(("name", "expected_class"), [("tanh", mt.Tanh), ("leaky_relu", mt.LeakyReLU)])
def test_activation_name(factory, name, expected_class):
    assert expected_class in map(type, factory(4, activation=name).get_leaf_layers())


def test_unknown_activation_name_lists_the_options():
    with pytest.raises(ValueError, match="Did you mean 'relu'"):
        mt.mlp(4, activation="rellu")
