"""The checks of lab 3: selecting a learning rate, Lion and the stability limit of SGD."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import RandomState

from mltoolkit.course.exercises import WrongAnswerError, format_value
from mltoolkit.course.exercises.result_comparison import check_result
from mltoolkit.optim.base import Optimizer

VARIANTS = ("SGD", "RMSprop", "Adam")


def _create_runs(variant: str, rng: RandomState) -> pd.DataFrame:
    """A random table like ``result.runs``, where each wrong selection rule gives its own rate for ``variant``."""
    learning_rates = np.logspace(-4, -1, 10) * rng.uniform(1, 3)
    index = pd.MultiIndex.from_product([VARIANTS, learning_rates, range(5)], names=["variant", "lr", "seed"])
    runs = index.to_frame(index=False)
    val_mae, test_mae = rng.uniform(4, 4.2, (2, len(VARIANTS), 10, 5))  # axes: variant, learning rate, seed
    best_mean, best_run, best_median, best_test, best_overall, worst_mean = rng.permutation(9)[:6] + 1
    val_mae[:, best_overall] -= 2
    variant_mae = val_mae[VARIANTS.index(variant)]
    variant_mae[best_overall] += 2
    variant_mae[best_mean] -= 0.8
    variant_mae[best_run, 0] -= 2
    variant_mae[best_median] += [-1.2, -1.2, -1.2, 2, 2]
    variant_mae[worst_mean] += 1
    test_mae[:, best_test] -= 1
    runs["val_mae"] = val_mae.ravel()
    runs["test_mae"] = test_mae.ravel()
    return runs


def check_best_lr(answer: Callable[[pd.DataFrame, str], float], rng: RandomState) -> None:
    for variant in VARIANTS * 3:
        runs = _create_runs(variant, rng)
        groups = runs[runs["variant"] == variant].groupby("lr")
        scores = groups["val_mae"]
        mistakes = {
            "That rate has the best single run. Take the mean over the seeds first.": scores.min().idxmin(),
            "Select on val_mae. The test split must not affect a choice.": groups["test_mae"].mean().idxmin(),
            "Use only the rows of variant.": runs.groupby("lr")["val_mae"].mean().idxmin(),
            "Take the mean over the seeds, not the median.": scores.median().idxmin(),
            "A lower MAE is better.": scores.mean().idxmax(),
            "Return the learning rate, not its MAE.": scores.mean().min(),
            "Return the learning rate, not its position: use idxmin.": scores.mean().argmin(),
        }
        subject = f"For a random table and variant={variant!r}, your learning rate"
        hint = "Select the rows of variant, group them by lr, and take the mean of val_mae."
        check_result(subject, answer(runs.copy(), variant), scores.mean().idxmin(), hint, mistakes)


def check_lion(answer: Optimizer, rng: RandomState) -> None:
    for step, shape in enumerate([(400,), (20, 30), (3, 10, 20)], start=1):
        w, m = rng.standard_normal((2, *shape))
        g = 9 * rng.standard_normal(shape)  # 0.1·g and 0.9·m have the same scale, so both affect the sign
        lr = rng.uniform(0.1, 0.5)
        actual_w = w.copy()
        actual_m = m.copy()
        actual_g = g.copy()
        answer.update(actual_w, actual_g, lr, step, actual_m)
        context = f"After one update of random arrays of shape {shape} with lr={lr:.2f},"
        if not np.array_equal(actual_g, g):
            raise WrongAnswerError(f"{context} g is {format_value(actual_g)}.", "Do not change g in place.")

        delta = lr * np.sign(0.9 * m + 0.1 * g)
        expected_m = 0.99 * m + 0.01 * g
        mistakes = {
            "w is unchanged. w = ... only rebinds the local name; use -=.": w,
            "w += w - step adds w to itself. Subtract only the step.": 2 * w - delta,
            "That replaces w with the step. Subtract the step from w.": -delta,
            "Subtract the step, to move against the gradient.": w + delta,
            "Update w before m.": w - lr * np.sign(0.9 * expected_m + 0.1 * g),
            "Use the argument lr, not self.lr.": w - answer.lr * np.sign(delta),
        }
        hint = "Subtract lr times the sign of the weighted sum of m and g."
        check_result(f"{context} w", actual_w, w - delta, hint, mistakes)
        mistakes = {
            "m is unchanged. m = ... only rebinds the local name; use m[...] = or *= and +=.": m,
            "+= adds to the old m. Assign with m[...] = instead.": m + expected_m,
            "The average in m uses 0.99 and 0.01.": 0.9 * m + 0.1 * g,
        }
        check_result(f"{context} m", actual_m, expected_m, "Scale m by 0.99, and add 0.01 times g.", mistakes)


def check_max_lr(answer: Callable[[float], float], rng: RandomState) -> None:
    for curvature in rng.uniform(3, 50, 5).tolist():
        mistakes = {
            "That rate reaches the minimum in one step. Higher rates overshoot, but can still converge.": 1 / curvature,
            "A higher curvature needs a lower learning rate.": curvature / 2,
        }
        subject = f"For curvature={curvature:.2f}, your learning rate"
        hint = "A step multiplies w by 1 − η·c. Find the η at which that factor's absolute value exceeds 1."
        check_result(subject, answer(curvature), 2 / curvature, hint, mistakes)


CHECKS = {1: check_best_lr, 2: check_lion, 3: check_max_lr}
