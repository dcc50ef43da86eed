import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_rejected


def stack_windows(series, window):
    return np.array([series[start : start + window] for start in range(len(series) - window + 1)])


def stack_lagged_columns(series, window):
    return np.column_stack([series[offset : offset - window] for offset in range(window)]), list(series[window:])


def divide_by_totals(count, actual, predicted):
    return count / predicted.sum(), count / actual.sum()


CORRECT_ANSWERS = [
    (1, lambda actual, predicted: (actual[predicted].mean(), predicted[actual].mean())),
    (1, lambda actual, predicted: divide_by_totals((actual & predicted).sum(), actual, predicted)),
    (2, lambda labels: np.bincount(labels).mean() / np.bincount(labels)),
    (2, lambda labels: [1 / np.mean(labels == label) / len(set(labels)) for label in np.unique(labels)]),
    (3, lambda series, window: (stack_windows(series[:-1], window), series[window:])),
    (3, stack_lagged_columns),
    (4, lambda series, lag: np.abs(series[:-lag] - series[lag:]).mean()),
    (4, lambda series, lag: np.mean([abs(series[index] - series[index - lag]) for index in range(lag, len(series))])),
]
WRONG_ANSWERS = [
    (1, lambda actual, predicted: (predicted[actual].mean(), actual[predicted].mean()), "swapped"),
    (1, lambda actual, predicted: divide_by_totals((actual == predicted).sum(), actual, predicted), "true negatives"),
    (1, lambda actual, predicted: (actual == predicted).mean(), "Return (precision, recall)"),
    (2, lambda labels: len(labels) / np.bincount(labels), "number of classes"),
    (2, lambda labels: len(labels) / (2 * np.bincount(labels)), "more than two"),
    (2, lambda labels: np.bincount(labels) / len(labels), "frequencies"),
    (3, lambda series, window: (stack_windows(series[:-1], window), series[window - 1 : -1]), "leaks"),
    (3, lambda series, window: (stack_windows(series[:-2], window), series[window:-1]), "missing"),
    (3, lambda series, window: (stack_windows(series, window), series[window:]), "no target"),
    (4, lambda series, lag: np.mean(series[lag:] - series[:-lag]), "absolute value"),
    (4, lambda series, lag: np.abs(np.diff(series)).mean(), "not adjacent"),
    (4, lambda series, lag: np.abs(series - np.roll(series, lag)).mean(), "wraps around"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(12, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(12, exercise, answer, expected_hint)
