import errno
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LogCosh, NormalizedSGD, Scale, assert_same_run, assert_same_weights
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import mltoolkit as mt
from mltoolkit.storage import tensor_file

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1" / "mlp.safetensors"
MODEL = mt.mlp(24, 6, dropout=0.2, batch_norm=True)
ALL_FEATURE_SETTINGS = {
    "schedule": mt.CosineDecay(10, warmup=1),
    "patience": 4,
    "skip": mt.SkipUpdates(rate=0.8),
    "lr": 0.05,
}


def save_and_load(run, tmp_path, **keywords):
    run.save(tmp_path / "run.safetensors")
    return mt.load(tmp_path / "run.safetensors", **keywords)


def test_ten_epochs_equal_four_and_six_more_in_a_new_process(boston, tmp_path):
    path = tmp_path / "run.safetensors"
    mt.train(MODEL, boston, epochs=4, **ALL_FEATURE_SETTINGS).save(path)
    code = "import mltoolkit as mt; mt.resume(mt.load(PATH), mt.load_dataset('boston'), epochs=10).save(PATH)"
    subprocess.run([sys.executable, "-c", code.replace("PATH", repr(str(path)))], check=True)
    assert_same_run(mt.load(path), mt.train(MODEL, boston, epochs=10, **ALL_FEATURE_SETTINGS))


@pytest.mark.parametrize(
    "keywords",
    [
        ALL_FEATURE_SETTINGS,
        {"patience": 1, "lr": 0.3},
        {"skip": mt.SkipUpdates(mode="gradient"), "optimizer": mt.SGD(momentum=0.9), "clip": 1.0},
        {"skip": mt.SkipUpdates(threshold=1e-3, carry=False), "loss": mt.BerHu()},
        {"train_last": 1, "unfreeze_at": 2, "dtype": "float64"},
        {"train_only": {"dense2": 0.5}, "changes": {15: {"lr": 0.01, "skip": mt.SkipUpdates()}}},
    ],
    ids=str,
)
@pytest.mark.parametrize("max_steps", [0, 5, 22, 40, 66])
def test_resume_is_exact_from_any_step(boston, tmp_path, keywords, max_steps):
    uninterrupted = mt.train(MODEL, boston, epochs=7, **keywords)
    partial_run = save_and_load(mt.train(MODEL, boston, epochs=7, max_steps=max_steps, **keywords), tmp_path)
    for _ in range(2):  # resume does not modify its argument
        resumed = mt.resume(partial_run, boston, epochs=7)
        assert_same_run(resumed, uninterrupted)
        pd.testing.assert_frame_equal(resumed.probes, uninterrupted.probes)
        pd.testing.assert_frame_equal(resumed.work, uninterrupted.work)


def test_resume_on_other_data_raises_with_both_dataset_names(boston):
    run = mt.train(mt.mlp(), boston, epochs=2)
    for other in mt.load_dataset("iris"), mt.load_dataset("boston", seed=1):
        with pytest.raises(ValueError, match=f"'boston'.*other data: '{other.name}'"):
            mt.resume(run, other, epochs=3)
    with pytest.raises(ValueError, match="2 or more"):
        mt.resume(run, boston, epochs=1)


@pytest.mark.filterwarnings("ignore:Filled missing")
@pytest.mark.parametrize("name", ["penguins", "digits", "boston"])
def test_loaded_run_has_equal_predictions_and_repr(name, tmp_path):
    data = mt.load_dataset(name)
    run = mt.train(MODEL, data, epochs=2, skip=mt.SkipUpdates())
    loaded = save_and_load(run, tmp_path)
    assert repr(loaded) == repr(run)
    assert loaded.provenance["numpy"] == np.__version__
    assert loaded.figure().axes
    assert loaded.evaluate() == run.evaluate() == loaded.evaluate(data=data)
    assert save_and_load(run, tmp_path, data=data).diagnose() == run.diagnose()
    pd.testing.assert_frame_equal(loaded.history, run.history)

    run.save(tmp_path / "model.safetensors", model_only=True)
    model_only_run = mt.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(model_only_run.predict(data.test.x), run.predict(data.test.x), strict=True)
    np.testing.assert_array_equal(
        load_file(tmp_path / "model.safetensors")["dense1.weight"], run.model.layers[1].weight
    )
    assert "finished" in repr(model_only_run)
    assert os.path.getsize(tmp_path / "model.safetensors") < 0.7 * os.path.getsize(tmp_path / "run.safetensors")
    with pytest.raises(ValueError, match=r"train\(run.model"):
        mt.resume(model_only_run, data)


def test_custom_classes_load_when_passed_as_classes(boston, tmp_path):
    model = mt.Sequential(Scale(), mt.Dense())
    keywords = {"loss": LogCosh(), "optimizer": NormalizedSGD(0.01)}
    with pytest.raises(mt.FileError, match=r"classes=\[Scale\]"):
        save_and_load(mt.train(model, boston, epochs=1, **keywords), tmp_path)
    loaded = mt.load(tmp_path / "run.safetensors", classes=[Scale, LogCosh, NormalizedSGD])
    assert_same_run(mt.resume(loaded, boston, epochs=3), mt.train(model, boston, epochs=3, **keywords))


def test_a_comparison_saves_loads_and_exports(iris, tmp_path):
    result = mt.compare(
        {"=1+1": mt.mlp(4), "b": mt.mlp()}, iris, train_last=[1, None], lr=[0.01, 0.1], seeds=2, epochs=3
    )
    loaded = save_and_load(result, tmp_path)
    pd.testing.assert_frame_equal(loaded.runs, result.runs)
    assert repr(loaded) == repr(result)
    assert loaded.figure().axes
    assert_same_weights(loaded.best, result.best)
    loaded.export(tmp_path / "tables")
    assert pd.read_csv(tmp_path / "tables" / "summary.csv")["model"].tolist() == ["'=1+1"] * 2 + ["b"] * 2


def test_checkpoints_are_written_during_training_and_back_up_an_earlier_run(boston, tmp_path):
    def raise_in_epoch_5(row):
        if row["epoch"] == 5:
            raise RuntimeError

    path = tmp_path / "run.safetensors"
    with pytest.raises(RuntimeError):
        mt.train(MODEL, boston, epochs=8, checkpoint=path, checkpoint_every=2, callbacks=[raise_in_epoch_5])
    assert mt.load(path).epochs == 4
    assert_same_run(mt.resume(mt.load(path), boston, checkpoint=path), mt.train(MODEL, boston, epochs=8))
    mt.train(MODEL, boston, epochs=1, checkpoint=path)
    assert (mt.load(path).epochs, mt.load(tmp_path / "run.previous.safetensors").epochs) == (1, 8)


def test_full_disk_leaves_the_previous_file_intact(boston, tmp_path, monkeypatch):
    first_run = save_and_load(mt.train(MODEL, boston, epochs=1), tmp_path)

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"run\.safetensors: No space"):
        mt.train(MODEL, boston, epochs=2).save(tmp_path / "run.safetensors")
    assert_same_run(mt.load(tmp_path / "run.safetensors"), first_run)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
def test_fifty_kills_while_saving_lose_no_file(tmp_path):
    path = tmp_path / "run.safetensors"
    rng = random.Random(0)
    code = (
        "import sys, mltoolkit as mt\nrun = mt.train(mt.mlp(600, 600), mt.load_dataset('iris'), epochs=1)\n"
        "run.save(sys.argv[1]); print(flush=True)\nfor _ in range(1000): run.save(sys.argv[1])"
    )
    for _ in range(50):
        with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        assert mt.load(path).epochs == 1
    assert list(tmp_path.glob(".*.tmp")), "no kill landed inside a write"


@settings(max_examples=300)
@given(st.data())
def test_damaged_file_raises_file_error(tmp_path_factory, data):
    content = bytearray(FIXTURE.read_bytes())
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    offset = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[offset:]
    else:
        content[offset] ^= data.draw(st.integers(64, 255))
    path.write_bytes(content)
    with pytest.raises(mt.FileError, match=r"damaged\.safetensors"):
        mt.load(path)


def test_foreign_file_newer_version_and_oversized_header_raise_file_error(tmp_path):
    path = tmp_path / "other.safetensors"
    for metadata, message in (None, "did not save it"), ({"mltoolkit": "3"}, "Upgrade mltoolkit"):
        save_file({"w": np.zeros(2)}, path, metadata)
        with pytest.raises(mt.FileError, match=message):
            mt.load(path)
    header = json.dumps({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(mt.FileError, match="damaged"):
        mt.load(path)


@pytest.mark.parametrize(
    ("key", "value", "message"), [("args", [10**7], "larger than its weights"), ("class", "os.system", "os.system")]
)
def test_invalid_layer_description_raises_file_error(tmp_path, key, value, message):
    path = tmp_path / "run.safetensors"
    mt.load(FIXTURE).save(path)
    tree, _ = tensor_file.read_tree(path)
    tree["model"]["network"]["layers"][1][key] = value
    tensor_file.write_tree(path, tree)
    with pytest.raises(mt.FileError, match=message):
        mt.load(path)


def test_format_1_file_loads_its_settings_history_and_state():
    """The fixture is never rewritten: every later release must open it."""
    run = mt.load(FIXTURE)
    data = mt.load_dataset("penguins")
    assert (run.steps, len(run.history), run.settings.skip.rate, run.best_epoch) == (17, 2, 0.5, 2)
    assert run.evaluate(data=data) == pytest.approx(run.evaluate(), rel=1e-5)
    assert mt.resume(run, data, epochs=10).history["loss"].iloc[-1] < run.history["loss"].iloc[-1]


def test_model_larger_than_memory_raises_with_its_size(boston):
    with pytest.raises(ValueError, match=r"would need 16\.0 TB"):
        mt.train(mt.mlp(10**6, 10**6), boston)
    with pytest.raises(ValueError, match="every run would need"):
        mt.compare(mt.mlp(4000, 4000), boston, seeds=4000)


def test_weights_are_matched_by_name_when_a_class_has_changed(boston, tmp_path):
    def create_affine_class(*names):
        class Affine(mt.Layer):
            def build(self, shape, rng):
                for name in names:
                    self.add_param(name, np.full(shape, len(name)))

            def forward(self, x):
                return x

        return Affine

    run = mt.train(mt.Sequential(create_affine_class("gain", "shift")(), mt.Dense()), boston, epochs=0)
    run.save(tmp_path / "run")
    weights = mt.load(tmp_path / "run", classes=[create_affine_class("shift", "gain")]).model.weights()
    for name, tensor in run.model.weights().items():
        np.testing.assert_array_equal(weights[name], tensor)
    with pytest.raises(mt.FileError, match="do not fit"):
        mt.load(tmp_path / "run", classes=[create_affine_class("gain", "offset")])
