"""A step releases the tensors that its trainable selection does not need, and computes the same weights."""

import numpy as np
import pytest
from helpers import measure_peak_bytes

import mltoolkit as mt
from mltoolkit.engine import step_factory


def create_images(size, sample_count):
    rng = np.random.RandomState(0)
    return mt.Dataset(rng.standard_normal((sample_count, 3, size, size)), np.arange(sample_count) % 3)


def create_network():
    shared = mt.Sequential(mt.Conv2d(4, padding=1), mt.BatchNorm())
    return mt.Sequential(
        *(mt.Conv2d(4, padding=1), mt.BatchNorm(), mt.ReLU6()),
        mt.Residual(shared, mt.ReLU(), shared),
        *(mt.DepthwiseConv2d(), mt.BatchNorm(), mt.ReLU(), mt.ConvTranspose2d(2), mt.Flatten()),
        *(mt.Dense(8), mt.BatchNorm(), mt.ReLU(), mt.Dense()),
    )


@pytest.mark.parametrize("train_only", ["bias", ["conv2d_1", "dense2"]])
@pytest.mark.parametrize(
    "settings",
    [{}, {"dtype": "float16"}, {"dtype": "bfloat16"}, {"skip": mt.SkipUpdates(rate=0.5)}, {"swap": mt.Swap("1MB")}],
)
def test_weights_are_bitwise_equal_without_releasing(monkeypatch, train_only, settings):
    data = create_images(6, 40)

    def train_weights():
        trainer = mt.Trainer(create_network(), data, train_only=train_only, batch_size=8, **settings)
        for start in (0, 8, 16):
            trainer.step(data.train.x[start : start + 8], data.train.y[start : start + 8])
        return trainer.snapshot()

    actual = train_weights()
    monkeypatch.setattr(step_factory, "attach_release_functions", lambda *_: None)
    for name, expected in train_weights().items():
        np.testing.assert_array_equal(actual[name], expected, err_msg=name)


def test_bias_training_saves_only_relu_masks(iris):
    table = mt.plan(mt.mlp(100, 50), iris, train_only="bias", batch_size=10).layers
    assert sum(row["activations"] for row in table) == 10 * (100 + 50)


@pytest.mark.parametrize("train_only", ["bias", "conv2d_1"])
def test_plan_matches_the_traced_peak(train_only):
    data = create_images(16, 64)
    blocks = [mt.Sequential(mt.Conv2d(16, padding=1), mt.BatchNorm(), mt.ReLU()) for _ in range(8)]
    network = mt.Sequential(*blocks, mt.GlobalAvgPool(), mt.Dense())
    peak_bytes = measure_peak_bytes(network, data, steps=2, batch_size=32, train_only=train_only)
    assert mt.plan(network, data, batch_size=32, train_only=train_only).total == pytest.approx(peak_bytes, rel=0.15)
    assert peak_bytes < mt.plan(network, data, batch_size=32).total / 3
