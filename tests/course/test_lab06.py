import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_rejected


def compute_rms(array):
    return np.linalg.norm(array) / np.sqrt(array.size)


def create_probability_answer(magnitude=compute_rms, maximum=1):
    return lambda dy, x, w, lr, threshold: min(maximum, magnitude(dy) * magnitude(x) / magnitude(w) * lr / threshold)


def compute_clipped_probability(dy, x, w, lr, threshold):
    return np.clip(np.sqrt((dy**2).mean() * (x**2).mean() / (w**2).mean()) * lr / threshold, 0, 1)


CORRECT_ANSWERS = [
    (1, create_probability_answer()),
    (1, compute_clipped_probability),
    (2, lambda size, rate: round(size / (1 - rate))),
    (2, lambda size, rate: np.rint(size * (1 + rate / (1 - rate)))),
    (3, lambda dy, count: np.argsort(-np.linalg.norm(dy, axis=0))[:count]),
    (3, lambda dy, count: sorted(range(dy.shape[1]), key=lambda unit: dy[:, unit] @ dy[:, unit])[-count:]),
]
WRONG_ANSWERS = [
    (1, create_probability_answer(maximum=np.inf), "at most 1"),
    (1, create_probability_answer(np.linalg.norm), "number of elements"),
    (1, create_probability_answer(lambda array: np.abs(array).mean()), "np.sqrt"),
    (2, lambda size, rate: round(size / rate), "skipped, not applied"),
    (2, lambda size, rate: round(1 / (1 - rate)), "Convert it to samples"),
    (2, lambda size, rate: int(size / (1 - rate)), "round down"),
    (2, lambda size, rate: None, "return statement"),
    (3, lambda dy, count: np.argsort((dy**2).sum(axis=0))[:count], "lowest scores"),
    (3, lambda dy, count: np.argsort(dy.sum(axis=0) ** 2)[-count:], "Square before"),
    (3, lambda dy, count: np.argsort(np.abs(dy).sum(axis=0))[-count:], "not absolute values"),
    (3, lambda dy, count: np.sort((dy**2).sum(axis=0))[-count:], "indices"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(6, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(6, exercise, answer, expected_hint)
