"""Multilabel, soft, image and sequence targets, and the losses that change a model's outputs."""

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit.nn.reshape import Reshape
from mltoolkit.results.baselines import compute_baselines

RNG = np.random.default_rng(0)
X = RNG.standard_normal((120, 4))
LABELS = (X[:, :3] > 0).astype(int)
PROBABILITIES = np.exp(2 * X[:, :3]) / np.exp(2 * X[:, :3]).sum(axis=1, keepdims=True)
IMAGES = RNG.integers(0, 256, (120, 6, 5, 3), np.uint8)
GRAY_IMAGES = RNG.integers(0, 256, (120, 6, 6), np.uint8)
SEQUENCES = RNG.standard_normal((120, 8, 2))
STEP_LABELS = np.array(["down", "flat", "up"])[np.digitize(SEQUENCES[..., 0], [-0.5, 0.5])]
STEP_VALUES = 50 + 10 * SEQUENCES[..., ::-1]
QUANTILES = mt.Quantile([0.1, 0.5, 0.9])
LINEAR = mt.Sequential(mt.Dense())
PIXEL_AUTOENCODER = mt.Sequential(mt.Conv2d(3, 1), mt.Sigmoid())

# name → (x, y, Dataset's options, model, loss, the shape of one prediction)
CASES = {
    "hinge": (X, PROBABILITIES.argmax(axis=1), {}, LINEAR, mt.Hinge(), ()),
    "binary hinge": (X, LABELS[:, 0], {}, mt.Dense(1), mt.Hinge(), ()),
    "quantiles": (X, X[:, 0], {}, LINEAR, QUANTILES, (3,)),
    "quantiles of two targets": (X, X[:, :2], {}, LINEAR, QUANTILES, (2, 3)),
    "gaussian": (X, X[:, :2], {}, LINEAR, mt.GaussianNLL(), (2,)),
    "multilabel": (X, LABELS, {}, LINEAR, None, (3,)),
    "multilabel sigmoid": (X, LABELS, {}, mt.Sequential(mt.Dense(), mt.Sigmoid()), None, (3,)),
    "masks": (IMAGES, IMAGES[..., 0] > 127, {}, mt.Conv2d(1, 1), None, (6, 5)),
    "soft": (X, PROBABILITIES, {"task": "classification"}, LINEAR, mt.CrossEntropy(temperature=2), ()),
    "convolutional": (IMAGES, IMAGES, {}, PIXEL_AUTOENCODER, mt.BinaryCrossEntropy(), (6, 5, 3)),
    "dense": (IMAGES, IMAGES, {}, mt.Sequential(mt.Flatten(), mt.Dense(8), mt.Dense()), None, (6, 5, 3)),
    "gray": (GRAY_IMAGES, GRAY_IMAGES, {}, mt.Sequential(mt.Conv2d(1, 1), mt.Sigmoid()), None, (6, 6)),
    "steps": (SEQUENCES, STEP_VALUES, {}, mt.Sequential(mt.LSTM(4, sequences=True), mt.Dense()), None, (8, 2)),
    "steps by Conv1d": (SEQUENCES, STEP_VALUES, {}, mt.Conv1d(2, 1), None, (8, 2)),
    "step value": (SEQUENCES, STEP_VALUES[..., 0], {}, LINEAR, None, (8,)),
    "step quantiles": (SEQUENCES, STEP_VALUES, {}, LINEAR, QUANTILES, (8, 2, 3)),
    "step labels": (SEQUENCES, STEP_LABELS, {}, LINEAR, mt.CrossEntropy(label_smoothing=0.1), (8,)),
    "step labels by Conv1d": (SEQUENCES, STEP_LABELS, {}, mt.Conv1d(3, 1), None, (8,)),
}


def train_case(name, epochs=2, **options):
    x, y, dataset_options, model, loss, _ = CASES[name]
    data = mt.Dataset(x, y, **dataset_options)
    return mt.train(model, data, loss=loss, epochs=epochs, progress=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_resumed_run_equals_uninterrupted_run(name, tmp_path):
    run = train_case(name, epochs=1)
    run.save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), run.data, epochs=2, progress=False)
    expected = train_case(name, epochs=resumed.epochs).predict(run.data.test.x)
    assert expected.shape[1:] == CASES[name][-1]
    np.testing.assert_array_equal(resumed.predict(run.data.test.x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stacks_ensembles_and_fine_tuning(name, tmp_path):
    run = train_case(name)
    data = run.data
    metric = data.targets.metric
    assert run.history[f"val_{metric}"].iloc[-1] == pytest.approx(run.evaluate("validation")[metric], rel=1e-4)
    assert run.evaluate(data.test.x, data.test.y) == pytest.approx(run.evaluate())
    assert np.isfinite(compute_baselines(data)[f"test_{metric}"]).all()
    assert isinstance(run.diagnose(), list)

    _, _, _, model, loss, _ = CASES[name]
    comparison = mt.compare(model, data, loss=loss, epochs=2, seeds=2, progress=False)
    comparison.save_report(tmp_path / "report.html")
    ensemble = train_case(name, ensemble=2)
    assert ensemble.predict(data.test.x).shape == run.predict(data.test.x).shape
    tuned = mt.train(run.model, data, epochs=2, progress=False)
    assert not tuned.model.adaptations
    assert tuned.evaluate("train")["loss"] < run.evaluate("train")["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_onnx_output_equals_the_prediction(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train_case(name)
    x = run.data.test.x
    mt.export_onnx(run.model, tmp_path / "model.onnx")
    [actual] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": run.model.onnx_input(x)})
    if run.data.task == "regression":
        expected = run.predict(x)
    elif "hinge" in name:
        expected = run.model.predict_scores(x)
    else:
        expected = run.predict_proba(x)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["convolutional", "gray", "steps by Conv1d", "step value"])
def test_predictions_have_the_layout_and_units_of_y(name):
    run = train_case(name, epochs=20, optimizer=mt.Adam(0.1))
    y = run.data.test.y
    error = np.abs(run.predict(run.data.test.x) - y).mean()
    assert error < 0.15 * y.std()
    assert run.evaluate()["mae"] == pytest.approx(error, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", ["multilabel", "masks", "step labels by Conv1d", "hinge", "binary hinge"])
def test_labels_are_learned(name):
    run = train_case(name, epochs=20, optimizer=mt.Adam(0.1))
    accuracy = np.mean(run.predict(run.data.test.x) == run.data.test.y)
    assert accuracy > 0.85
    assert run.evaluate()["accuracy"] == pytest.approx(accuracy)


def test_soft_targets_are_fitted_as_given():
    run = train_case("soft", epochs=60, optimizer=mt.Adam(0.1))
    np.testing.assert_allclose(run.predict_proba(X), PROBABILITIES, atol=0.02)


def test_quantiles_and_standard_deviation_are_in_target_units():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((3000, 1))
    data = mt.Dataset(x, 100 + 20 * x[:, 0] + 5 * rng.standard_normal(3000))
    options = {"epochs": 30, "batch_size": 256, "optimizer": mt.Adam(0.03), "progress": False}
    run = mt.train(LINEAR, data, loss=QUANTILES, **options)
    np.testing.assert_allclose(run.predict([[0.0]]), [[100 - 1.28 * 5, 100, 100 + 1.28 * 5]], atol=1)
    run = mt.train(run.model, data, loss=mt.GaussianNLL(), **options)
    np.testing.assert_allclose(run.predict([[0.0]]), [100], atol=1)
    np.testing.assert_allclose(run.predict_std([[0.0]]), [5], atol=0.5)


def test_sigmoid_before_reshape_is_applied_once():
    model = mt.Sequential(mt.Flatten(), mt.Dense(), mt.Sigmoid(), Reshape((6, 6)))
    data = mt.Dataset(GRAY_IMAGES, GRAY_IMAGES)
    run = mt.train(model, data, loss=mt.BinaryCrossEntropy(), epochs=1, progress=False)
    p = run.predict(data.test.x) / 255
    y = data.test.y / 255
    assert run.evaluate()["loss"] == pytest.approx(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), rel=1e-5)


def test_hinge_has_no_probabilities():
    run = train_case("hinge")
    assert "cross_entropy" not in run.evaluate()
    with pytest.raises(ValueError, match="scores, not probabilities"):
        run.predict_proba(X)


@pytest.mark.parametrize(
    ("x", "y", "task", "loss", "message"),
    [
        (X, LABELS, "classification", None, 'task="multilabel"'),
        (X, 2 * LABELS, "multilabel", None, "0 or 1 in every cell"),
        (X, LABELS, None, mt.CrossEntropy(), "selects one class"),
        (X, LABELS[:, 0], None, mt.CrossEntropy(temperature=2), "y holds labels"),
        (X, LABELS[:, 0], None, mt.GaussianNLL(), "is for regression"),
        (X, X[:, 0], None, mt.BinaryCrossEntropy(), "between 0 and 1"),
        (SEQUENCES, np.digitize(SEQUENCES[..., 0], [-0.5, 0.5]), None, None, "class id or a measurement"),
        (SEQUENCES, STEP_VALUES[:, :5], None, None, r"the targets need \(5, 2\)"),
    ],
)
def test_mismatched_targets_are_rejected(x, y, task, loss, message):
    with pytest.raises(ValueError, match=message):
        mt.train(LINEAR, mt.Dataset(x, y, task=task), loss=loss, epochs=1, progress=False)


def test_sample_weights_align_with_the_source():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(weight=np.linspace(0, 2, 120))
    test = (frame[100:], X[100:, 0] ** 2)
    data = mt.Dataset(frame[:100], X[:100, 0] ** 2, sample_weight="weight", test=test)
    assert data.inputs.columns == list("abcd")
    np.testing.assert_array_equal(data.sample_weights, np.r_[frame["weight"][:100], np.ones(20)])
    fingerprints = {mt.Dataset(X, LABELS, sample_weight=weights).fingerprint for weights in (None, frame["weight"])}
    assert len(fingerprints) == 2


@pytest.mark.parametrize("weights", [np.full(120, -1), np.full(120, np.nan), np.zeros(120), np.ones(5), "weight"])
def test_invalid_sample_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        mt.Dataset(X, LABELS, sample_weight=weights)


@pytest.mark.slow
def test_multilabel_metrics_equal_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    run = train_case("multilabel")
    scores = run.evaluate(X, LABELS, metrics=["f1", "auc"])
    predicted = run.predict(X)
    assert scores["subset_accuracy"] == pytest.approx(metrics.accuracy_score(LABELS, predicted))
    assert scores["micro_f1"] == pytest.approx(metrics.f1_score(LABELS, predicted, average="micro"))
    assert scores["f1"] == pytest.approx(metrics.f1_score(LABELS, predicted, average="macro"))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(LABELS, run.predict_proba(X)))


def test_negative_loss_is_not_diagnosed_as_overfitting():
    data = mt.Dataset(X, X[:, 0] + 0.1 * np.random.default_rng(2).standard_normal(120))
    run = mt.train(LINEAR, data, loss=mt.GaussianNLL(), optimizer=mt.Adam(0.05), epochs=40, progress=False)
    assert run.history["val_loss"].iloc[-1] < 0
    assert "overfitting" not in repr(run.diagnose())
