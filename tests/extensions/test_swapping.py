import errno
import gc
import os
import re

import numpy as np
import psutil
import pytest
from cases import create_model_and_dataset, parametrize_all_layers
from helpers import NormalizedSGD, Scale, assert_same_run, run_in_new_process
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import mltoolkit as mt
from mltoolkit.storage.disk_array import DiskArray
from mltoolkit.storage.swap_storage import SwapStorage

MODEL = mt.mlp(40, 30)  # on digits: 4,140 parameters, and 132 KB of training state in float64
SMALL_SWAP = mt.Swap("8KB")


def find_min_budget(model, data, **settings):
    with pytest.raises(ValueError, match="too small") as error_info:
        mt.train(model, data, swap=mt.Swap(10), **settings)
    return int(re.search(r"budget=(\d+)", str(error_info.value))[1])


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 400))
def test_chunked_matmul_equals_numpy_for_any_budget(row_count, column_count, budget):
    rng = np.random.RandomState(0)
    w = rng.randn(row_count, column_count)
    x = rng.randn(3, row_count)
    dy = rng.randn(3, column_count)
    disk_array = DiskArray.zeros(SwapStorage(budget, None, 1), w.shape, w.dtype)
    disk_array[...] = w
    np.testing.assert_allclose(x @ disk_array, x @ w)
    np.testing.assert_allclose(dy @ disk_array.T, dy @ w.T)
    np.testing.assert_array_equal(disk_array[np.array([[-1, 0]])], w[np.array([[-1, 0]])])
    transposed = DiskArray.zeros(disk_array.storage, w.T.shape, w.dtype)
    transposed[...] = disk_array.T
    np.testing.assert_array_equal(transposed, w.T)
    np.testing.assert_allclose(np.matmul(x.T, dy, out=disk_array), x.T @ dy)


@parametrize_all_layers
def test_every_layer_trains_the_same_within_the_smallest_budget(layer, shape):
    model, data = create_model_and_dataset(layer, shape)
    settings = {"epochs": 1, "batch_size": 9, "dtype": "float64"}
    settings["optimizer"] = mt.SGD(momentum=0.9)
    budget = find_min_budget(model, data, **settings)
    run = mt.train(model, data, swap=mt.Swap(budget), **settings)
    assert 0 < run.swap.resident_peak <= budget
    assert_same_run(run, mt.train(model, data, **settings), 1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": mt.AdamW(), "clip": 0.1, "patience": 1},
        {"train_last": 1, "unfreeze_at": 1},
        {"train_only": "bias"},
        {"skip": mt.SkipUpdates()},
        {"skip": mt.SkipUpdates(mode="gradient", reduce="max")},
        {"optimizer": NormalizedSGD(), "swap": mt.Swap("80KB")},
    ],
    ids=str,
)
def test_swapped_training_equals_resident_training(digits, settings):
    settings = {"epochs": 2, "batch_size": 200, "dtype": "float64", "swap": SMALL_SWAP} | settings
    run = mt.train(MODEL, digits, **settings)
    assert run.swap.resident_peak <= settings["swap"].budget_bytes
    assert "Swapping read" in repr(run)
    assert_same_run(run, mt.train(MODEL, digits, **settings | {"swap": None}), 1e-9)


def test_swapping_supports_custom_layers_bfloat16_and_compare(iris):
    model = mt.Sequential(mt.Dense(20), Scale(), mt.Dense())
    settings = {"epochs": 2, "dtype": "bfloat16", "train_last": 2}
    result = mt.compare(model, iris, swap=[None, mt.Swap("2KB")], lr=0.01, seeds=1, **settings)
    assert result[0].swap is None
    assert result[1].swap.bytes_written
    np.testing.assert_allclose(result[1].history["loss"], result[0].history["loss"], rtol=1e-3)


@pytest.mark.parametrize("carry", [False, True])
def test_frozen_and_skipped_layers_cost_no_writes(digits, carry):
    def count_bytes_written(steps, **settings):
        trainer = mt.Trainer(MODEL, digits, swap=mt.Swap("200KB"), batch_size=4, **settings)
        before = trainer.model.swap.bytes_written
        for _ in range(steps):
            trainer.step(digits.train.x[:4], digits.train.y[:4])
        return trainer.model.swap.bytes_written - before

    assert count_bytes_written(1) == 4140 * 4 * 4  # the gradient, the weights and two moments
    assert count_bytes_written(1, train_last=1) == 310 * 4 * 4
    assert count_bytes_written(5, skip=mt.SkipUpdates(threshold=1e9, warmup=0, carry=carry)) == 0


def test_loaded_file_is_not_modified_by_prediction_or_training(digits, tmp_path):
    path = tmp_path / "run"
    settings = {"dtype": "float64", "batch_size": 200, "skip": mt.SkipUpdates()}
    model = mt.mlp(40, 30, batch_norm=True)
    run = mt.train(model, digits, epochs=1, **settings)
    run.save(path)
    path.chmod(0o400)
    content = path.read_bytes()
    loaded = mt.load(path, swap=mt.Swap("8KB", folder=tmp_path / "absent"))
    np.testing.assert_allclose(loaded.predict_proba(digits.test.x), run.predict_proba(digits.test.x), atol=1e-12)
    assert loaded.swap.bytes_written == 0
    assert 0 < loaded.swap.resident_peak <= 8000

    resumed = mt.resume(mt.load(path, swap=mt.Swap("400KB")), digits, epochs=2, checkpoint=tmp_path / "resumed")
    assert resumed.swap.bytes_written
    assert path.read_bytes() == content
    assert_same_run(mt.load(tmp_path / "resumed"), mt.resume(run, digits, epochs=2), 1e-7)
    np.testing.assert_array_equal(load_file(tmp_path / "resumed")["dense1.weight"], resumed.model.layers[1].weight)


def test_buffered_samples_resume_under_a_budget_too_small_to_hold_them(digits, tmp_path):
    run = mt.train(MODEL, digits, max_steps=7, skip=mt.SkipUpdates(rate=0.9), dtype="float64")
    assert any(len(layer["buffered_x"]) for layer in run.training_state["skipping"]["layers"])
    run.save(tmp_path / "run")
    swapped = mt.resume(mt.load(tmp_path / "run", swap=SMALL_SWAP), digits, epochs=1)
    assert_same_run(swapped, mt.resume(run, digits, epochs=1), 1e-9)


def test_budget_in_the_error_message_is_the_minimum(digits):
    with pytest.raises(ValueError, match="too small"):
        mt.train(MODEL, digits, swap=mt.Swap(find_min_budget(MODEL, digits) - 1))


@pytest.mark.skipif(os.name != "posix", reason="RLIMIT_FSIZE requires POSIX")
def test_swap_file_is_unlinked_and_closed_and_write_errors_are_reported(digits, tmp_path):
    import resource

    gc.collect()
    initial_fd_count = psutil.Process().num_fds()
    run = mt.train(MODEL, digits, epochs=1, swap=mt.Swap("50KB", tmp_path))
    assert not list(tmp_path.iterdir())
    assert psutil.Process().num_fds() == initial_fd_count + 1
    del run
    gc.collect()
    assert psutil.Process().num_fds() == initial_fd_count

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Could not swap to .* Swap\(folder=") as error_info:
            mt.train(MODEL, digits, swap=mt.Swap("50KB", tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error_info.value.errno == errno.EFBIG


@pytest.mark.slow
def test_peak_memory_is_far_below_the_training_state_size(tmp_path):
    """12.7 million weights: 204 MB with gradients and moments, under a budget of 20 MB."""
    format_script = """
run = mt.train(mt.mlp({}, {}), mt.load_dataset("digits"), max_steps=8, swap={}, checkpoint={!r})
result = run.evaluate()["loss"]
""".format
    _, baseline_peak = run_in_new_process(format_script(1, 1, None, None))
    resident_loss, resident_peak = run_in_new_process(format_script(3500, 3500, None, None))
    loss, swapped_peak = run_in_new_process(format_script(3500, 3500, "mt.Swap('20MB')", str(tmp_path / "run")))
    print(f"peaks: {baseline_peak:,} for a tiny model, {resident_peak:,} resident and {swapped_peak:,} swapped")
    assert loss == pytest.approx(resident_loss, rel=1e-3)
    assert swapped_peak < baseline_peak + 20e6 < resident_peak - 150e6


@pytest.mark.parametrize(
    "statement",
    [
        "w.T[0] = 0",
        "v = w.T; v *= 0.5",
        "np.multiply(w, 0, out=w, where=mask)",
        "v = w.reshape(-1); np.add(v, 1, out=v, where=mask.ravel())",
        "v = w.reshape(-1); v += np.arange(12)",
        "w[np.array([0, 2])] = 7",
        "w[mask] = 0",
        "np.matmul(np.ones((3, 2)), np.arange(8.0).reshape(2, 4), out=w.T)",
    ],
)
def test_in_place_operations_on_disk_arrays_match_numpy(statement):
    values = np.arange(12.0).reshape(4, 3)
    disk_array = DiskArray.zeros(SwapStorage(100, None, 0), (4, 3), np.dtype(float))
    disk_array[...] = values
    mask = values % 5 < 2
    for w in values, disk_array:
        exec(statement, {"np": np, "w": w, "mask": mask})
    np.testing.assert_array_equal(disk_array, values)
