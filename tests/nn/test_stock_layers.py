"""What the contract tests do not cover: extreme inputs, invalid arguments, axis orders and output activations."""

import math

import numpy as np
import pytest
from helpers import run_onnxruntime
from hypothesis import given
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.nn.normal_distribution import compute_normal_cdf


@given(st.floats(-1e6, 1e6, width=32) | st.floats(-8, 8, width=32))
def test_normal_cdf_matches_erfc(x):
    expected = math.erfc(-x / math.sqrt(2)) / 2
    assert compute_normal_cdf(np.array([x]))[0] == pytest.approx(expected, rel=1e-11, abs=1e-290)
    assert compute_normal_cdf(np.array([x], np.float32))[0] == pytest.approx(expected, abs=3e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (mt.ELU(), "elu"),
        (mt.SELU(), "selu"),
        (mt.Softplus(), "softplus"),
        (mt.GELU(approximate="none"), "gelu"),
        (mt.ReLU6(), "relu6"),
        (mt.HardSigmoid(), "hardsigmoid"),
        (mt.HardSwish(), "hardswish"),
    ],
    ids=str,
)
def test_activations_match_pytorch_at_breakpoints_and_extremes(layer, name):
    import torch

    x = np.array([[-1e4, -50, -4, -3, -1, 0, 1, 3, 4, 6, 7, 50, 1e4]], np.float32)
    tensor = torch.tensor(x, requires_grad=True)
    expected = getattr(torch.nn.functional, name)(tensor)
    expected.sum().backward()
    y = layer.forward(x)
    dx = layer.input_grad(np.ones_like(x))
    assert y.dtype == dx.dtype == np.float32
    np.testing.assert_allclose(y, expected.detach(), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(dx, tensor.grad, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layer_class", [mt.LSTM, mt.GRU])
def test_saturated_gates_give_finite_values_without_warnings(layer_class):
    network = mt.Sequential(layer_class(4, bidirectional=True))
    network.build_and_infer_shape((3, 2), np.random.RandomState(0), np.float32)
    y = network.forward(1e6 * np.random.RandomState(1).randn(5, 3, 2).astype(np.float32))
    assert np.abs(y).max() <= 1
    assert np.isfinite(network.input_grad(np.ones_like(y))).all()


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: mt.Reshape(-1, -1), "at most one -1"),
        (lambda: mt.Reshape(-1, 4), "6 elements"),
        (lambda: mt.Reshape((3, 1)), "6 elements"),
        (lambda: mt.GroupNorm(4), "must divide"),
        (lambda: mt.GroupNorm(6), "one element"),
        (lambda: mt.Clip(1, 0), "below its high"),
        (lambda: mt.Clip(np.nan), "finite"),
        (lambda: mt.GELU(approximate="erf"), "'tanh', 'none'"),
    ],
)
def test_invalid_arguments_are_refused(create_layer, message):
    with pytest.raises(ValueError, match=message):
        mt.summary(create_layer(), (6,))


@pytest.mark.parametrize("as_graph", [False, True])
def test_reshaped_axes_have_the_order_of_their_reader(as_graph):
    layers = [mt.Reshape(-1, 4), mt.GroupNorm(2), mt.Dense(6), mt.GlobalAvgPool(), mt.Dense(1)]
    network = mt.Sequential(*layers)
    if as_graph:
        inputs = mt.Input()
        symbol = inputs
        for layer in layers:
            symbol = layer(symbol)
        network = mt.Graph(inputs, symbol)
    table = mt.summary(network, (20,)).table
    assert table.loc["groupnorm1", "parameters"] == 2 * 4
    assert table.loc["globalavgpool1", "output"] == (6,)


def test_trailing_log_softmax_changes_neither_loss_nor_probabilities():
    data = mt.load_dataset("iris")
    expected = mt.train(mt.Dense(), data, epochs=3, dtype="float64")
    network = mt.Sequential(mt.Dense(), mt.LogSoftmax())
    run = mt.train(network, data, epochs=3, dtype="float64")
    np.testing.assert_allclose(run.history["loss"], expected.history["loss"])
    np.testing.assert_allclose(run.predict_proba(data.test.x), expected.predict_proba(data.test.x))
    for loss in mt.MSE(), mt.BinaryCrossEntropy():
        with pytest.raises(ValueError, match="log-probabilities"):
            mt.train(network, data, loss=loss)


@pytest.mark.slow
@pytest.mark.parametrize("layer_class", [mt.RNN, mt.LSTM, mt.GRU])
def test_stacked_bidirectional_layers_export_to_onnx(layer_class, tmp_path):
    x = np.random.RandomState(0).randn(40, 9, 3)
    first = layer_class(4, sequences=True, bidirectional=True)
    network = mt.Sequential(first, mt.GroupNorm(2), layer_class(5, bidirectional=True), mt.Dense(), mt.LogSoftmax())
    model = mt.train(network, mt.Dataset(x, np.arange(40) % 3), lr=0.05, epochs=5).model
    mt.export_onnx(model, tmp_path / "model.onnx")
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "model.onnx", x), model.predict_proba(x), atol=1e-5)
