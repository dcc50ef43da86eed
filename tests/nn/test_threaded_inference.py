import numpy as np
import pytest
from helpers import Scale

import mltoolkit as mt
from mltoolkit.nn import threaded_inference
from mltoolkit.nn.nodes import propagate


def build_nodes(*extra_layers):
    network = mt.Sequential(
        mt.Conv2d(128, 3, stride=2, padding=1),
        mt.BatchNorm(),
        mt.Residual(mt.Conv2d(128, 1), mt.ReLU()),
        mt.MaxPool2d(3, 2, 1),
        *extra_layers,
    )
    rng = np.random.RandomState(0)
    network.build_and_infer_shape((2, 9, 9), rng, np.float64)
    for tensor in network.layers[1].get_tensors().values():
        tensor[...] = rng.uniform(0.5, 2, tensor.shape)
    return network.get_nodes()


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setattr(threaded_inference, "MIN_FLOPS_PER_SHARD", 1)
    monkeypatch.setattr(threaded_inference, "get_blas_thread_count", lambda: 3)


def test_sharded_inference_equals_forward_on_the_entire_batch():
    nodes = build_nodes()
    x = np.random.default_rng(0).normal(size=(31, 2, 9, 9))  # too many samples for one product over all rows
    expected = propagate(nodes, x, lambda layer, value: layer.forward(value))
    assert threaded_inference.count_shards(nodes, len(x)) == 3
    np.testing.assert_allclose(threaded_inference.run_threaded_inference(nodes, x), expected, atol=1e-12)


def test_custom_layer_stays_on_one_thread():
    assert threaded_inference.count_shards(build_nodes(Scale()), 31) == 1
