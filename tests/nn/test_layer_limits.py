"""Oversized layer arguments are rejected before their arrays are allocated."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import mltoolkit as mt


@pytest.mark.parametrize(
    ("layer_class", "arguments", "shape"),
    [
        (mt.Upsample, (60_000,), (1, 8, 8)),
        (mt.Upsample, (10**9,), (1, 8, 8)),
        (partial(mt.Conv2d, padding=60_000), (1, 3), (1, 8, 8)),
        (partial(mt.Conv2d, stride=60_000, padding=60_000), (1, 3), (1, 8, 8)),
        (partial(mt.Conv2d, stride=10**30), (1, 3), (1, 8, 8)),
        (partial(mt.Conv1d, padding=60_000), (1, 30_000), (1, 8)),
        (partial(mt.ConvTranspose2d, stride=60_000), (1, 3), (1, 8, 8)),
        (mt.MaxPool2d, (10**7, 1), (1, 1, 2 * 10**7)),
        (mt.AvgPool2d, (2000, 1), (1, 4000, 4000)),
        (mt.SelfAttention, (), (10**5, 1)),
        (mt.LSTM, (1,), (10**7, 1)),
        (mt.Embedding, (1, 1000), (10**6,)),
    ],
)
def test_oversized_layer_is_rejected(layer_class, arguments, shape):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="above the limit"):
            mt.Sequential(layer_class(*arguments)).build_and_infer_shape(shape, np.random.RandomState(0), np.float32)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 2 * 10**7
    finally:
        tracemalloc.stop()


def test_checkpoint_with_oversized_upsample_is_rejected(digits, tmp_path):
    run = mt.train(mt.Sequential(mt.Upsample(2), mt.GlobalAvgPool(), mt.Dense()), digits, epochs=0)
    run.model.layers[0]._init_args = ((50_000,), {})
    run.save(tmp_path / "run.safetensors")
    with pytest.raises(mt.FileError, match="above the limit"):
        mt.load(tmp_path / "run.safetensors")
