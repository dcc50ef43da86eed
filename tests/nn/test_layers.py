"""Integration tests of every layer: stacked runs, freezing, update skipping, checkpoints and dtypes."""

import tracemalloc

import numpy as np
import pytest
from cases import create_model_and_dataset, parametrize_all_layers
from helpers import assert_same_run, get_changed_tensors, measure_peak_bytes
from hypothesis import assume, given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import mltoolkit as mt

RNG = np.random.RandomState(0)


@parametrize_all_layers
@pytest.mark.parametrize("train_last", [None, 2])
def test_stacked_run_equals_single_run(layer, shape, train_last):
    model, data = create_model_and_dataset(layer, shape)
    settings = {"epochs": 2, "batch_size": 5, "dtype": "float64", "optimizer": mt.SGD(), "train_last": train_last}
    result = mt.compare(model, data, lr=[0.001, 0.003], seeds=2, **settings)
    assert_same_run(result[3], mt.train(model, data, lr=0.003, seed=1, **settings), 1e-9)


@parametrize_all_layers
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_resumed_run_with_skipping_is_bitwise_identical_and_keeps_dtypes(layer, shape, dtype, tmp_path):
    model, data = create_model_and_dataset(layer, shape)
    settings = {"batch_size": 5, "dtype": dtype, "skip": mt.SkipUpdates(), "train_only": "weight"}
    mt.train(model, data, max_steps=8, **settings).save(tmp_path / "run")
    run = mt.resume(mt.load(tmp_path / "run"), data, epochs=3)
    assert_same_run(run, mt.train(model, data, epochs=3, **settings))
    assert run.status == "finished"
    outputs = run.model.compute_outputs(run.model.transform_inputs(data.encoded))
    assert outputs.dtype == np.float32
    for name, tensor in run.model.weights().items():
        if name.endswith(("bias", "recurrent")) or ".lora_" in name:  # frozen
            assert tensor.dtype.name == dtype
        else:
            assert tensor.dtype.name == "float32"


@given(st.integers(1, 8), st.integers(1, 8), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_convolution_gradients_are_correct_for_arbitrary_sizes(height, width, size, stride, padding):
    assume(min(height, width) + 2 * padding >= size)
    assert mt.check_gradients(mt.Conv2d(2, size, stride=stride, padding=padding), (3, height, width))


@pytest.mark.parametrize("model", [mt.cnn(), mt.separable_cnn(), mt.resnet()], ids=lambda model: model.name)
def test_model_factories_learn_digits(model, digits):
    assert mt.train(model, digits, lr=0.005, epochs=12).evaluate()["accuracy"] > 0.95


@pytest.mark.parametrize(
    "layers", [[mt.LSTM(16)], [mt.Positions(9), mt.TransformerBlock(2), mt.GlobalAvgPool(sequence=True)]], ids=repr
)
def test_sequence_models_learn_order_and_accept_other_lengths(layers):
    ids = np.random.RandomState(0).randint(4, size=(600, 6))
    model = mt.Sequential(mt.Embedding(4, 16), *layers, mt.Dense())
    run = mt.train(model, mt.Dataset(ids, ids[:, 1]), lr=0.01, epochs=15)
    assert run.evaluate()["accuracy"] > 0.95
    assert run.predict(np.full((3, 8), 2)).shape == (3,)
    with pytest.raises(ValueError, match="from 0 to 3; got 4"):
        run.predict([[4] * 6])


def test_train_last_and_train_only_select_layers_inside_containers(digits):
    trained = mt.train(mt.resnet(4, 4), digits, epochs=1, dtype="float64").model
    run = mt.train(trained, digits, train_last=4, epochs=1)
    updated_layers = {name.split(".")[0] for name in get_changed_tensors(trained, run.model)}
    assert updated_layers == {"conv2d_5", "batchnorm5", "pointwiseconv2d_1", "dense1"}

    budget = mt.plan(trained, digits, train_last=4).total
    assert_same_run(run, mt.train(trained, digits, train_last=4, epochs=1, budget=budget), 1e-9)

    partially_trained = mt.train(trained, digits, train_only={"conv2d_2": 0.5}, epochs=1).model
    is_updated = partially_trained.weights()["conv2d_2.weight"] != trained.weights()["conv2d_2.weight"]
    assert is_updated.any(axis=(0, 1, 2)).tolist() == [True, True, False, False]


def test_grayscale_and_channels_last_images_give_the_same_run():
    images = RNG.randint(256, size=(30, 3, 8, 10)).astype(np.uint8)
    y = np.arange(30) % 2
    for standard, other in (images, images.transpose(0, 2, 3, 1)), (images[:, :1], images[:, 0]):
        runs = [mt.train(mt.cnn(2), mt.Dataset(x, y), epochs=2) for x in (standard, other)]
        assert_same_run(*runs, 1e-6)
        np.testing.assert_allclose(runs[0].predict_proba(standard), runs[1].predict_proba(other), atol=1e-5)


def test_other_image_sizes_are_accepted_or_the_error_names_the_layer(digits):
    larger_images = np.zeros((20, 1, 12, 14))
    size_independent_model = mt.train(mt.resnet(2), digits, epochs=0).model
    assert size_independent_model.predict(larger_images).shape == (20,)
    larger_data = mt.Dataset(larger_images, np.arange(20) % 2)
    assert mt.train(size_independent_model, larger_data, train_last=2, epochs=1).status == "finished"
    with pytest.raises(ValueError, match=r"dense1.*\(64,\), and got \(144,\)"):
        mt.train(mt.cnn(), digits, epochs=0).predict(larger_images)
    for model, message in (
        (mt.cnn(2, 2, 2, 2), "maxpool2d_4.*input width of 1"),
        (mt.Sequential(mt.Flatten(), mt.Conv2d(2)), r"conv2d_1.*\(C, H, W\).*\(64,\)"),
        (mt.Sequential(mt.Conv2d(2), mt.Dense()), r"Put Flatten\(\)"),
        (mt.Residual(mt.Conv2d(2)), r"\(2, 6, 6\) and \(1, 8, 8\)"),
    ):
        with pytest.raises(ValueError, match=message):
            mt.train(model, digits)


def test_predicting_many_images_takes_bounded_memory():
    data = mt.load_dataset("fashion_mnist")
    model = mt.train(mt.cnn(4), data, epochs=0).model
    images = np.tile(data.train.x, (4, 1, 1, 1))
    tracemalloc.start()
    model.predict(images)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10e6


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (mt.cnn(), {}),
        (mt.cnn(16, 32), {"train_last": 1}),
        (mt.cnn(16, 32), {"train_last": 1, "batch_size": 256}),
        (mt.resnet(), {}),
        (mt.resnet(), {"dtype": "bfloat16"}),
        (mt.mlp(*[256] * 8), {"dtype": "float16", "batch_size": 1024}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_planned_memory_matches_measured_peak_for_convolutions_and_16_bit_dtypes(model, settings):
    data = mt.load_dataset("fashion_mnist")
    settings = {"batch_size": 64} | settings
    assert mt.plan(model, data, **settings).total == pytest.approx(
        measure_peak_bytes(model, data, **settings), rel=0.15
    )


def test_16_bit_dtypes_halve_storage_and_preserve_accuracy(digits):
    full = mt.plan(mt.mlp(64, 64), digits, train_last=2, dtype="float32")
    half = mt.plan(mt.mlp(64, 64), digits, train_last=2, dtype="bfloat16")
    assert half.cache * 2 == full.cache
    assert half.table["weights_bytes"][1] * 2 == full.table["weights_bytes"][1]
    assert half.table["activations_bytes"].sum() * 2 == full.table["activations_bytes"].sum()
    result = mt.compare(mt.mlp(64), digits, dtype=["float32", "float16", "bfloat16"], lr=0.003, seeds=2, epochs=10)
    assert np.ptp(result.summary["test_accuracy"]) < 0.005
    assert result.runs["loss"].nunique() == 6
    assert len(result.history) == 60


def test_small_updates_vanish_without_master_weights(boston):
    settings = {"optimizer": mt.SGD(1e-5), "dtype": "bfloat16", "train_only": "weight", "epochs": 20}

    def measure_loss_decrease(master):
        losses = mt.train(mt.mlp(32), boston, master=master, **settings).history["loss"]
        return losses.iloc[0] - losses.iloc[-1]

    assert measure_loss_decrease(master=False) < measure_loss_decrease(master=True) / 5


def test_float16_overflows_are_counted_separately_from_skips():
    x = RNG.standard_normal((64, 2))
    run = mt.train(
        mt.mlp(),
        mt.Dataset(x, 300 * x[:, 0], scale=False),
        dtype="float16",
        optimizer=mt.SGD(0.1),
        batch_size=4,
        epochs=10,
    )
    assert run.history["overflowed"][0] > 0
    assert not run.history["skipped"].any()
    assert run.evaluate()["r2"] > 0.99


def test_threads_are_limited_while_training_only(iris):
    def record_thread_count(_=None):
        thread_counts.append(min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"))

    thread_counts = []
    record_thread_count()
    mt.train(mt.mlp(), iris, epochs=1, threads=1, callbacks=[record_thread_count])
    record_thread_count()
    assert thread_counts == [thread_counts[0], 1, thread_counts[0]]
