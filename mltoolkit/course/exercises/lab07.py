"""Checks for lab 7: 16-bit formats and swapping."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall
from mltoolkit.data.dataset import Dataset
from mltoolkit.experiments.train import train
from mltoolkit.extensions.swapping import Swap
from mltoolkit.nn.architectures import mlp
from mltoolkit.optim.adam import Adam
from mltoolkit.optim.base import Optimizer


def check_counter_limit(answer: Any, rng: np.random.RandomState) -> None:
    for fraction_bits in 7, *rng.randint(2, 24, 4).tolist():
        limit = 2 ** (fraction_bits + 1)
        mistakes = {
            "That integer is not representable, so the counter never holds it.": limit + 1,
            "The next integer is still representable, so the counter advances.": limit - 1,
            "The spacing there is 1, so adding 1 is exact. Count the implicit leading bit.": limit // 2,
        }
        call = AnswerCall(answer, fraction_bits=fraction_bits)
        call.require_result(limit, mistakes, "At which power of two does the spacing become 2?")


def check_bytes_written(answer: Any, rng: np.random.RandomState) -> None:
    for state_count in 2, 1, 0:
        weight_count = int(rng.randint(100, 10_000))
        number_count = weight_count * (2 + state_count)
        mistakes = {
            "That is the count of numbers. A float32 takes 4 bytes.": number_count,
            "One array is missing. Both the gradient and the weight are written.": 4 * (number_count - weight_count),
            "Besides the optimizer state, a step writes gradients and weights.": 4 * weight_count * state_count,
        }
        call = AnswerCall(answer, weight_count=weight_count, state_count=state_count)
        hint = "Count what the backward pass writes, and what the update modifies, for any state_count."
        call.require_result(4 * number_count, mistakes, hint)


def measure_bytes_written(optimizer: Optimizer, data: Dataset) -> int:
    """The bytes that a swapped linear model writes in 10 steps."""
    run = train(mlp(), data, optimizer=optimizer, swap=Swap("1MB"), max_steps=10, progress=False)
    assert run.swap is not None
    return run.swap.bytes_written


def check_optimizer(answer: Any, rng: np.random.RandomState) -> None:
    features = rng.normal(size=(100, 4))
    data = Dataset(features, features.sum(axis=1))
    adam_bytes = measure_bytes_written(Adam(), data)
    for lr in rng.uniform(0.001, 0.01, 2).tolist():
        call = AnswerCall(answer, lr=lr)
        if not isinstance(call.result, Optimizer):
            raise call.create_error("Return an optimizer instance: call its class with lr.")
        if call.result.lr != lr:
            raise call.create_error("Pass lr to the optimizer.")
        fraction = measure_bytes_written(call.result, data) / adam_bytes
        if fraction > 0.6:
            raise call.create_error(f"It writes {fraction:.0%} of Adam's bytes. Which optimizer stores no state?")


CHECKS = {1: check_counter_limit, 2: check_bytes_written, 3: check_optimizer}
