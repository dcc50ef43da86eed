"""A layer with only ``forward`` trains as its hand-written counterpart does."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import Scale

import mltoolkit as mt


class AutomaticDense(mt.Layer):
    def __init__(self, units):
        self.units = units

    def build(self, shape, rng):
        dense = mt.Dense(self.units)
        dense.build(shape, rng)
        self.add_param("weight", dense.weight)
        self.add_param("bias", dense.bias)

    def forward(self, x):
        return x @ self.weight + self.bias


class RecurrentBlock(mt.Layer):
    """It calls sublayers repeatedly, reads their weights, and has an aliased parameter, a buffer and noise."""

    def build(self, shape, rng):
        self.cell = mt.Sequential(AutomaticDense(shape[0]), mt.Tanh())
        self.dense = mt.Dense(shape[0])
        self.add_param("gain", np.ones(shape))
        self.gains = [self.gain]
        self.add_statistic("mean", np.zeros(shape))

    def forward(self, x):
        if self.training:
            self.mean += 0.1 * (x.mean(axis=0) - self.mean)
            x = x * self.noise.uniform(x.shape)
        for _ in range(2):
            x = self.dense(self.cell(x)) * self.gains[0]
        return x @ self.dense.weight.T


class ScaledConv(mt.Conv2d):
    def forward(self, x):
        return 2 * np.tanh(super().forward(x))


class ReLU6(mt.ReLU):
    def forward(self, x):
        super().forward(6 * x)
        return np.minimum(self.y, 6)


class SquaredScale(Scale):
    def forward(self, x):
        return super().forward(x) ** 2


class OnlyInputGrad(AutomaticDense):
    def input_grad(self, dy):
        return dy @ self.weight.T


class OnlyParamGrads(mt.Layer):
    build = Scale.build
    forward = Scale.forward
    param_grads = Scale.param_grads


class Gate(mt.Layer):
    has_multiple_inputs = True

    def forward(self, x):
        return x[0] * np.tanh(x[1])


class HandwrittenBlock(mt.Layer):
    def __init__(self):
        self.child = AutomaticDense(3)

    def forward(self, x):
        return self.child(x)

    def input_grad(self, dy):
        return self.child.input_grad(dy)


def create_graph():
    inputs = mt.Input()
    shared = AutomaticDense(4)
    return mt.Graph(inputs, Gate()(shared(inputs), shared(mt.Tanh()(inputs))))


@pytest.mark.parametrize(
    "layer",
    [RecurrentBlock(), ReLU6(), SquaredScale(), OnlyInputGrad(3), OnlyParamGrads(), HandwrittenBlock(), create_graph()],
    ids=lambda layer: type(layer).__name__,
)
def test_gradients_match_finite_differences_and_are_reported_as_automatic(layer):
    report = mt.check_gradients(layer)
    assert report and "automatic" in repr(report), report
    assert not mt.check_gradients(layer, allow_automatic=False)


def test_subclass_of_a_built_in_layer_does_not_inherit_its_gradient():
    assert mt.check_gradients(ScaledConv(2, 3), (1, 4, 4))


SETTINGS = [{}, {"dtype": "float16"}, {"skip": mt.SkipUpdates()}, {"train_only": "bias"}, {"swap": mt.Swap("9KB")}]


@pytest.mark.parametrize("settings", SETTINGS)
def test_forward_only_dense_trains_like_the_built_in(boston, settings):
    predictions = []
    for cls in mt.Dense, AutomaticDense:
        model = mt.Sequential(cls(6), mt.Tanh(), cls(5), mt.Dense())
        predictions.append(mt.train(model, boston, epochs=2, **settings).predict(boston.test.x))
    np.testing.assert_allclose(*predictions, rtol=1e-3)


@pytest.mark.parametrize("settings", SETTINGS)
def test_resumed_run_is_bitwise_equal(boston, tmp_path, settings):
    model = mt.Sequential(mt.Dense(4), RecurrentBlock(), mt.Dense())
    mt.train(model, boston, epochs=1, **settings).save(tmp_path / "run")
    loaded = mt.load(tmp_path / "run", classes=[RecurrentBlock], swap=settings.get("swap"))
    expected = mt.train(model, boston, epochs=2, **settings)
    actual = mt.resume(loaded, boston, epochs=2)
    np.testing.assert_array_equal(actual.predict(boston.test.x), expected.predict(boston.test.x))
    assert np.any(expected.model.weights()["recurrentblock1.mean"]) == ("train_only" not in settings)


def test_unsupported_function_is_an_error_only_where_a_gradient_is_needed(iris):
    class Spectrum(mt.Layer):
        def forward(self, x):
            return np.abs(np.fft.rfft(x))

    mt.train(mt.Sequential(Spectrum(), mt.Dense()), iris, epochs=1)
    with pytest.raises(TypeError, match=r"Spectrum\.forward: np\.fft\.rfft"):
        mt.train(mt.Sequential(mt.Dense(4), Spectrum(), mt.Dense()), iris, epochs=1)


def test_report_names_contract_violations():
    class ChangesX(Scale):
        input_grad = Scale.input_grad
        param_grads = Scale.param_grads

        def forward(self, x):
            x *= self.gain
            return x

    class ChangesDy(Scale):
        def input_grad(self, dy):
            dy *= self.gain
            return dy

    class Accumulates(Scale):
        def param_grads(self, dy):
            self.grads["gain"] += (dy * self.x).sum(axis=0)

    class ReturnsNone(Scale):
        def input_grad(self, dy):
            pass

    for layer, message in [
        (ChangesX(), "forward changes x in place"),
        (ChangesDy(), "input_grad changes dy in place"),
        (Accumulates(), "accumulates the gradient of 'gain'"),
        (ReturnsNone(), "input_grad returned None"),
    ]:
        report = mt.check_gradients(layer)
        assert not report and message in repr(report)


def test_parameter_reference_that_would_not_follow_training_is_rejected():
    class HoldsReference(AutomaticDense):
        def build(self, shape, rng):
            super().build(shape, rng)
            self.reference = self.create_reference(self.bias)

    for create_reference in np.transpose, lambda bias: SimpleNamespace(bias=bias):
        layer = HoldsReference(2)
        layer.create_reference = create_reference
        with pytest.raises(ValueError, match="'reference' holds a view of 'bias'"):
            mt.check_gradients(layer)


def test_forward_without_return_is_named():
    class ReturnsNone(mt.Layer):
        def forward(self, x):
            np.tanh(x)

    with pytest.raises(ValueError, match="forward returned None"):
        mt.check_gradients(ReturnsNone())
