"""The checks of lab 4 accept right answers, and give each wrong answer its hint."""

import math

import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_not_done, assert_rejected, raise_not_implemented


@pytest.mark.parametrize(("exercise", "answer"), [(1, np.log), (1, lambda class_count: -math.log(1 / class_count))])
def test_right_answer_is_accepted(exercise, answer):
    assert_accepted(4, exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (1, np.log2, "base 2"),
        (1, np.log10, "base 10"),
        (1, lambda class_count: np.log(1 / class_count), "negative logarithm"),
        (1, lambda class_count: np.log(10), "from class_count"),
        (2, lambda: -1, "not negative"),
        (2, lambda: np.inf, "finite"),
        (3, lambda: (64, 64), "128 units"),
        (3, lambda: 48, "tuple"),
        (3, lambda: (64, -16), "positive"),
    ],
)
def test_wrong_answer_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(4, exercise, answer, expected_hint)


@pytest.mark.parametrize("exercise", [1, 2, 3])
def test_blank_answer_is_not_done(exercise):
    assert_not_done(4, exercise, raise_not_implemented)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer"), [(2, lambda: 1.0), (2, lambda: 10), (3, lambda: (24, 24)), (3, lambda: [16, 16, 16])]
)
def test_right_answer_that_trains_is_accepted(exercise, answer):
    assert_accepted(4, exercise, answer, seeds=[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (2, lambda: 0, "Increase"),
        (2, lambda: 0.01, "Increase"),
        (2, lambda: 0.03, "Increase"),
        (3, lambda: (2, 2), "underfits"),
        (3, lambda: (), "underfits"),
    ],
)
def test_wrong_answer_that_trains_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(4, exercise, answer, expected_hint, seeds=[0])
