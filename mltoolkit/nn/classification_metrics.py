"""Metrics of a classifier, as scikit-learn defines them. TP, FP and FN count true and false positives and negatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mltoolkit.utils.arrays import Array

CALIBRATION_BIN_COUNT = 10


@dataclass
class ClassPredictions:
    """Arrays shaped (N samples, K classes). A boolean row has one True, or any number if ``is_multilabel``."""

    actual: Array
    predicted: Array
    probabilities: Array
    is_multilabel: bool = False

    @property
    def is_binary(self) -> bool:
        return self.actual.shape[1] == 2 and not self.is_multilabel

    def get_positive_classes(self) -> list[int]:
        """The classes that are each scored against the rest. Of two classes, only the second is."""
        if self.is_binary:
            return [1]
        return list(range(self.actual.shape[1]))

    def get_averaged_classes(self) -> Array:
        """The classes of a macro average. It omits a class that is neither present nor predicted."""
        if self.is_binary or self.is_multilabel:
            return np.array(self.get_positive_classes())
        return np.flatnonzero(self.actual.any(axis=0) | self.predicted.any(axis=0))


def compute_class_scores(actual: Array, predicted: Array) -> dict[str, Array]:
    """Return these scores for each column of two boolean matrices. A score with a zero denominator is 0.

    ::

        precision = TP / (TP + FP)      recall = TP / (TP + FN)      f1 = 2·TP / (2·TP + FP + FN)
    """
    true_positives = np.count_nonzero(actual & predicted, axis=0)
    actual_counts = np.count_nonzero(actual, axis=0)
    predicted_counts = np.count_nonzero(predicted, axis=0)
    return {
        "precision": true_positives / np.maximum(predicted_counts, 1),
        "recall": true_positives / np.maximum(actual_counts, 1),
        "f1": 2 * true_positives / np.maximum(actual_counts + predicted_counts, 1),
    }


def compute_macro_score(name: str, predictions: ClassPredictions) -> float:
    """The unweighted mean over classes of "precision", "recall" or "f1"."""
    scores = compute_class_scores(predictions.actual, predictions.predicted)[name]
    return float(scores[predictions.get_averaged_classes()].mean())


def compute_balanced_accuracy(predictions: ClassPredictions) -> float:
    """The mean recall of the classes that are present."""
    recalls = compute_class_scores(predictions.actual, predictions.predicted)["recall"]
    return float(recalls[predictions.actual.any(axis=0)].mean())


def compute_top_k_accuracy(k: int, predictions: ClassPredictions) -> float:
    """The fraction of samples whose class is among the ``k`` most probable. In a tie, the later class ranks first."""
    if predictions.is_binary and k == 1:
        return float(predictions.predicted[predictions.actual].mean())
    probabilities = predictions.probabilities
    true_class_probabilities = probabilities[predictions.actual][:, None]
    is_later_class = np.arange(probabilities.shape[1]) > predictions.actual.argmax(axis=1)[:, None]
    is_tied = probabilities == true_class_probabilities
    is_ranked_higher = (probabilities > true_class_probabilities) | (is_tied & is_later_class)
    return float(np.mean(is_ranked_higher.sum(axis=1) < k))


def _count_positives_by_threshold(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    """Return TP and FP with each distinct score as the threshold, from the highest to the lowest."""
    order = np.argsort(-scores)
    last_tied_indices = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true_positives = np.cumsum(is_positive[order])[last_tied_indices]
    return true_positives, last_tied_indices + 1 - true_positives


def compute_roc_curve(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    """Return the false and the true positive rates, from (0, 0) to (1, 1). Without both classes, one rate is NaN."""
    true_positives, false_positives = _count_positives_by_threshold(is_positive, scores)
    with np.errstate(invalid="ignore"):
        return np.append(0, false_positives) / false_positives[-1], np.append(0, true_positives) / true_positives[-1]


def compute_precision_recall_curve(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    """Return the recalls and the precisions, starting at (0, 1)."""
    true_positives, false_positives = _count_positives_by_threshold(is_positive, scores)
    recalls = true_positives / max(true_positives[-1], 1)
    precisions = true_positives / (true_positives + false_positives)
    return np.append(0, recalls), np.append(1, precisions)


def compute_calibration_curve(is_positive: Array, probabilities: Array, bin_count: int) -> tuple[Array, Array]:
    """Return the mean probability and the fraction of positives in each non-empty bin. Bins have equal widths."""
    inner_edges = np.linspace(0, 1, bin_count + 1)[1:-1]
    bin_indices = np.searchsorted(inner_edges, probabilities)
    sample_counts = np.bincount(bin_indices)
    is_used = sample_counts > 0
    mean_probabilities = np.bincount(bin_indices, probabilities)[is_used] / sample_counts[is_used]
    positive_fractions = np.bincount(bin_indices, is_positive)[is_used] / sample_counts[is_used]
    return mean_probabilities, positive_fractions


def compute_auc(is_positive: Array, scores: Array) -> float:
    """The area under the ROC curve, by the trapezoidal rule."""
    false_positive_rates, true_positive_rates = compute_roc_curve(is_positive, scores)
    return float(np.trapezoid(true_positive_rates, false_positive_rates))


def compute_average_precision(is_positive: Array, scores: Array) -> float:
    """AP = Σₙ (recallₙ − recallₙ₋₁)·precisionₙ, over the thresholds n."""
    recalls, precisions = compute_precision_recall_curve(is_positive, scores)
    return float(np.sum(np.diff(recalls) * precisions[1:]))


def compute_one_vs_rest_mean(compute_score: Callable[[Array, Array], float], predictions: ClassPredictions) -> float:
    """The unweighted mean of a binary score, with each class in turn as the positive one."""
    scores = []
    for index in predictions.get_positive_classes():
        scores.append(compute_score(predictions.actual[:, index], predictions.probabilities[:, index]))
    return float(np.mean(scores))
