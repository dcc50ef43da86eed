"""A value that ``forward`` reads indirectly has the right gradient, or raises an error."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.nn.attention import ScaledDotProductAttention


def train_layer(layer, data):
    return mt.train(mt.Sequential(mt.Dense(4), layer, mt.Dense()), data, epochs=1)


class CachingSquare(mt.Layer):
    def forward(self, x):
        self.doubled = 2 * x
        self.y = x**2
        return self.y


class SavedArrayReader(mt.Layer):
    def __init__(self, read_array):
        self.read_array = read_array
        self.dense = mt.Dense(4)
        self.chain = mt.Sequential(mt.Dense(4), mt.Tanh())
        self.square = CachingSquare()

    def forward(self, x):
        y = self.square(self.chain(self.dense(self.dense(x))))
        return y + self.read_array(self)


@pytest.mark.parametrize(
    "read_array",
    [lambda layer: layer.dense.x, lambda layer: layer.square.y, lambda layer: layer.chain.layers[1].y],
)
def test_saved_input_and_output_of_a_sublayer_have_gradients(iris, read_array):
    report = mt.check_gradients(SavedArrayReader(read_array))
    assert report, report
    assert np.isfinite(train_layer(SavedArrayReader(read_array), iris).evaluate()["loss"])


def test_saved_intermediate_of_a_sublayer_needs_stop_gradient(iris):
    with pytest.raises(TypeError, match=r"'doubled' that CachingSquare\.forward saved"):
        train_layer(SavedArrayReader(lambda layer: layer.square.doubled), iris)
    run = train_layer(SavedArrayReader(lambda layer: mt.stop_gradient(layer.square.doubled)), iris)
    assert np.isfinite(run.evaluate()["loss"])


def test_saved_intermediate_of_a_parent_is_rejected(iris):
    class AttentionReader(ScaledDotProductAttention):
        def forward(self, x):
            return super().forward(x) + self.attention[:, 0]

    layer = mt.Sequential(mt.Dense(6), mt.Reshape(2, 3), AttentionReader(), mt.Flatten())
    with pytest.raises(TypeError, match=r"'attention' that ScaledDotProductAttention\.forward saved"):
        train_layer(layer, iris)


class CapturingScale(mt.Layer):
    def __init__(self, create_function):
        self.create_function = create_function

    def build(self, shape, rng):
        self.add_param("gain", np.ones(shape))
        self.function = self.create_function(self, self.gain)

    def scale(self, x):
        return x * self.gain

    def forward(self, x):
        return self.function(x)


def capture_in_nested_object(layer, gain):
    state = SimpleNamespace(inner=SimpleNamespace(arrays=[gain[None]]))
    return partial(lambda state, x: x * state.inner.arrays[0], state)


@pytest.mark.parametrize(
    ("create_function", "message"),
    [
        (lambda layer, gain: lambda x: x * np.exp(gain), "initial array of 'gain'"),
        (lambda layer, gain: lambda x: np.where(x > 0, x * gain, 0), "initial array of 'gain'"),
        (capture_in_nested_object, "initial array of 'gain'"),
        (lambda layer, gain: lambda x: x * layer.gain, "captures self"),
    ],
)
def test_captured_parameter_is_rejected(iris, create_function, message):
    with pytest.raises(ValueError, match=message):
        train_layer(CapturingScale(create_function), iris)


def test_bound_method_reads_the_weights_of_its_own_copy(iris):
    model = train_layer(CapturingScale(lambda layer, gain: layer.scale), iris).model
    zeroed = model.with_weights(model.weights() | {"capturingscale1.gain": np.zeros(4)})
    assert not zeroed.compute_layer_output(iris.test.x, "capturingscale1").any()


def test_initial_array_that_forward_does_not_read_is_accepted_and_unchanged(iris):
    initial_weight = np.eye(4)

    class NormalizedDense(mt.Dense):
        def forward(self, x):
            return super().forward(x / np.linalg.norm(x, axis=1, keepdims=True))  # NaN for a sample of zeros

    run = train_layer(NormalizedDense(4, init=lambda shape, rng: initial_weight), iris)
    assert np.isfinite(run.evaluate()["loss"])
    np.testing.assert_array_equal(initial_weight, np.eye(4))
