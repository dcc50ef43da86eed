"""Classification metrics, reports and curves against scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mltoolkit as mt
from mltoolkit.nn.classification_metrics import ClassPredictions
from mltoolkit.training.metric_definitions import get_class_metric

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]  # scikit-learn warns about absent classes


@pytest.fixture(scope="module")
def reference():
    return pytest.importorskip("sklearn.metrics")


@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_metrics_equal_scikit_learn_with_ties_and_absent_classes(reference, class_count):
    rng = np.random.default_rng(class_count)
    labels = np.arange(class_count)
    for _ in range(30):
        y = rng.integers(class_count, size=rng.integers(2, 25))
        counts = rng.integers(1, 4, size=(len(y), class_count))
        probabilities = counts / counts.sum(axis=1, keepdims=True)
        predicted = probabilities.argmax(axis=1)
        predictions = ClassPredictions(y[:, None] == labels, predicted[:, None] == labels, probabilities)
        average = "macro"
        scores = probabilities
        indicators = predictions.actual
        if class_count == 2:
            average = "binary"
            scores = probabilities[:, 1]
            indicators = y
        expected = {
            "precision": reference.precision_score(y, predicted, average=average),
            "recall": reference.recall_score(y, predicted, average=average),
            "f1": reference.f1_score(y, predicted, average=average),
            "balanced_accuracy": reference.balanced_accuracy_score(y, predicted),
            "auc": reference.roc_auc_score(indicators, scores),
            "average_precision": reference.average_precision_score(indicators, scores),
            "top_1_accuracy": reference.top_k_accuracy_score(y, scores, k=1, labels=labels),
            "top_2_accuracy": reference.top_k_accuracy_score(y, scores, k=2, labels=labels),
        }
        actual = {name: get_class_metric(name)(predictions) for name in expected}
        assert actual == pytest.approx(expected, nan_ok=True)


def test_scikit_learn_functions_work_unchanged(reference):
    data = mt.load_dataset("breast_cancer")
    run = mt.train(mt.mlp(), data, epochs=1)
    macro_recall = partial(reference.recall_score, average="macro")
    functions = [reference.roc_auc_score, reference.log_loss, macro_recall]
    scores = run.evaluate(metrics=["auc", "balanced_accuracy", *functions])
    assert scores["roc_auc_score"] == pytest.approx(scores["auc"])
    assert scores["log_loss"] == pytest.approx(scores["cross_entropy"])
    assert scores["recall_score"] == pytest.approx(scores["balanced_accuracy"])


def test_report_and_curves_equal_scikit_learn(reference, iris):
    from sklearn.calibration import calibration_curve

    run = mt.train(mt.mlp(4), iris, epochs=10)
    expected = reference.classification_report(iris.test.y, run.predict(iris.test.x), output_dict=True)
    del expected["accuracy"]
    np.testing.assert_allclose(run.classification_report(), pd.DataFrame(expected).T)

    is_positive = iris.test.y == run.model.classes[-1]
    scores = run.predict_proba(iris.test.x)[:, -1]
    precisions, recalls, _ = reference.precision_recall_curve(is_positive, scores)
    expected_curves = {
        run.plot_roc: reference.roc_curve(is_positive, scores, drop_intermediate=False)[:2],
        run.plot_precision_recall: (recalls[::-1], precisions[::-1]),
        run.plot_calibration: calibration_curve(is_positive, scores, n_bins=10)[::-1],
    }
    for plot, expected_curve in expected_curves.items():
        np.testing.assert_allclose(plot(ax=Figure().subplots()).lines[-1].get_data(), expected_curve)


def test_multilabel_metrics_equal_scikit_learn(reference):
    x = np.random.default_rng(0).normal(size=(200, 3))
    data = mt.Dataset(x, pd.DataFrame(x > [0, 0.5, 1], columns=["a", "b", "c"]).astype(int), task="multilabel")
    metrics = ["f1", "auc", "average_precision", "micro_f1", reference.hamming_loss, reference.roc_auc_score]
    run = mt.train(mt.mlp(4), data, epochs=3, lr=0.02, metrics=metrics)
    y = data.validation.y
    predicted = run.predict(data.validation.x)
    probabilities = run.predict_proba(data.validation.x)
    expected = {
        "val_f1": reference.f1_score(y, predicted, average="macro"),
        "val_micro_f1": reference.f1_score(y, predicted, average="micro"),
        "val_auc": reference.roc_auc_score(y, probabilities),
        "val_roc_auc_score": reference.roc_auc_score(y, probabilities),
        "val_average_precision": reference.average_precision_score(y, probabilities),
        "val_hamming_loss": reference.hamming_loss(y, predicted),
    }
    assert run.history.iloc[-1][list(expected)].to_dict() == pytest.approx(expected)
    report = run.classification_report("validation")
    assert report.index.tolist() == ["a", "b", "c", "macro avg", "weighted avg"]
    assert report.loc["weighted avg", "f1"] == pytest.approx(reference.f1_score(y, predicted, average="weighted"))


def test_soft_targets_count_as_their_most_probable_class(reference):
    rng = np.random.default_rng(0)
    data = mt.Dataset(rng.normal(size=(100, 2)), rng.dirichlet([1, 1, 1], 100), task="classification")
    run = mt.train(mt.mlp(), data, epochs=1, metrics=["f1"])
    expected = reference.f1_score(data.test.y.argmax(axis=1), run.predict(data.test.x), average="macro")
    assert run.evaluate()["f1"] == pytest.approx(expected)


def test_each_step_of_a_sequence_is_a_sample(reference):
    x = np.random.default_rng(0).normal(size=(60, 5, 2))
    data = mt.Dataset(x, np.where(x[..., 0] > 0, "up", "down"), task="classification")
    model = mt.Sequential(mt.RNN(4, sequences=True), mt.Dense())
    run = mt.train(model, data, epochs=2, metrics=["f1", partial(reference.f1_score, pos_label="up")])
    expected = reference.f1_score(data.validation.y.ravel(), run.predict(data.validation.x).ravel(), pos_label="up")
    assert run.history[["val_f1", "val_f1_score"]].iloc[-1].tolist() == pytest.approx([expected, expected])
