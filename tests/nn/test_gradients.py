import numpy as np
import pytest
from cases import LAYERS, LOSSES
from helpers import LogCosh, Scale
from hypothesis import given
from hypothesis import strategies as st

import mltoolkit as mt


@pytest.mark.parametrize(("layer", "shape"), [case[:2] for case in LAYERS], ids=repr)
def test_layers_match_finite_differences_alone_and_stacked(layer, shape):
    report = mt.check_gradients(layer, shape)
    assert report, report
    assert "stacked runs" in report.errors, report


@pytest.mark.parametrize("loss", [loss for loss, _ in LOSSES], ids=repr)
@pytest.mark.parametrize("output_dim", [1, 4])
def test_losses_match_finite_differences_alone_and_stacked(loss, output_dim):
    if isinstance(loss, mt.CrossEntropy):
        output_dim += 1  # over one class, the loss and its gradient are both 0
    if isinstance(loss, mt.GaussianNLL):
        output_dim *= 2  # μ and log σ² for each target
    report = mt.check_gradients(loss, (output_dim,))
    assert report, report
    assert "stacked runs" in report.errors, report


def test_the_tables_cover_every_public_layer_and_loss():
    covered = {type(case[0]) for case in LAYERS + LOSSES}
    public = {value for value in vars(mt).values() if isinstance(value, type) and issubclass(value, mt.Layer | mt.Loss)}
    graph_classes = {mt.Graph, mt.Add, mt.Average, mt.Multiply, mt.Concatenate}  # see test_graph.py, test_ensembles.py
    assert public - covered == {mt.Layer, mt.Loss, *graph_classes}


@given(st.lists(st.integers(1, 6), max_size=3), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_any_small_network_has_correct_gradients(widths, feature_count, use_batch_norm, seed):
    layers = []
    for width in widths:
        layers.append(mt.Dense(width))
        if use_batch_norm:
            layers.append(mt.BatchNorm())
        layers.append(mt.GELU())
    network = mt.Sequential(*layers, mt.Dense(2))
    assert mt.check_gradients(network, (feature_count,), seed=seed)


@pytest.mark.slow
def test_correct_gradients_pass_for_every_seed():
    network = mt.Sequential(mt.Dense(1), mt.BatchNorm(), mt.GELU(), mt.Dense(3), mt.BatchNorm(), mt.ReLU(), mt.Dense(2))
    assert [seed for seed in range(150) if not mt.check_gradients(network, (1,), seed=seed)] == []


def test_a_gradient_that_is_wrong_by_a_thousandth_fails():
    class Inexact(Scale):
        def input_grad(self, dy):
            return 1.001 * dy * self.gain

    assert not mt.check_gradients(Inexact())


def test_report_names_the_incorrect_gradient():
    class MeanInsteadOfSum(Scale):
        def param_grads(self, dy):
            self.grads["gain"] = (dy * self.x).mean(axis=0)

    class UnnormalizedLogCosh(LogCosh):
        def grad(self, output, target):
            return np.tanh(output - target)

    class WronglyStackable(Scale):
        stackable = True

    assert mt.check_gradients(Scale())
    assert mt.check_gradients(LogCosh())
    assert not mt.check_gradients(UnnormalizedLogCosh())
    assert "WRONG param_grads, meaninsteadofsum1.gain" in repr(mt.check_gradients(MeanInsteadOfSum()))
    assert "ok    input_grad" in repr(mt.check_gradients(MeanInsteadOfSum()))
    assert "WRONG stacked runs" in repr(mt.check_gradients(WronglyStackable()))


def test_berhu_follows_its_definition():
    errors = np.array([[0.1], [-1.0], [5.0]])  # c = 1
    assert mt.BerHu().value(errors, 0 * errors) == pytest.approx((0.1 + 1 + 13) / 3)
    assert not mt.BerHu().grad(0 * errors, 0 * errors).any()


def test_cross_entropy_is_stable_for_large_logits():
    logits = np.float32([[1e4, -1e4], [-1e4, -2e4]])
    target = np.float32([[0, 1], [1, 0]])
    assert mt.CrossEntropy().value(logits, target) == pytest.approx(1e4)
    np.testing.assert_allclose(mt.CrossEntropy().grad(logits, target), [[0.5, -0.5], [0, 0]])


@pytest.mark.parametrize(("init", "variance"), [("glorot", 2 / 364), ("he", 2 / 64)])
def test_initial_weights_have_the_published_variance(digits, init, variance):
    weights = mt.train(mt.mlp(300, init=init), digits, epochs=0).model.weights()
    assert weights["dense1.weight"].var() == pytest.approx(variance, rel=0.05)


def test_dropout_zeroes_the_expected_fraction_and_keeps_the_mean(digits):
    trainer = mt.Trainer(
        mt.Sequential(mt.Flatten(), mt.Sigmoid(), mt.Dropout(0.3), mt.Dense()), digits, watch=["sigmoid1", "dropout1"]
    )
    trainer.step(digits.train.x, digits.train.y)
    assert (trainer.outputs["dropout1"] == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert trainer.outputs["dropout1"].mean() == pytest.approx(trainer.outputs["sigmoid1"].mean(), rel=0.02)
