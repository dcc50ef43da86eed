"""Layer and loss code in the style of PyTorch or Keras raises an error that gives the equivalent."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.serialization.argument_migration import migrate_arguments


def test_pointwise_convolution_takes_stride_by_keyword():
    with pytest.raises(TypeError, match=r"PointwiseConv2d\(filters\) got 2 positional"):
        mt.PointwiseConv2d(16, 32)


@pytest.mark.parametrize("cls", [mt.SelfAttention, mt.TransformerBlock])
def test_width_in_place_of_head_count_is_rejected(cls, tmp_path):
    with pytest.raises(ValueError, match="Pass heads= by keyword"):
        mt.summary(cls(16), (5, 16))
    mt.summary(cls(8), (5, 16))
    x = np.random.RandomState(0).randn(20, 5, 16)
    run = mt.train(mt.Sequential(cls(heads=16), mt.Flatten(), mt.Dense()), mt.Dataset(x, x[:, 0, 0]), epochs=1)
    run.save(tmp_path / "run")
    np.testing.assert_array_equal(mt.load(tmp_path / "run").predict(x), run.predict(x))


def test_keras_strings_give_the_equivalent():
    with pytest.raises(ValueError, match="Use init='he'"):
        mt.Dense(8, init="he_normal")
    with pytest.raises(ValueError, match=r"Use padding=\(4, 0\)"):
        mt.Conv1d(8, 3, dilation=2, padding="causal")


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x.view(-1, 4), "x.reshape"),
        (lambda x: x.size(0), "x.shape"),
        (lambda x: x.mean(dim=1), "axis="),
        (lambda x: x.detach(), "mt.stop_gradient"),
    ],
)
def test_tensor_method_gives_the_numpy_equivalent(function, advice):
    class Custom(mt.Layer):
        def forward(self, x):
            return function(x)

    with pytest.raises((AttributeError, TypeError, ValueError), match=f"forward gets numpy arrays: write {advice}"):
        mt.summary(Custom(), (4,))


def test_backward_method_is_not_ignored():
    class StraightThroughSign(mt.Layer):
        def forward(self, x):
            return np.sign(x)

        def backward(self, dy):
            return dy

    class SquaredError(mt.Loss):
        def value(self, output, target):
            return np.mean((output - target) ** 2)

        def backward(self, output, target):
            return output - target

    with pytest.raises(TypeError, match="Define input_grad"):
        mt.summary(StraightThroughSign(), (4,))
    with pytest.raises(TypeError, match="Define grad"):
        SquaredError().grad(np.ones((2, 1)), np.zeros((2, 1)))


def test_unreduced_loss_is_named():
    class Unreduced(mt.Loss):
        def value(self, output, target):
            return (output - target) ** 2

    with pytest.raises(ValueError, match=r"Unreduced\.value must return one number"):
        Unreduced().grad(np.ones((2, 1)), np.zeros((2, 1)))


def test_stored_positional_stride_of_pointwise_convolution_is_migrated():
    assert migrate_arguments(mt.PointwiseConv2d, [16, 2], {"bias": False}) == ([16], {"stride": 2, "bias": False})
