"""LoRA: adapters train, base weights stay frozen, and merging preserves the predictions."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.nn.building import build_layer
from mltoolkit.nn.lora import LoRADense


@pytest.fixture
def base(iris):
    return mt.train(mt.mlp(16, 8), iris, epochs=2).model


def get_changed_names(before, after):
    weights = before.weights()
    return {name for name, tensor in after.weights().items() if not np.array_equal(tensor, weights[name])}


@pytest.mark.parametrize("shape", [(4,), (5, 4)])
def test_gradients_match_finite_differences(shape):
    rng = np.random.RandomState(0)
    layer = LoRADense(3, rank=2, alpha=5)
    build_layer(layer, shape, rng, np.float64)
    layer.lora_b = rng.standard_normal((2, 3))
    layer.bind_grads({name: np.zeros(size) for name, size in layer.param_shapes.items()})
    x = rng.standard_normal((2, *shape))
    y = layer.forward(x)
    np.testing.assert_allclose(y, x @ (layer.weight + 2.5 * layer.lora_a @ layer.lora_b) + layer.bias)
    dy = rng.standard_normal(y.shape)
    layer.param_grads(dy)
    grads = {**layer.grads, "x": layer.input_grad(dy)}
    for name, tensor in {**layer.get_tensors(), "x": x}.items():
        direction = rng.standard_normal(tensor.shape)
        tensor += 1e-6 * direction
        derivative = np.sum((layer.forward(x) - y) * dy) / 1e-6
        tensor -= 1e-6 * direction
        assert np.sum(grads[name] * direction) == pytest.approx(derivative, rel=1e-5), name


@pytest.mark.parametrize("settings", [{}, {"skip": mt.SkipUpdates(rate=0.5)}, {"swap": mt.Swap("1MB")}])
def test_only_adapters_train(base, iris, settings):
    model = mt.add_lora(base, 2, alpha=4)
    np.testing.assert_array_equal(model.predict_proba(iris.test.x), base.predict_proba(iris.test.x))
    tuned = mt.train(model, iris, epochs=3, lr=0.01, **settings).model
    assert get_changed_names(model, tuned) == {"dense1.lora_a", "dense1.lora_b", "dense2.lora_a", "dense2.lora_b"}
    merged = mt.merge_lora(tuned)
    assert merged.weights().keys() == base.weights().keys()
    np.testing.assert_allclose(merged.predict_proba(iris.test.x), tuned.predict_proba(iris.test.x), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_training_merges(base, iris, dtype):
    tuned = mt.train(mt.add_lora(base, 2), iris, epochs=2, lr=0.01, dtype=dtype).model
    merged = mt.merge_lora(tuned)
    np.testing.assert_allclose(merged.predict_proba(iris.test.x), tuned.predict_proba(iris.test.x), atol=1e-5)


def test_plan_has_gradients_only_for_adapters(base, iris):
    table = mt.plan(mt.add_lora(base, 2, layers="dense2"), iris).layers
    assert sum(row["gradients"] for row in table) == 4 * 2 * (16 + 8)
    assert sum(row["optimizer"] for row in table) == 2 * 4 * 2 * (16 + 8)


def test_new_head_trains_and_resumes_bitwise(base, iris, tmp_path):
    x = iris.train.x + np.random.RandomState(0).normal(0, 0.1, iris.train.x.shape)
    data = mt.Dataset(x, np.asarray(x)[:, 0])
    model = mt.add_lora(base, 2)
    expected = mt.train(model, data, epochs=4).model
    first = mt.train(model, data, epochs=2)
    first.save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), data, epochs=4).model
    assert not get_changed_names(expected, resumed)
    assert {"dense3.weight", "dense3.bias"} < get_changed_names(first.model, resumed)
    np.testing.assert_array_equal(resumed.weights()["dense1.weight"], base.weights()["dense1.weight"])


def test_stacked_runs_match_a_single_run(base, iris):
    model = mt.add_lora(base, 2)
    result = mt.compare(model, iris, lr=[0.01, 0.02], seeds=2, epochs=2)
    expected = mt.train(model, iris, lr=0.01, epochs=2).model.weights()
    for name, tensor in result[0].model.weights().items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-5)


def test_invalid_arguments_are_refused(base, iris):
    model = mt.add_lora(base, 2)
    for call, message in [
        (lambda: mt.add_lora(base, 0), "rank"),
        (lambda: mt.add_lora(base, 17), "rank=17"),
        (lambda: mt.add_lora(base, layers="relu1"), "layers"),
        (lambda: mt.add_lora(model), "already"),
        (lambda: mt.merge_lora(base), "no LoRA"),
        (lambda: mt.train(model, iris, train_last=1), "train_last=1"),
        (lambda: mt.train(model, iris, unfreeze_at=1), "unfreeze_at"),
        (lambda: mt.train(model, iris, train_last=2, unfreeze_at=1), "unfreeze_at"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_language_model_generates_after_merging_and_loading(tmp_path):
    data = mt.TextDataset("the quick brown fox " * 20, context=8)
    base = mt.train(mt.gpt(8, layers=1, heads=2), data, max_steps=2).model
    run = mt.train(mt.add_lora(base, 2), data, max_steps=5, lr=0.05)
    run.save(tmp_path / "run.safetensors")
    expected = "the"
    for _ in range(4):  # without the KV cache
        expected += run.model.tokenizer.decode(run.model.predict(expected)[-1:])
    for model in (run.model, mt.merge_lora(run.model), mt.load(tmp_path / "run.safetensors").model):
        assert model.generate("the", 4) == expected


@pytest.mark.slow
def test_onnx_export_has_merged_weights(base, iris, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = mt.train(mt.add_lora(base, 2), iris, epochs=3, lr=0.02).model
    mt.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    (actual,) = session.run(None, {"input": model.onnx_input(iris.test.x)})
    np.testing.assert_allclose(actual, model.predict_proba(iris.test.x), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_distilgpt2_learns_with_a_tied_head():
    base = mt.load_gpt2("distilbert/distilgpt2")
    data = mt.TextDataset("The robot eats purple numbers. " * 12, context=8, tokenizer=base.tokenizer)
    trainer = mt.Trainer(mt.add_lora(base, 4), data, lr=0.003, batch_size=2)
    losses = []
    for _ in range(6):
        trainer.step(data.train.x[:2], data.train.y[:2])
        losses.append(trainer.loss)
    assert losses[-1] < losses[0] / 2
    merged = mt.merge_lora(trainer.model)
    np.testing.assert_allclose(merged.logits("The robot"), trainer.model.logits("The robot"), atol=1e-3)
    assert merged.generate("The robot", 3) == trainer.model.generate("The robot", 3)
    for model in (trainer.model, merged):
        layers = model.get_leaf_layers()
        assert np.shares_memory(layers[0].weight, layers[-1].weight)
