"""The checks of lab 4: cross-entropy, underfitting and model capacity.

The training seeds are fixed, so that the visible and the hidden test agree on a borderline answer.
"""

from collections.abc import Callable, Sequence
from numbers import Integral, Real

import numpy as np
from numpy.random import RandomState

from mltoolkit.course.exercises import WrongAnswerError, format_value
from mltoolkit.course.exercises.result_comparison import check_result
from mltoolkit.data.bundled import load_dataset
from mltoolkit.experiments.compare import compare
from mltoolkit.nn.architectures import mlp
from mltoolkit.optim.adam import Adam

SEED_COUNT = 3
MAX_UNIT_COUNT = 48


def check_uniform_loss(answer: Callable[[int], float], rng: RandomState) -> None:
    for class_count in rng.randint(3, 1000, 5).tolist():
        expected = np.log(class_count)
        mistakes = {
            "The loss is the negative logarithm of the probability.": -expected,
            "Use the natural logarithm, not base 2.": np.log2(class_count),
            "Use the natural logarithm, not base 10.": np.log10(class_count),
            "That is the probability. Compute its cross-entropy.": 1 / class_count,
        }
        hint = "Find the probability of the true class from class_count, and substitute it in L = −log p."
        check_result(f"For class_count={class_count}, your loss", answer(class_count), expected, hint, mistakes)


def check_weight_decay(answer: Callable[[], float], rng: RandomState) -> None:
    weight_decay = answer()
    if not isinstance(weight_decay, Real) or not 0 <= weight_decay < np.inf:
        observation = f"Your function returned {format_value(weight_decay)}."
        raise WrongAnswerError(observation, "Return one finite number that is not negative.")
    data = load_dataset("moons", rows=600, noise=0.3, validation=0.45, test=0.45)
    optimizer = Adam(weight_decay=weight_decay)
    result = compare(mlp(64, 64), data, optimizer=optimizer, lr=0.01, seeds=SEED_COUNT, epochs=300, progress=False)
    accuracy = np.mean([result[index].evaluate("train")["accuracy"] for index in range(SEED_COUNT)])
    if not accuracy < 0.7:
        observation = f"With weight_decay={weight_decay}, the mean training accuracy is {accuracy:.2f}."
        raise WrongAnswerError(observation, "Increase the weight decay by factors of ten.")


def check_hidden_widths(answer: Callable[[], Sequence[int]], rng: RandomState) -> None:
    widths = answer()
    observation = f"Your function returned {format_value(widths)}."
    if not isinstance(widths, tuple | list) or not all(isinstance(each, Integral) and int(each) > 0 for each in widths):
        raise WrongAnswerError(observation, "Return a tuple of positive integers, such as (4,) or (4, 4).")
    if sum(widths) > MAX_UNIT_COUNT:
        raise WrongAnswerError(observation, f"That is {sum(widths)} units. Use at most {MAX_UNIT_COUNT}.")
    data = load_dataset("spirals")
    result = compare(mlp(*widths), data, lr=0.01, batch_size=16, seeds=SEED_COUNT, epochs=200, progress=False)
    accuracy = result.runs["val_accuracy"].mean(skipna=False)
    if not accuracy > 0.9:
        observation = f"With the widths {widths}, the mean validation accuracy is {accuracy:.2f}."
        raise WrongAnswerError(observation, "The model underfits. Use more units, and widen the narrowest layer.")


CHECKS = {1: check_uniform_loss, 2: check_weight_decay, 3: check_hidden_widths}
