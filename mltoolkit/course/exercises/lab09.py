"""Checks for lab 9: data parallelism."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall


def check_combined_gradient(answer: Any, rng: np.random.RandomState) -> None:
    for worker_count, shape in (2, (3,)), (3, (3,)), (4, (2, 3)):
        row_counts = (1 + rng.permutation(9)[:worker_count]).tolist()
        shards = [rng.normal(size=(row_count, *shape)) for row_count in row_counts]
        gradients = [shard.mean(axis=0) for shard in shards]
        expected = np.concatenate(shards).mean(axis=0)
        mistakes = {
            "An unweighted mean overweights the rows of a small shard.": np.mean(gradients, axis=0),
            "Weight each gradient by its shard's fraction of the rows.": np.sum(gradients, axis=0),
            "Divide by the total number of rows.": expected * sum(row_counts),
            "Divide by the number of rows, not of workers.": expected * sum(row_counts) / worker_count,
        }
        call = AnswerCall(answer, gradients=gradients, row_counts=row_counts)
        call.require_result(expected, mistakes, "Return the weighted mean, with the shape of one gradient.")


def quantize_values(values: np.ndarray) -> np.ndarray:
    """Replace each element by the mean of the elements with its sign, where 0 counts as positive."""
    return np.where(values < 0, values[values < 0].mean(), values[values >= 0].mean())


def check_quantization(answer: Any, rng: np.random.RandomState) -> None:
    for size, has_zero in (5, False), (6, False), (9, False), (7, True):
        gradient = rng.normal(size=size)
        residual = rng.uniform(-0.5, 0.5, size)
        gradient[:2] = rng.uniform(1, 3, 2) * (1, -1)  # Both signs occur, with or without the residual.
        if has_zero:
            residual[-1] = -gradient[-1]
        x = gradient + residual
        quantized = quantize_values(x)
        symmetric = np.sign(x) * np.abs(x).mean()
        without_residual = quantize_values(gradient)
        zero_as_negative = -quantize_values(-x)
        mistakes = {
            "The negative elements and the others have separate means.": (symmetric, x - symmetric),
            "Add the residual before you quantize.": (without_residual, gradient - without_residual),
            "The new residual is x - quantized, where x includes the old residual.": (quantized, gradient - quantized),
            "The new residual has the wrong sign.": (quantized, quantized - x),
            "An element of x that equals 0 is not negative.": (zero_as_negative, x - zero_as_negative),
        }
        call = AnswerCall(answer, gradient=gradient, residual=residual)
        hint = "Return (quantized, new residual). x[x < 0] selects the negative elements, and x[x >= 0] the others."
        call.require_result((quantized, x - quantized), mistakes, hint)
        call.require_unmodified_arguments()


def check_worker_count(answer: Any, rng: np.random.RandomState) -> None:
    for _ in range(5):
        worker_counts = np.cumsum(rng.randint(2, 9, 6))
        step_seconds = rng.uniform(0.002, 0.02, 6)
        index = int(step_seconds.argmin())
        mistakes = {
            "That is the index of the minimum. Look it up in worker_counts.": index,
            "worker_counts need not be 1, 2, 3, ... Look the index up in it.": index + 1,
            "That is the slowest. The fastest has the shortest step.": worker_counts[step_seconds.argmax()],
            "Return the number of workers, not the duration.": step_seconds[index],
        }
        call = AnswerCall(answer, worker_counts=worker_counts, step_seconds=step_seconds)
        call.require_result(int(worker_counts[index]), mistakes, "argmin returns the index of an array's minimum.")


CHECKS = {1: check_combined_gradient, 2: check_quantization, 3: check_worker_count}
