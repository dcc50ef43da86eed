import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, run_onnxruntime

import mltoolkit as mt

LAYER_CASES = {
    "dense": ((6,), lambda: [mt.Dense(5)]),
    "dense_on_one_feature": ((1,), lambda: [mt.Dense(5)]),
    "dense_without_bias": ((6,), lambda: [mt.Dense(5, bias=False)]),
    "dense_on_sequences": ((5, 3), lambda: [mt.Dense(4)]),
    "transformer": ((5, 4), lambda: [mt.TransformerBlock(2)]),
    "conv1d": ((3, 9), lambda: [mt.Conv1d(4, 3)]),
    "conv2d": ((4, 6, 6), lambda: [mt.Conv2d(6, 3, groups=2, stride=2, padding=1), mt.BatchNorm()]),
    "separable": ((1, 6, 6), lambda: [mt.DepthwiseConv2d(3, multiplier=2), mt.ReLU(), mt.PointwiseConv2d(5)]),
    "transposed": ((3, 4, 4), lambda: [mt.ConvTranspose2d(4, 2, stride=2)]),
    "grouped_transposed": ((4, 4, 4), lambda: [mt.ConvTranspose2d(6, 3, groups=2)]),
}


def train_layer_case(name):
    shape, create_layers = LAYER_CASES[name]
    x = np.random.RandomState(0).normal(size=(60, *shape))
    data = mt.Dataset(x, np.arange(60) % 3)
    network = mt.Sequential(*create_layers(), mt.ReLU(), mt.Flatten(), mt.Dense())
    return mt.train(network, data, epochs=1).model, data


def get_dtypes(model):
    return mt.summarize_weights(model)["dtype"].drop("total").tolist()


@pytest.fixture(scope="module")
def float_model(digits):
    return mt.train(mt.mlp(32, 16), digits, epochs=5, lr=0.01).model


@pytest.fixture(scope="module")
def quantized(float_model, digits):
    return mt.quantize(float_model, digits)


def test_weights_take_a_quarter_and_accuracy_is_within_one_point(float_model, quantized, digits):
    assert get_dtypes(float_model) == ["float32"] * 3
    assert get_dtypes(quantized) == ["int8"] * 3
    float_bytes, int8_bytes = [mt.summarize_weights(each)["weight_bytes"]["total"] for each in (float_model, quantized)]
    assert float_bytes == 4 * int8_bytes == 4 * (64 * 32 + 32 * 16 + 16 * 10)
    accuracies = [each.evaluate(digits.test.x, digits.test.y)["accuracy"] for each in (float_model, quantized)]
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.01)


def test_output_equals_the_integer_formula(iris):
    model = mt.quantize(mt.train(mt.mlp(), iris, epochs=1, dtype="float64").model, iris)
    tensors = model.get_leaf_layers()[-1].get_tensors()
    x = model.compute_layer_output(iris.test.x * 1.5, "flatten1")
    integers = np.clip(np.round(x / tensors["input_scale"]) + tensors["input_zero_point"], -128, 127)
    assert (integers == 127).any()
    expected = (integers - tensors["input_zero_point"]) * tensors["input_scale"] @ tensors["weight"]
    expected = expected * tensors["weight_scale"] + tensors["bias"]
    np.testing.assert_allclose(model.predict_scores(iris.test.x * 1.5), expected, atol=1e-12)
    assert (np.abs(tensors["weight"]).max(axis=0) == 127).all()


def test_calibration_reads_only_training_samples(float_model, digits):
    def calibrate(held_out_factor):
        held_out = (digits.test.x * held_out_factor + 0.5, digits.test.y)
        data = mt.Dataset(digits.train.x, digits.train.y, validation=held_out, test=0)
        return mt.quantize(float_model, data).weights()

    np.testing.assert_equal(calibrate(1), calibrate(50))


@pytest.mark.parametrize("name", LAYER_CASES)
def test_layer_stays_close_to_float_and_survives_saving(name, tmp_path):
    model, data = train_layer_case(name)
    quantized = mt.quantize(model, data)
    expected = quantized.predict_proba(data.train.x)
    assert 0 < np.abs(expected - model.predict_proba(data.train.x)).max() < 0.03
    mt.train(quantized, data, epochs=0).save(tmp_path / "run.safetensors")
    loaded = mt.load(tmp_path / "run.safetensors").model
    assert loaded.weights().keys() >= model.weights().keys()
    assert get_dtypes(loaded) == get_dtypes(quantized)
    np.testing.assert_array_equal(loaded.predict_proba(data.train.x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYER_CASES)
def test_onnxruntime_matches(name, tmp_path):
    import onnx

    model, data = train_layer_case(name)
    quantized = mt.quantize(model, data)
    path = tmp_path / "model.onnx"
    mt.export_onnx(quantized, path)
    output = run_onnxruntime(path, quantized.onnx_input(data.test.x))
    np.testing.assert_allclose(output, quantized.predict_proba(data.test.x), atol=1e-5)
    weights = [tensor for tensor in onnx.load(path).graph.initializer if tensor.name.endswith(".int8")]
    assert sum(len(tensor.raw_data) for tensor in weights) == mt.summarize_weights(quantized)["weights"]["total"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_plan_counts_the_stored_bytes(quantized, digits, dtype):
    plan = mt.plan(quantized, digits, train_last=1, dtype=dtype)
    stored = mt.summarize_weights(mt.train(quantized, digits, train_last=1, dtype=dtype, epochs=1).model)
    assert stored["dtype"]["dense1"] == "int8"
    assert plan.table["weights_bytes"].sum() == stored["total_bytes"]["total"]


@pytest.mark.parametrize("has_new_classes", [False, True])
def test_float_head_trains_on_int8_prefix(quantized, digits, has_new_classes):
    data = digits
    if has_new_classes:
        data = mt.Dataset(
            digits.train.x,
            np.where(digits.train.y % 2, "odd", "even"),
            validation=0,
            test=(digits.test.x, np.where(digits.test.y % 2, "odd", "even")),
        )
    run = mt.train(quantized, data, train_last=1, epochs=4, lr=0.01)
    assert get_dtypes(run.model) == ["int8", "int8", "float32"]
    np.testing.assert_array_equal(run.model.weights()["dense1.weight"], quantized.weights()["dense1.weight"])
    assert run.evaluate()["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("settings", "expected_dtypes"),
    [
        ({}, ["float32"] * 3),
        ({"train_last": 1, "unfreeze_at": 1}, ["float32"] * 3),
        ({"train_only": {"dense1": 0.5}}, ["float32", "int8", "int8"]),
        ({"train_only": "bias"}, ["int8"] * 3),
    ],
)
def test_only_trained_weights_are_dequantized(quantized, digits, settings, expected_dtypes):
    run = mt.train(quantized, digits, epochs=2, **settings)
    assert get_dtypes(run.model) == expected_dtypes
    assert ("Dequantized" in run.trainable_summary) == ("float32" in expected_dtypes)
    assert run.evaluate("train")["loss"] < quantized.evaluate(digits.train.x, digits.train.y)["loss"]


def test_resume_is_bitwise_identical(quantized, digits, tmp_path):
    mt.train(quantized, digits, train_last=1, epochs=1).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), digits, epochs=2)
    assert_same_run(resumed, mt.train(quantized, digits, train_last=1, epochs=2))


def test_ensemble_keeps_the_int8_prefix(quantized, digits):
    run = mt.train(quantized, digits, train_last=1, epochs=1, ensemble=2)
    assert get_dtypes(run.model) == ["int8", "int8", "float32"] * 2


def test_network_is_a_backbone(quantized, digits):
    network = mt.Sequential(quantized.extract_backbone("relu1"), mt.Dense(8), mt.ReLU(), mt.Dense())
    assert get_dtypes(mt.train(network, digits, train_last=2, epochs=1).model) == ["int8", "float32", "float32"]


def test_new_category_extends_a_compressed_first_layer():
    x = pd.DataFrame({"size": np.linspace(0, 1, 90), "color": ["red", "green", "blue"] * 30})
    y = np.linspace(0, 3, 90)
    is_known = x["color"] != "blue"
    data = mt.Dataset(x[is_known], y[is_known])
    model = mt.quantize(mt.prune(mt.train(mt.mlp(8), data, epochs=1).model, {"dense1": 0.5}), data)
    weight = mt.train(model, mt.Dataset(x, y), epochs=2).model.weights()["dense1.weight"]
    assert weight.shape == (4, 8)
    assert np.count_nonzero(weight[:3] == 0) == 12


def test_unsupported_uses_are_refused(quantized, digits, tmp_path):
    with pytest.raises(ValueError, match="int8 and cannot train"):
        mt.Trainer(quantized, digits, train_last=1).freeze()
    run = mt.train(quantized, digits, epochs=0)
    with pytest.raises(ValueError, match="int8 and cannot train"):
        mt.resume(run, digits, epochs=1)
    with pytest.raises(ValueError, match="swap cannot be combined"):
        mt.train(quantized, digits, train_last=1, swap=mt.Swap())
    run.save(tmp_path / "run.safetensors")
    with pytest.raises(ValueError, match="swap cannot be combined"):
        mt.load(tmp_path / "run.safetensors", swap=mt.Swap())
    with pytest.raises(TypeError, match=r"run\.model"):
        mt.quantize(mt.mlp(), digits)


def test_bias_correction_preserves_the_mean_output(iris):
    model = mt.train(mt.mlp(8), iris, epochs=2).model
    errors = mt.quantize(model, iris).predict_scores(iris.train.x) - model.predict_scores(iris.train.x)
    assert errors.std() > 1e-3
    np.testing.assert_allclose(errors.mean(axis=0), 0, atol=1e-6)
