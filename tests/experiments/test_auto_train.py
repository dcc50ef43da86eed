"""auto_train, and the merging of ensemble members."""

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit.experiments import auto_recipes
from mltoolkit.experiments.auto_train import auto_train
from mltoolkit.experiments.ensembles import merge_members


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(auto_recipes, "MIN_STEPS", 30)
    monkeypatch.setattr(auto_recipes, "TARGET_EPOCHS", 4)


def create_regression_data(sample_count, **options):
    rng = np.random.RandomState(0)
    x = pd.DataFrame({"size": rng.randn(sample_count), "color": rng.choice(["red", "blue"], sample_count)})
    y = np.column_stack([3 * x["size"], x["size"] + 2 * (x["color"] == "red")])
    return mt.Dataset(x, y, task="regression", **options)


@pytest.mark.parametrize("hidden_widths", [(4,), (5, 3), (3, 4, 2)])
def test_merged_model_predicts_the_mean_of_its_members(hidden_widths):
    data = create_regression_data(60)
    members = [mt.train(mt.mlp(*hidden_widths), data, epochs=2, seed=seed).model for seed in range(3)]
    expected = np.mean([member.predict(data.test.x) for member in members], axis=0)
    np.testing.assert_allclose(merge_members(members).predict(data.test.x), expected, atol=1e-5)


def test_run_saves_loads_and_fine_tunes_but_does_not_resume(short_training, tmp_path):
    data = mt.load_dataset("iris")
    run = auto_train(data)
    assert run.evaluate()["accuracy"] > 0.85
    run.save(tmp_path / "run.safetensors")
    loaded = mt.load(tmp_path / "run.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(data.test.x), run.predict_proba(data.test.x))
    assert "ensemble" in repr(loaded)
    assert len(loaded.history) == loaded.settings.epochs
    assert mt.train(loaded.model, data, epochs=1, train_last=1).evaluate()["accuracy"] > 0.85
    with pytest.raises(ValueError, match="no optimizer state"):
        mt.resume(loaded, data)


def test_seed_determines_the_result_without_a_validation_split(short_training):
    data = create_regression_data(100, validation=0)
    first, repeated, other = (auto_train(data, seed=seed).predict(data.test.x) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert np.abs(first - data.test.y).mean() < 0.4


def test_held_out_targets_do_not_affect_the_model(short_training):
    data = create_regression_data(100)
    expected = auto_train(data).predict(data.test.x)
    data.test.y = -data.test.y
    data.validation.y = -data.validation.y
    np.testing.assert_array_equal(auto_train(data).predict(data.test.x), expected)


def test_tiny_table_skips_cross_validation(short_training):
    data = mt.Dataset([[0.1], [0.2], [0.8], [0.9]], ["a", "a", "b", "b"], validation=0, test=0)
    run = auto_train(data)
    assert run.predict([[0.0], [1.0]]).tolist() == ["a", "b"]
    assert "too small for cross-validation" in run.trainable_summary


def test_large_validation_split_enables_early_stopping(short_training):
    run = auto_train(create_regression_data(1500, validation=0.7, test=0.1))
    assert run.settings.patience == auto_recipes.EARLY_STOPPING_EPOCHS
    assert run.best_epoch is None
    assert "best epochs" in run.trainable_summary


def test_images_sequences_and_text_are_refused():
    sequences = mt.Dataset(np.random.RandomState(0).randn(20, 9, 2), np.arange(20) % 2, layout="NTF")
    datasets = {"images": mt.load_dataset("digits"), "sequences": sequences, "text": mt.load_dataset("sonnets")}
    for kind, data in datasets.items():
        with pytest.raises(ValueError, match=f"only tables.*{kind}"):
            auto_train(data)


@pytest.mark.slow
def test_noisy_labels_are_fitted_as_well_as_by_logistic_regression():
    linear_model = pytest.importorskip("sklearn.linear_model")
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.RandomState(3)
    x = rng.randn(4000, 20)
    data = mt.Dataset(x, x[:, :5].sum(axis=1) / 2 + rng.logistic(size=4000) > 1, test=0.6)
    baseline = linear_model.LogisticRegression().fit(data.train.x, data.train.y)
    expected = metrics.log_loss(data.test.y, baseline.predict_proba(data.test.x))
    assert auto_train(data).evaluate()["loss"] < expected + 0.01


@pytest.mark.slow
def test_onnx_export_matches_the_ensemble(short_training, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    data = create_regression_data(100)
    run = auto_train(data)
    mt.export_onnx(run.model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    [output] = session.run(None, {session.get_inputs()[0].name: run.model.onnx_input(data.test.x)})
    np.testing.assert_allclose(output, run.predict(data.test.x), atol=1e-4)
