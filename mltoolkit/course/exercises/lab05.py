"""The checks of lab 5: the memory of a step, and frozen parameters."""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from mltoolkit.course.exercises import WrongAnswerError, format_value
from mltoolkit.course.exercises.result_comparison import check_result
from mltoolkit.data.dataset import Dataset
from mltoolkit.experiments.plan import plan
from mltoolkit.nn.architectures import cnn
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array

Weights = dict[str, Array]
MAX_BATCH_SIZE = 32


def check_training_bytes(answer: Callable[[int, int], int], rng: RandomState) -> None:
    for _ in range(5):
        feature_count = rng.randint(20, 300)
        class_count = rng.randint(2, 12)
        parameter_count = (feature_count + 1) * class_count
        mistakes = {
            "Include the biases.": 12 * feature_count * class_count,
            "That is the number of values. A float32 value takes 4 bytes.": 3 * parameter_count,
            "Do not count the parameters themselves.": 16 * parameter_count,
            "Count three arrays: the gradient and both moments.": 8 * parameter_count,
        }
        subject = f"For feature_count={feature_count} and class_count={class_count}, your byte count"
        hint = "Count the weights and the biases. Each has a gradient and two moments, of 4 bytes each."
        check_result(subject, answer(feature_count, class_count), 12 * parameter_count, hint, mistakes)


def check_max_batch_size(answer: Callable[[Layer, Dataset, int], int], rng: RandomState) -> None:
    data = Dataset(rng.random_sample((80, 1, 8, 8)), np.arange(80) % 4)
    cases = [(rng.randint(9, 15), 1), (rng.randint(3, 8), 0), (1, 1), (MAX_BATCH_SIZE, 10**6)]
    for expected, spare_bytes in cases:
        model = cnn(rng.randint(4, 9), rng.randint(4, 9))
        budget = int(plan(model, data, train_last=1, batch_size=expected).total) + spare_bytes
        mistakes = {f"Return the last batch size that fits, up to {MAX_BATCH_SIZE}.": expected + 1}
        if spare_bytes == 0:
            mistakes["A step that needs exactly budget bytes fits."] = expected - 1
        subject = f"For {model!r} on 8×8 images and budget={budget}, your batch size"
        hint = f"For each batch_size up to {MAX_BATCH_SIZE}, compare budget with the total of a plan with train_last=1."
        check_result(subject, answer(model, data, budget), expected, hint, mistakes)


def check_changed_tensors(answer: Callable[[Weights, Weights], list[str]], rng: RandomState) -> None:
    for _ in range(3):
        names = [f"dense{index}.weight" for index in rng.permutation(6) + 1]
        before = {name: rng.standard_normal((3, 4)) for name in sorted(names)}
        after = {name: tensor.copy() for name, tensor in before.items()}
        after[names[0]] += 1
        after[names[1]][1, 2] -= 1
        after[names[2]] = np.nextafter(before[names[2]], np.inf)
        before[names[3]] = before[names[3]][:1]
        after[names[3]] = np.repeat(before[names[3]], 3, axis=0)
        hints = [
            "List the tensors that differ.",
            "One different element is enough.",
            "Compare exactly, with no tolerance.",
            "Arrays of different shapes differ, even if they are equal after broadcasting. See np.array_equal.",
        ]
        actual = answer(before, after)
        observation = f"For six random tensors, your function returned {format_value(actual)}."
        if not isinstance(actual, list | tuple | set) or not all(isinstance(name, str) for name in actual):
            raise WrongAnswerError(observation, "Return a list of names.")
        for name, hint in zip(names[:4], hints, strict=True):
            if name not in actual:
                raise WrongAnswerError(f"{observation} It omits {name!r}.", hint)
        if len(actual) != len(hints):
            raise WrongAnswerError(observation, "List each changed tensor once. A copy with equal values is unchanged.")


CHECKS = {1: check_training_bytes, 2: check_max_batch_size, 3: check_changed_tensors}
