"""Feature scaling: categorical-only tables, large offsets, heavy tails and pixel ranges."""

import time

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.scaler import Scaler


@pytest.fixture
def rng():
    return np.random.RandomState(0)


def fit_scaler(x):
    return Scaler.fit(x, np.arange(len(x)))


def create_categorical_dataset(rng):
    x = pd.DataFrame({"town": rng.choice(["east", "west", "north"], 150), "plan": rng.choice(["free", "paid"], 150)})
    return mt.Dataset(x, 2.5 * (x["town"] == "east") + (x["plan"] == "paid"))


def create_timestamp_dataset(rng):
    seconds = rng.uniform(0, 600, 300)
    x = pd.DataFrame({"time": 1.8e9 + seconds, "load": rng.standard_cauchy(300), "site": rng.choice(["a", "b"], 300)})
    return mt.Dataset(x, seconds / 100)


def create_heavy_tailed_dataset(rng):
    x = rng.standard_cauchy((600, 3))
    return mt.Dataset(x, np.tanh(x[:, 0]))


def create_heavy_tailed_sequences(rng):
    x = rng.standard_cauchy((200, 8, 3))
    return mt.Dataset(x, np.tanh(x[:, 0, 0]), layout="NTF")


def test_categorical_only_table_trains_saves_and_compares(rng, tmp_path):
    data = create_categorical_dataset(rng)
    run = mt.train(mt.mlp(8), data, lr=0.03, epochs=30)
    run.save(tmp_path / "run.safetensors")
    np.testing.assert_allclose(mt.load(tmp_path / "run.safetensors").predict(data.test.x), data.test.y, atol=0.05)
    result = mt.compare(mt.mlp(8), data, lr=[0.02, 0.03], seeds=1, epochs=30)
    assert result.runs["test_mae"].max() < 0.05


@pytest.mark.parametrize(("offset", "span"), [(1.8e9, 60), (1.8e12, 1e5), (2.46e6, 0.5), (48.85, 0.002), (0, 1)])
def test_column_with_an_offset_extrapolates_linearly(offset, span, rng):
    x = offset + rng.uniform(0, span, (500, 1))
    outside = offset + span * np.array([[-3.0], [50.0]])
    np.testing.assert_allclose(fit_scaler(x).transform(outside, np.float64), (outside - x.mean()) / x.std(), rtol=1e-5)


def test_light_tails_and_images_are_only_standardized(rng):
    table = np.c_[rng.randn(5000), rng.exponential(size=5000), rng.poisson(0.3, 5000)]
    images = rng.standard_cauchy((50, 1, 6, 6))
    for x, axes in (table, 0), (images, None):
        np.testing.assert_allclose(fit_scaler(x).transform(x, np.float64), (x - x.mean(axes)) / x.std(axes), atol=1e-9)


@pytest.mark.parametrize("outlier", [1e4, -1e4])
@pytest.mark.parametrize("sample_count", [100, 20000])
def test_outlier_is_compressed_monotonically(outlier, sample_count, rng):
    x = np.sort(np.r_[rng.randn(sample_count), outlier])[:, None]
    z = fit_scaler(x).transform(x, np.float64)[:, 0]
    assert (np.diff(z) > 0).all()
    assert np.abs(z).max() < 15
    assert z[1:-1].std() > 0.5
    np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=1e-9)


def test_momentum_converges_on_heavy_tailed_features(rng, tmp_path):
    x = rng.standard_cauchy((5000, 4))
    data = mt.Dataset(x, np.tanh(x[:, 0]))
    run = mt.train(mt.mlp(32), data, optimizer=mt.SGD(momentum=0.9), epochs=10)
    assert run.status == "finished"
    assert run.evaluate()["r2"] > 0.5
    run.save(tmp_path / "run.safetensors")
    np.testing.assert_array_equal(mt.load(tmp_path / "run.safetensors").predict(x), run.predict(x))


@pytest.mark.parametrize("shape", [(1, 8, 8), (8, 8, 3), (10, 10)])
def test_pixel_range_must_match_training(shape, rng, tmp_path):
    pixels = rng.randint(0, 256, (40, *shape)).astype(np.uint8)
    for training_images, other_images in (pixels, pixels / 255), (pixels / 255, pixels):
        run = mt.train(mt.mlp(4), mt.Dataset(training_images, np.arange(40) % 2), epochs=1)
        run.save(tmp_path / "run.safetensors")
        loaded = mt.load(tmp_path / "run.safetensors")
        with pytest.raises(ValueError, match=r"pixel values.*255"):
            loaded.predict(other_images[:1])
        for brightness in 0, 0.1, 1:
            assert len(loaded.predict(training_images * float(brightness))) == 40


def test_column_lookups_take_linear_time():
    names = [f"Gene {index}" for index in range(4000)]
    inputs, encoded = FeaturePreprocessor.fit(
        pd.DataFrame(np.full((3, 4000), np.nan), columns=names), np.arange(3), True, None
    )
    renamed = pd.DataFrame(encoded, columns=[name.lower() for name in names])
    start = time.process_time()
    assert inputs.count_missing_values(inputs.encode(renamed)) == dict.fromkeys(names, 3)
    assert time.process_time() - start < 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_dataset", "expected_dtype"),
    [
        (create_categorical_dataset, np.float32),
        (create_heavy_tailed_dataset, np.float32),
        (create_heavy_tailed_sequences, np.float32),
        (create_timestamp_dataset, np.float64),
    ],
)
def test_onnx_export_matches_predict(create_dataset, expected_dtype, rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    data = create_dataset(rng)
    run = mt.train(mt.mlp(8), data, epochs=5, lr=0.01)
    mt.export_onnx(run, tmp_path / "model.onnx")
    x = data.train.x
    features = x
    if isinstance(x, pd.DataFrame):
        features = pd.get_dummies(x)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (output,) = session.run(None, {"input": np.asarray(features, expected_dtype)})
    np.testing.assert_allclose(output[:, 0], run.predict(x), atol=1e-5)
    np.testing.assert_array_equal(mt.import_onnx(tmp_path / "model.onnx").predict(x), run.predict(x))
