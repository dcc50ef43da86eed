import pytest
from answer_assertions import assert_accepted, assert_rejected

import mltoolkit as mt

CORRECT_ANSWERS = [
    (1, lambda bits: 2 << bits),
    (1, lambda bits: 2 / 2.0**-bits),
    (2, lambda weights, states: 8 * weights + 4 * states * weights),
    (2, lambda weights, states: sum([4 * weights] * (states + 2))),
    (3, mt.SGD),
    (3, lambda lr: mt.SGD(lr=lr, momentum=0)),
]
WRONG_ANSWERS = [
    (1, lambda bits: 257, "not representable"),
    (1, lambda bits: 2 ** (bits + 1) + 1, "not representable"),
    (1, lambda bits: 2 ** (bits + 1) - 1, "still representable"),
    (1, lambda bits: 2**bits, "implicit leading bit"),
    (2, lambda weights, states: weights * (2 + states), "4 bytes"),
    (2, lambda weights, states: 4 * weights * (1 + states), "One array is missing"),
    (2, lambda weights, states: 16 * weights, "any state_count"),
    (3, mt.Adam, "100%"),
    (3, mt.RMSprop, "no state"),
    (3, lambda lr: mt.SGD(lr, momentum=0.9), "no state"),
    (3, lambda lr: mt.SGD(0.1), "Pass lr"),
    (3, lambda lr: mt.SGD, "instance"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(7, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(7, exercise, answer, expected_hint)
