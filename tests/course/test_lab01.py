"""The checks of lab 1 accept right answers, and give each wrong answer its hint."""

import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_not_done, assert_rejected, raise_not_implemented

import mltoolkit as mt


def train_on_split(split_seed, epochs, **settings):
    data = mt.load_dataset("boston", seed=split_seed)
    return mt.train(mt.mlp(64, 64), data, epochs=epochs, progress=False, **settings)


def compute_mae_from_predictions(split_seed, epochs):
    test = mt.load_dataset("boston", seed=split_seed).test
    return np.abs(train_on_split(split_seed, epochs).predict(test.x) - test.y).mean()


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1, lambda data: np.abs(data.test.y - data.train.y.mean()).mean()),
        (1, lambda data: sum(abs(np.mean(data.train.y) - y) for y in data.test.y) / len(data.test)),
        (2, lambda data, cap: (data.train.y >= cap).mean()),
        (2, lambda data, cap: 1 - np.count_nonzero(data.train.y < cap) / len(data.train)),
    ],
)
def test_right_answer_is_accepted(exercise, answer):
    assert_accepted(1, exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (1, lambda data: np.abs(data.test.y - data.test.y.mean()).mean(), "mean of the training targets"),
        (1, lambda data: np.abs(data.train.y - data.train.y.mean()).mean(), "on the test split"),
        (1, lambda data: np.square(data.test.y - data.train.y.mean()).mean(), "MSE"),
        (1, lambda data: np.abs(data.test.y - data.train.y.mean()), "one number"),
        (1, lambda data: 6.844, "Use the argument data"),
        (1, lambda data: None, "return statement"),
        (2, lambda data, cap: (data.test.y >= cap).mean(), "not the test split"),
        (2, lambda data, cap: (data.train.y > cap).mean(), "equal cap"),
        (2, lambda data, cap: (data.train.y >= cap).sum(), "Divide the count"),
        (2, lambda data, cap: 100 * (data.train.y >= cap).mean(), "percentage"),
    ],
)
def test_wrong_answer_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(1, exercise, answer, expected_hint)


@pytest.mark.parametrize("exercise", [1, 2, 3])
def test_blank_answer_is_not_done(exercise):
    assert_not_done(1, exercise, raise_not_implemented)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (3, lambda seed, epochs: train_on_split(seed, epochs).evaluate()["mae"]),
        (3, compute_mae_from_predictions),
    ],
)
def test_right_answer_that_trains_is_accepted(exercise, answer):
    assert_accepted(1, exercise, answer, seeds=[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (3, lambda seed, epochs: train_on_split(0, epochs, seed=seed).evaluate()["mae"], "not to train"),
        (3, lambda seed, epochs: train_on_split(seed, epochs, seed=seed).evaluate()["mae"], "load_dataset only"),
        (3, lambda seed, epochs: train_on_split(seed, epochs).evaluate("validation")["mae"], "not the validation"),
        (3, lambda seed, epochs: train_on_split(seed, epochs).evaluate()["rmse"], "RMSE"),
    ],
)
def test_wrong_answer_that_trains_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(1, exercise, answer, expected_hint, seeds=[0])
