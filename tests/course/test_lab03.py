"""The checks of lab 3 accept right answers, and give each wrong answer its hint."""

import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_not_done, assert_rejected, raise_not_implemented

import mltoolkit as mt


def group_by_lr(runs, variant, column="val_mae"):
    return runs[runs["variant"] == variant].groupby("lr")[column]


def create_lion(update):
    return type("Lion", (mt.Optimizer,), {"slots": ("m",), "lr": 3e-4, "update": update})()


def update_with_operators(self, w, g, lr, t, m):
    w -= lr * np.sign(0.9 * m + 0.1 * g)
    m += 0.01 * (g - m)


def update_with_slices(self, w, g, lr, t, m):
    w[:] = w - lr * np.sign(9 * m + g)
    m[:] = 0.99 * m + 0.01 * g


def add_weights_twice(self, w, g, lr, t, m):
    w += w - lr * np.sign(0.9 * m + 0.1 * g)
    m += 0.01 * (g - m)


def overwrite_weights(self, w, g, lr, t, m):
    w[:] = -lr * np.sign(0.9 * m + 0.1 * g)
    m += 0.01 * (g - m)


def rebind_weights(self, w, g, lr, t, m):
    w = w - lr * np.sign(0.9 * m + 0.1 * g)
    m += 0.01 * (g - m)


def update_momentum_first(self, w, g, lr, t, m):
    m += 0.01 * (g - m)
    w -= lr * np.sign(0.9 * m + 0.1 * g)


def rebind_momentum(self, w, g, lr, t, m):
    w -= lr * np.sign(0.9 * m + 0.1 * g)
    m = 0.99 * m + 0.01 * g


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1, lambda runs, variant: group_by_lr(runs, variant).mean().idxmin()),
        (1, lambda runs, variant: runs.pivot_table("val_mae", "lr", "variant")[variant].sort_values().index[0]),
        (2, create_lion(update_with_operators)),
        (2, create_lion(update_with_slices)),
        (3, lambda curvature: 2 / curvature),
        (3, lambda curvature: np.reciprocal(0.5 * curvature)),
    ],
)
def test_right_answer_is_accepted(exercise, answer):
    assert_accepted(3, exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "expected_hint"),
    [
        (1, lambda runs, variant: group_by_lr(runs, variant).min().idxmin(), "best single run"),
        (1, lambda runs, variant: group_by_lr(runs, variant).median().idxmin(), "not the median"),
        (1, lambda runs, variant: group_by_lr(runs, variant, "test_mae").mean().idxmin(), "Select on val_mae"),
        (1, lambda runs, variant: group_by_lr(runs, variant).mean().min(), "not its MAE"),
        (1, lambda runs, variant: runs.groupby("lr")["val_mae"].mean().idxmin(), "only the rows"),
        (2, create_lion(add_weights_twice), "adds w to itself"),
        (2, create_lion(overwrite_weights), "replaces w"),
        (2, create_lion(rebind_weights), "w is unchanged"),
        (2, create_lion(update_momentum_first), "w before m"),
        (2, create_lion(rebind_momentum), "m is unchanged"),
        (3, lambda curvature: 1 / curvature, "in one step"),
        (3, lambda curvature: curvature / 2, "higher curvature"),
        (3, lambda curvature: 0.25, "multiplies w"),
    ],
)
def test_wrong_answer_gets_its_hint(exercise, answer, expected_hint):
    assert_rejected(3, exercise, answer, expected_hint)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [(1, raise_not_implemented), (2, create_lion(raise_not_implemented)), (3, raise_not_implemented)],
)
def test_blank_answer_is_not_done(exercise, answer):
    assert_not_done(3, exercise, answer)
