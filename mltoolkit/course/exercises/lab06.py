"""Checks for lab 6: skipping updates."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall


def check_probability(answer: Any, rng: np.random.RandomState) -> None:
    for uncapped_probability in rng.uniform(0.1, 0.9), rng.uniform(2, 5), rng.uniform(0.01, 0.1):
        dy = rng.normal(size=(2, 3))
        x = rng.normal(size=(2, 2))
        w = rng.normal(scale=0.3, size=(2, 3))
        lr = rng.uniform(0.01, 0.3)
        rms_dy, rms_x, rms_w = (np.sqrt(np.mean(tensor**2)) for tensor in (dy, x, w))
        threshold = rms_dy * rms_x / rms_w * lr / uncapped_probability
        mean_square_ratio = (rms_dy * rms_x / rms_w) ** 2
        norm_ratio = np.linalg.norm(dy) * np.linalg.norm(x) / np.linalg.norm(w)
        mistakes = {
            "A probability is at most 1.": uncapped_probability,
            "R divides the sum of squares by the number of elements.": min(1, norm_ratio * lr / threshold),
            "R is the square root of the mean square.": min(1, mean_square_ratio * lr / threshold),
            "The result is too large. Multiply r by lr, and cap it with min.": min(1, uncapped_probability / lr),
        }
        call = AnswerCall(answer, dy=dy, x=x, w=w, lr=lr, threshold=threshold)
        hint = "R(T) is np.sqrt(np.mean(T**2)), and R(W) is in the denominator."
        call.require_result(min(1.0, uncapped_probability), mistakes, hint)


def check_batch_size(answer: Any, rng: np.random.RandomState) -> None:
    for rate in 0.75, 0.98, *rng.uniform(0.6, 0.95, 4):
        batch_size = int(rng.randint(2, 33))
        exact_size = batch_size / (1 - rate)
        mistakes = {
            "rate is the fraction of updates that are skipped, not applied.": round(batch_size / rate),
            "That is the number of batches for each update. Convert it to samples.": round(1 / (1 - rate)),
            "Use round: int and // round down.": int(exact_size),
            "Round the result to an integer.": exact_size,
        }
        call = AnswerCall(answer, batch_size=batch_size, rate=rate)
        call.require_result(round(exact_size), mistakes, "How many batches are there for each applied update?")


def check_unit_selection(answer: Any, rng: np.random.RandomState) -> None:
    for _ in range(30):
        dy = rng.normal(size=(3, 8))
        count = int(rng.randint(1, 6))
        scores = np.square(dy).sum(axis=0)
        call = AnswerCall(answer, dy=dy, count=count)
        if not isinstance(call.result, np.ndarray | list | tuple | set):
            raise call.create_error("Return an array or a list of unit indices.")
        call.result = np.sort(list(call.result))
        wrong_scores = {
            "These units have the lowest scores. argsort sorts in ascending order.": -scores,
            "Square before you sum over the samples, so that signs do not cancel.": dy.sum(axis=0) ** 2,
            "The score sums squares, not absolute values.": np.abs(dy).sum(axis=0),
        }
        mistakes = {hint: np.sort(values.argsort()[-count:]) for hint, values in wrong_scores.items()}
        hint = "Sum the squares over axis 0, and return the indices of the count largest sums."
        call.require_result(np.sort(scores.argsort()[-count:]), mistakes, hint)


CHECKS = {1: check_probability, 2: check_batch_size, 3: check_unit_selection}
