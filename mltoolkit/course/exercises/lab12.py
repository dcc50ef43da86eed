"""Checks for lab 12: imbalanced classes and time series."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall


def check_precision_recall(answer: Any, rng: np.random.RandomState) -> None:
    for _ in range(4):
        counts = 1 + rng.permutation(5)[:4]  # distinct, so that precision and recall differ
        true_positives, false_positives, false_negatives, true_negatives = counts
        outcomes = rng.permutation(np.repeat(np.arange(4), counts))
        precision = true_positives / (true_positives + false_positives)
        recall = true_positives / (true_positives + false_negatives)
        correct_count = true_positives + true_negatives
        mistakes = {
            "The two are swapped. Precision divides by the number of predicted positives.": (recall, precision),
            "A true positive is positive in both arrays. == also counts the true negatives.": (
                correct_count / (true_positives + false_positives),
                correct_count / (true_positives + false_negatives),
            ),
        }
        call = AnswerCall(answer, is_positive=np.isin(outcomes, (0, 2)), is_predicted=np.isin(outcomes, (0, 1)))
        hint = "Return (precision, recall). TP + FP is the number of predicted positives, and TP + FN of actual ones."
        call.require_result((precision, recall), mistakes, hint)


def check_class_weights(answer: Any, rng: np.random.RandomState) -> None:
    for class_count in 2, 3, 5:
        counts = 1 + rng.permutation(8)[:class_count]
        labels = rng.permutation(np.repeat(np.arange(class_count), counts))
        expected = len(labels) / (class_count * counts)
        mistakes = {
            "Divide by the number of classes, K, as well.": expected * class_count,
            "Compute K from labels: there can be more than two classes.": expected * class_count / 2,
            "Those are the class frequencies. A rare class needs a larger weight.": counts / len(labels),
            "Multiply by n / K, so that the samples' mean weight is 1.": 1 / counts,
            "Return one weight for each class, not for each sample.": expected[labels],
        }
        call = AnswerCall(answer, labels=labels)
        call.require_result(expected, mistakes, "n is len(labels), n_k is np.bincount(labels), and K is its length.")


def check_windows(answer: Any, rng: np.random.RandomState) -> None:
    for window in 2, 3, 5:
        series = rng.permutation(90)[: window + rng.randint(3, 6)]
        all_windows = np.lib.stride_tricks.sliding_window_view(series, window)
        x = all_windows[:-1]
        y = series[window:]
        mistakes = {
            "Each target is inside its own window, which leaks it. Take the next value.": (x, x[:, -1]),
            "The last window that has a target is missing.": (x[:-1], y[:-1]),
            "The final window has no target, so exclude it.": (all_windows, y),
        }
        call = AnswerCall(answer, series=series, window=window)
        hint = "Return (x, y). Row i of x starts at series[i], and y[i] is the first value after that row."
        call.require_result((x, y), mistakes, hint)


def check_naive_mae(answer: Any, rng: np.random.RandomState) -> None:
    for lag in 1, 2, int(rng.randint(3, 8)):
        series = rng.normal(50, 10, 12)
        errors = series[lag:] - series[:-lag]
        mistakes = {
            "Take the absolute value of each error before the mean.": errors.mean(),
            "That is the mean squared error. Use absolute values.": np.square(errors).mean(),
            "Compare values that are lag steps apart, not adjacent ones.": np.abs(np.diff(series)).mean(),
            "np.roll wraps around. The first lag values have no prediction.": np.abs(
                series - np.roll(series, lag)
            ).mean(),
            "Divide by the number of predictions, not by len(series).": np.abs(errors).sum() / len(series),
        }
        call = AnswerCall(answer, series=series, lag=lag)
        call.require_result(np.abs(errors).mean(), mistakes, "The targets are series[lag:]. Which slice predicts them?")


CHECKS = {1: check_precision_recall, 2: check_class_weights, 3: check_windows, 4: check_naive_mae}
