"""The checks of lab 5 accept right answers, and give each wrong answer its hint."""

import bisect
import operator

import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_not_done, assert_rejected, raise_not_implemented

import mltoolkit as mt


def create_linear_search(train_last=1, is_within_budget=operator.le, offset=0):
    def find_batch_size(model, data, budget):
        for batch_size in range(2, 33):
            total = mt.plan(model, data, train_last=train_last, batch_size=batch_size).total
            if not is_within_budget(total, budget):
                return batch_size - 1 + offset
        return 32

    return find_batch_size


def bisect_batch_size(model, data, budget):
    def exceeds_budget(batch_size):
        return not mt.plan(model, data, train_last=1, batch_size=batch_size, budget=budget).fits

    return bisect.bisect_left(range(1, 33), True, key=exceeds_budget)


def create_tensor_filter(is_changed):
    return lambda before, after: [name for name in before if is_changed(before[name], after[name])]


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1, lambda feature_count, class_count: 3 * 4 * (feature_count * class_count + class_count)),
        (1, lambda feature_count, class_count: np.zeros((3, feature_count + 1, class_count), np.float32).nbytes),
        (3, create_tensor_filter(lambda old, new: not np.array_equal(old, new))),
        (3, lambda before, after: {name for name in after if after[name].tolist() != before[name].tolist()}),
    ],
)
def test_right_answer_is_accepted(exercise, answer):
    assert_accepted(5, exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (1, lambda feature_count, class_count: 12 * feature_count * class_count, "Include the biases"),
        (1, lambda feature_count, class_count: 3 * (feature_count + 1) * class_count, "number of values"),
        (1, lambda feature_count, class_count: 16 * (feature_count + 1) * class_count, "parameters themselves"),
        (3, create_tensor_filter(np.array_equal), "tensors that differ"),
        (3, create_tensor_filter(lambda old, new: (old != new).all()), "One different element"),
        (3, create_tensor_filter(lambda old, new: not np.allclose(old, new)), "no tolerance"),
        (3, create_tensor_filter(lambda old, new: (old != new).any()), "different shapes"),
        (3, create_tensor_filter(operator.is_not), "A copy"),
    ],
)
def test_wrong_answer_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(5, exercise, answer, expected_hint)


@pytest.mark.parametrize("exercise", [1, 2, 3])
def test_blank_answer_is_not_done(exercise):
    assert_not_done(5, exercise, raise_not_implemented)


@pytest.mark.slow
@pytest.mark.parametrize(("exercise", "answer"), [(2, create_linear_search()), (2, bisect_batch_size)])
def test_right_answer_that_plans_is_accepted(exercise, answer):
    assert_accepted(5, exercise, answer, seeds=[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (2, create_linear_search(train_last=None), "train_last=1"),
        (2, create_linear_search(is_within_budget=operator.lt), "exactly budget"),
        (2, create_linear_search(offset=1), "last batch size"),
    ],
)
def test_wrong_answer_that_plans_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(5, exercise, answer, expected_hint, seeds=[0])
